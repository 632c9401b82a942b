// A sortable table. A column is { title, value(row), show(value, row), text }, where `text` means no number.

import { useMemo, useState } from "preact/hooks";
import { count } from "perflat/format";
import { html, Search } from "perflat/widgets";

const PAGE_ROWS = 50;

function sortedRows(rows, column, descending) {
  // A missing number goes last in either order.
  const keyed = rows.map((row) => [column.value(row), row]);
  const known = keyed.filter(([key]) => column.text || Number.isFinite(key));
  const missing = keyed.filter(([key]) => !column.text && !Number.isFinite(key));
  known.sort(([a], [b]) => (a < b ? -1 : a > b ? 1 : 0) * (descending ? -1 : 1));
  return [...known, ...missing].map(([, row]) => row);
}

export function Table({ label, rows, columns, sortBy, pageRows = PAGE_ROWS, note }) {
  const [order, setOrder] = useState({ title: sortBy, descending: true });
  const [query, setQuery] = useState("");
  const [shownRows, setShownRows] = useState(pageRows);
  const matching = useMemo(() => {
    const wanted = query.toLowerCase();
    const texts = columns.filter((column) => column.text);
    const matches = (row) => texts.some((column) => String(column.value(row)).toLowerCase().includes(wanted));
    const column = columns.find(({ title }) => title === order.title);
    return sortedRows(wanted ? rows.filter(matches) : rows, column, order.descending);
  }, [rows, order, query]);

  const heading = ({ title, text }) => {
    const isSorted = title === order.title;
    const direction = order.descending ? "descending" : "ascending";
    const sort = () => setOrder({ title, descending: isSorted ? !order.descending : !text });
    return html`<th scope="col" class=${text ? "text" : ""} aria-sort=${isSorted ? direction : undefined}>
      <button onClick=${sort}>${title}</button>
    </th>`;
  };
  const cell = (row, { value, show, text }) =>
    html`<td class=${text ? "text" : ""}>${show ? show(value(row), row) : value(row)}</td>`;
  return html`
    <div class="toolbar">
      <${Search} label="Filter ${label.toLowerCase()}" value=${query} onChange=${setQuery} />
      <span class="muted">${note}</span>
    </div>
    <div class="scroller">
      <table aria-label=${label}>
        <thead><tr>${columns.map(heading)}</tr></thead>
        <tbody>
          ${matching.slice(0, shownRows).map((row) => html`<tr>${columns.map((column) => cell(row, column))}</tr>`)}
        </tbody>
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
