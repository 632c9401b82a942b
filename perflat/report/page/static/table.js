// A sortable table. A column is { title, value(row), show(value, row), text }, where `text` means no number.
// The filter looks within text, and at the whole value of a column with `isKey`. `rank(row)` sorts in its place.

import { useMemo, useState } from "preact/hooks";
import { count, duration, percent } from "perflat/format";
import { narrowAndShow } from "perflat/overview";
import { html, Link, Name, Search } from "perflat/widgets";

const PAGE_ROWS = 50;

export const nameColumn = (title, value) => ({ title, value, text: true, show: (name) => html`<${Name} name=${name} />` });
export const timeColumn = (title, value) => ({ title, value, show: (us) => (Number.isFinite(us) ? duration(us) : "–") });
export const shareColumn = (title, value, whole) => ({
  title,
  value,
  show: (time) => html`${duration(time)} <small class="share">${percent(time, whole)}</small>`,
});

/** Names that narrow the page, where it has such a part. */
export function partColumn(page, sort, title, value) {
  const show = (name) => {
    const label = html`<${Name} name=${name} />`;
    if (sort !== "layer" && !page.data.parts.some((part) => part.sort === sort && part.name === name)) return label;
    const isCurrent = page.part.sort === sort && page.part.name === name;
    return html`<${Link} isCurrent=${isCurrent} onClick=${() => narrowAndShow(page, sort, name)}>${label}<//>`;
  };
  return { title, value, text: true, show };
}

function sortedRows(rows, column, descending) {
  // A missing number goes last in either order.
  const keyed = rows.map((row) => [(column.rank ?? column.value)(row), row]);
  const known = keyed.filter(([key]) => column.text || Number.isFinite(key));
  const missing = keyed.filter(([key]) => !column.text && !Number.isFinite(key));
  known.sort(([a], [b]) => (a < b ? -1 : a > b ? 1 : 0) * (descending ? -1 : 1));
  return [...known, ...missing].map(([, row]) => row);
}

export function Table({ page, label, rows, columns, sortBy, keyOf = (row) => row, pageRows = PAGE_ROWS, note }) {
  const [chosenOrder, setOrder] = useState(null);
  const order = columns.some(({ title }) => title === chosenOrder?.title) ? chosenOrder : { title: sortBy, descending: true };
  const filterName = `filter-${label.toLowerCase().replaceAll(" ", "-")}`;
  const query = page.selection[filterName] ?? "";
  const [shownRows, setShownRows] = useState(pageRows);
  const matching = useMemo(() => {
    const wanted = query.toLowerCase();
    const matches = (row) =>
      columns.some(({ text, isKey, value }) =>
        text ? String(value(row)).toLowerCase().includes(wanted) : isKey && String(value(row)) === wanted,
      );
    const column = columns.find(({ title }) => title === order.title);
    return sortedRows(wanted ? rows.filter(matches) : rows, column, order.descending);
  }, [rows, order.title, order.descending, query]);

  const heading = ({ title, text }) => {
    const isSorted = title === order.title;
    const direction = order.descending ? "descending" : "ascending";
    const sort = () => setOrder({ title, descending: isSorted ? !order.descending : !text });
    return html`<th scope="col" class=${text ? "text" : ""} aria-sort=${isSorted ? direction : undefined}>
      <button onClick=${sort}>${title}</button>
    </th>`;
  };
  const cell = (row, { value, show, text }, index) =>
    html`<td class=${!text ? "" : index ? "text" : "text name"}>${show ? show(value(row), row) : value(row)}</td>`;
  const line = (row) => html`<tr key=${keyOf(row)}>${columns.map((column, index) => cell(row, column, index))}</tr>`;
  return html`
    <div class="toolbar">
      <${Search} page=${page} name=${filterName} label="Filter ${label.toLowerCase()}" />
      <span class="muted">${note}</span>
    </div>
    <div class="scroller">
      <table aria-label=${label}>
        <thead><tr>${columns.map(heading)}</tr></thead>
        <tbody>${matching.slice(0, shownRows).map(line)}</tbody>
      </table>
    </div>
    ${!matching.length && html`<p class="empty">No rows here.</p>`}
    ${
      matching.length > shownRows &&
      html`<button class="more" onClick=${() => setShownRows(shownRows * 4)}>
      Show more of the ${count(matching.length)} rows
    </button>`
    }`;
}
