// The tables of functions, regions, operators and requests, each over the selected range.

import { useMemo } from "preact/hooks";
import { getOrAdd, sum } from "perflat/data";
import { cores, count, duration, fileName, percent } from "perflat/format";
import { kindOfFunction } from "perflat/profile-flame";
import { Table } from "perflat/table";
import { sumByLabel } from "perflat/weights";
import { html, Legend, StackedBar, Swatch } from "perflat/widgets";

export const nameColumn = (title, value) => ({ title, value, text: true, show: (name) => html`<code>${name}</code>` });
export const timeColumn = (title, value) => ({
  title,
  value,
  show: (us) => (Number.isFinite(us) ? duration(us) : "–"),
});
const shareColumn = (title, value, whole) => ({
  title,
  value,
  show: (time) => html`${duration(time)} <small class="share">${percent(time, whole)}</small>`,
});

function functionRows(stacks, weights) {
  const functionCount = stacks.functions.name.length;
  const outermost = (node) => (stacks.repeatsFunction[node] ? -1 : stacks.function[node]);
  const [latency, cpu] = [weights.latency, weights.cpu].map((metric) => ({
    self: sumByLabel(metric.self, functionCount, (node) => stacks.function[node]),
    total: sumByLabel(metric.total, functionCount, outermost),
  }));
  const ids = [...latency.total.totals.keys()].filter((id) => latency.total.totals[id] + cpu.total.totals[id] > 0);
  return { ids, latency, cpu };
}

export function Functions({ stacks, weights, sourceFiles, showSource }) {
  const { ids, latency, cpu } = useMemo(() => functionRows(stacks, weights), [weights]);
  const kindOf = (id) => {
    const timeByKind = cpu.total.kinds(id).map((time, i) => time + latency.total.kinds(id)[i]);
    return kindOfFunction(stacks, id, timeByKind);
  };
  const showPlace = (place, id) =>
    sourceFiles.has(place)
      ? html`<button class="link" title=${place} onClick=${() => showSource(id)}>${fileName(place)}</button>`
      : html`<span class="muted" title=${place}>${fileName(place)}</span>`;
  const columns = [
    nameColumn("Function", (id) => stacks.name(id)),
    { title: "Where", text: true, value: (id) => stacks.place(id), show: showPlace },
    { title: "Kind", text: true, value: kindOf, show: (kind) => html`<${Swatch} colour=${kind}>${kind}<//>` },
    shareColumn("Self latency", (id) => latency.self.totals[id], weights.latency.whole),
    shareColumn("Total latency", (id) => latency.total.totals[id], weights.latency.whole),
    shareColumn("Self CPU", (id) => cpu.self.totals[id], weights.cpu.whole),
    shareColumn("Total CPU", (id) => cpu.total.totals[id], weights.cpu.whole),
    { title: "Cores", value: (id) => cpu.total.useful(id) / latency.total.totals[id], show: cores },
  ];
  return html`<${Table} label="Functions" rows=${ids} columns=${columns} sortBy="Self latency"
    note="Total includes what a function calls. Cores is useful CPU time over total latency." />`;
}

/** A call counts if it overlaps the range, and its time is cut to the range. */
function callRows({ names, cells }, [first, end]) {
  const rows = names.map((name) => ({ name, calls: 0, total: 0, own: 0, cpu: 0, useful: 0, spin: 0 }));
  for (let i = 0; i < cells.slice.length && cells.slice[i] < end; i++) {
    const row = rows[cells.name[i]];
    row.calls += cells.started[i];
    if (cells.slice[i] < first) row.calls -= cells.ended[i];
    else for (const field of ["total", "own", "cpu", "useful", "spin"]) row[field] += cells[field][i];
  }
  return rows.filter((row) => row.calls > 0);
}

