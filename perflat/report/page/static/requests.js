// Requests by name and one by one, and where a single request's time went.

import { useMemo } from "preact/hooks";
import { getOrAdd, sum } from "perflat/data";
import { count, duration, percent } from "perflat/format";
import { Chosen, narrowAndShow } from "perflat/overview";
import { overlapping, spreadOf } from "perflat/spread";
import { nameColumn, partColumn, Table, timeColumn } from "perflat/table";
import { html, Legend, Link, StackedBar } from "perflat/widgets";

/** [column, colour, title] */
const STATES = [
  ["queued", "python", "Queued"],
  ["running", "useful", "Running"],
  ["gil", "gil", "GIL"],
  ["runnable", "runnable", "Runnable"],
  ["waiting", "wait", "Waiting"],
];
const splitOf = (requests, row) => STATES.map(([column]) => requests[column][row]);
const drawSplit = (times) =>
  html`<${StackedBar} values=${times} full=${sum(times)} colours=${STATES.map(([, colour]) => colour)} />`;

function splitColumns(timesOf) {
  return [
    ...STATES.map(([, , title], i) => timeColumn(title, (row) => timesOf(row)[i])),
    { title: "Split", value: (row) => sum(timesOf(row)), show: (_, row) => drawSplit(timesOf(row)) },
  ];
}

function summarise(requests, name, rows) {
  const spread = spreadOf(rows, (row) => requests.length[row], requests.stands_for);
  const split = STATES.map(([column]) => spread.mean((row) => requests[column][row]));
  return { name, ...spread, Average: spread.mean((row) => requests.length[row]), split };
}

function Split({ requests, row }) {
  const times = splitOf(requests, row);
  const entry = ([, colour, title], i) => [colour, `${title} ${duration(times[i])}, ${percent(times[i], sum(times))}`];
  return html`
    <h2>Request ${requests.id[row]}: <code>${requests.names[requests.name[row]]}</code>
      <span class="muted">${duration(requests.length[row])}, ${requests.outcomes[requests.outcome[row]]}</span></h2>
    <div class="split">${drawSplit(times)}<${Legend} entries=${STATES.map(entry).filter((_, i) => times[i] > 0)} /></div>`;
}

function RanInstead({ requests, row }) {
  const id = requests.id[row];
  if (requests.queued[row] + requests.gil[row] === 0) return null;
  if (!requests.instead[id]) {
    return html`<p class="hint">This page says what ran instead only of the requests that were held up for longest.
      For this one: <code>perflat requests --request-id ${id}</code></p>`;
  }
  const line = ({ time, waited_for, ran_for, stack }) => html`<tr>
    <td>${duration(time)}</td><td class="text">${waited_for}</td><td class="text">${ran_for ?? "no request"}</td>
    <td class="text name"><code>${stack.join(" > ")}</code></td>
  </tr>`;
  return html`<h2>What ran instead</h2>
    <div class="scroller"><table aria-label="What ran instead">
      <thead><tr><th>Time</th>${["Waited for", "Ran for", "Stack"].map((title) => html`<th class="text">${title}</th>`)}</tr></thead>
      <tbody>${requests.instead[id].map(line)}</tbody>
    </table></div>`;
}

function FindById({ page }) {
  const onKeyDown = ({ key, target }) => key === "Enter" && target.value && narrowAndShow(page, "request", target.value);
  return html`<label>Go to id <input type="number" min="1" step="1" onKeyDown=${onKeyDown} /></label>`;
}

export function Requests({ page }) {
  const { data, clock, range, part } = page;
  const { requests } = data;
  const nameOf = (row) => requests.names[requests.name[row]];
  const [rows, summaries] = useMemo(() => {
    const inRange = overlapping(requests, clock.timesOf(range));
    const byName = new Map();
    for (const row of inRange) getOrAdd(byName, nameOf(row), () => []).push(row);
    const shown = part.sort === "requests" ? (byName.get(part.name) ?? []) : inRange;
    return [shown, [...byName].map(([name, named]) => summarise(requests, name, named))];
  }, [range, part]);
  const summaryColumns = [
    partColumn(page, "requests", "Name", (row) => row.name),
    { title: "Count", value: (row) => row.count, show: count },
    ...["p50", "p90", "p99", "Max", "Average"].map((title) => timeColumn(title, (row) => row[title])),
    ...splitColumns((row) => row.split),
  ];
  const showId = (id, row) =>
    html`<${Link} isCurrent=${row === part.row} onClick=${() => narrowAndShow(page, "request", id)}>${id}<//>`;
  const columns = [
    nameColumn("Name", nameOf),
    { title: "Id", value: (row) => requests.id[row], show: showId, isKey: true },
    { title: "Outcome", text: true, value: (row) => requests.outcomes[requests.outcome[row]] },
    timeColumn("Start", (row) => requests.start[row]),
    timeColumn("Latency", (row) => requests.length[row]),
    ...splitColumns((row) => splitOf(requests, row)),
  ];
  const one = { requests, row: part.row };
  return html`
    <${Chosen} page=${page} sort="request" label="Lines on its critical path"
      before=${html`<${Split} ...${one} />`} after=${html`<${RanInstead} ...${one} />`} />
    <${Chosen} page=${page} sort="requests" label="Lines on their critical paths" />
    <${Table} page=${page} label="Requests by name" rows=${summaries} columns=${summaryColumns} sortBy="p99"
      keyOf=${(row) => row.name} pageRows=${10} note="Requests that overlap the range, whole. The parts are averages." />
    <${Legend} entries=${STATES.map(([, colour, title]) => [colour, title])} />
    <${Table} page=${page} label="Single requests" rows=${rows} columns=${columns} sortBy="Latency"
      note=${html`<${FindById} page=${page} />`} />`;
}