export function Calls({ label, nameTitle, table, range }) {
  const rows = useMemo(() => callRows(table, range), [range]);
  const columns = [
    nameColumn(nameTitle, (row) => row.name),
    { title: "Calls", value: (row) => row.calls, show: count },
    timeColumn("Total", (row) => row.total),
    timeColumn("Self", (row) => Math.max(0, row.own)),
    timeColumn("Average", (row) => row.total / row.calls),
    timeColumn("CPU", (row) => row.cpu),
    timeColumn("Spin", (row) => row.spin),
    { title: "Cores", value: (row) => row.useful / row.total, show: cores },
  ];
  return html`<${Table} label=${label} rows=${rows} columns=${columns} sortBy="Self"
    note="Times are cut to the range. CPU, spin and cores include inner calls, and come from samples." />`;
}

/** [column, colour] */
const PARTS = [
  ["queued", "python"],
  ["running", "useful"],
  ["gil", "gil"],
  ["runnable", "runnable"],
  ["waiting", "wait"],
];

/** A listed request may stand for several, where there were too many to list. */
function summarise(requests, name, rows) {
  rows.sort((a, b) => requests.length[a] - requests.length[b]);
  const weighted = (column) => sum(rows.map((row) => requests.stands_for[row] * column[row]));
  const total = sum(rows.map((row) => requests.stands_for[row]));
  const nthShortest = (place) => {
    let seen = 0;
    return requests.length[rows.find((row) => (seen += requests.stands_for[row]) > place)];
  };
  // Interpolated, as `perflat requests` does it.
  const quantile = (share) => {
    const place = share * (total - 1);
    const [low, high] = [nthShortest(Math.floor(place)), nthShortest(Math.ceil(place))];
    return low + (place % 1) * (high - low);
  };
  const parts = PARTS.map(([part]) => weighted(requests[part]) / total);
  return { name, total, p50: quantile(0.5), p90: quantile(0.9), p99: quantile(0.99), parts };
}

function partColumns(partsOf) {
  const colours = PARTS.map(([, colour]) => colour);
  const show = (_, row) => html`<${StackedBar} values=${partsOf(row)} full=${sum(partsOf(row))} colours=${colours} />`;
  return [
    ...PARTS.map(([part], i) =>
      timeColumn(part === "gil" ? "GIL" : part[0].toUpperCase() + part.slice(1), (row) => partsOf(row)[i]),
    ),
    { title: "Split", value: (row) => sum(partsOf(row)), show },
  ];
}

export function Requests({ requests, clock, range, setRange }) {
  const [rows, summaries] = useMemo(() => {
    const [start, end] = range.map((slice) => clock.timeOf(slice));
    const overlaps = (row) => requests.start[row] < end && requests.start[row] + requests.length[row] > start;
    const rows = [...requests.start.keys()].filter(overlaps);
    const byName = new Map();
    for (const row of rows) getOrAdd(byName, requests.names[requests.name[row]], () => []).push(row);
    return [rows, [...byName].map(([name, named]) => summarise(requests, name, named))];
  }, [range]);
  const select = (row) => setRange(clock.rangeBetween(requests.start[row], requests.start[row] + requests.length[row]));
  const summaryColumns = [
    nameColumn("Name", (row) => row.name),
    { title: "Count", value: (row) => row.total, show: count },
    ...["p50", "p90", "p99"].map((quantile) => timeColumn(quantile, (row) => row[quantile])),
    ...partColumns((row) => row.parts),
  ];
  const columns = [
    nameColumn("Name", (row) => requests.names[requests.name[row]]),
    { title: "Id", value: (row) => requests.id[row] },
    { title: "Outcome", text: true, value: (row) => requests.outcomes[requests.outcome[row]] },
    {
      title: "Start",
      value: (row) => requests.start[row],
      show: (start, row) => html`<button class="link" onClick=${() => select(row)}>${duration(start)}</button>`,
    },
    timeColumn("Latency", (row) => requests.length[row]),
    ...partColumns((row) => PARTS.map(([part]) => requests[part][row])),
  ];
  return html`
    <${Table} label="Requests by name" rows=${summaries} columns=${summaryColumns} sortBy="p99" pageRows=${10}
      note="Requests that overlap the range, whole. The parts are averages." />
    <${Legend} entries=${PARTS.map(([part, colour]) => [colour, part])} />
    <${Table} label="Single requests" rows=${rows} columns=${columns} sortBy="Latency"
      note="Click a start to select that request's time." />`;
}
