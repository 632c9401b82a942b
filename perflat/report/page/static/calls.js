// The tables of regions and of operators, within the selected range and region.

import { useMemo } from "preact/hooks";
import { getOrAdd } from "perflat/data";
import { cores, count } from "perflat/format";
import { Chosen } from "perflat/overview";
import { SORTS } from "perflat/parts";
import { overlapping, spreadOf } from "perflat/spread";
import { partColumn, Table, timeColumn } from "perflat/table";
import { html } from "perflat/widgets";

const TIMES = ["total", "critical", "cpu", "useful", "spin"];

/** For each chain of regions: whether it is within the selected region, and whether it repeats a name in there. */
function readChains({ data: { regions }, part }) {
  const { parent = [], name = [] } = regions?.chains ?? {};
  const chosen = part.sort === "region" ? regions.names.indexOf(part.name) : -1;
  const [isWithin, repeats] = [[], []];
  for (let chain = 0; chain < parent.length; chain++) {
    isWithin[chain] = chosen < 0 || name[chain] === chosen || Boolean(isWithin[parent[chain]]);
    let outer = parent[chain];
    while (isWithin[outer] && name[outer] !== name[chain]) outer = parent[outer];
    repeats[chain] = Boolean(isWithin[outer]);
  }
  return { isNarrowed: chosen >= 0, isWithin, repeats };
}

/** A call counts if it overlaps the range, and its time is cut to the range. */
function callRows({ names, cells }, [first, end], isKept, repeats = []) {
  const zeros = Object.fromEntries(["calls", "own", ...TIMES].map((field) => [field, 0]));
  const rows = names.map((name, id) => ({ id, name, ...zeros }));
  for (let i = 0; i < cells.slice.length && cells.slice[i] < end; i++) {
    if (!isKept(cells.chain[i], cells.name[i])) continue;
    const row = rows[cells.name[i]];
    row.calls += cells.started[i] - (cells.slice[i] < first ? cells.ended[i] : 0);
    if (cells.slice[i] < first) continue;
    row.own += cells.own[i];
    if (!repeats[cells.chain[i]]) for (const field of TIMES) row[field] += cells[field][i];
  }
  return rows.filter((row) => row.calls > 0 || row.total > 0);
}

function regionRows(page) {
  const { regions } = page.data;
  const { isWithin, repeats } = readChains(page);
  const { listed, chains } = regions;
  const [start, end] = page.clock.timesOf(page.range);
  const byName = new Map();
  for (const call of overlapping(listed, [start, end])) {
    if (isWithin[listed.chain[call]]) getOrAdd(byName, chains.name[listed.chain[call]], () => []).push(call);
  }
  const lengthOf = (call) => Math.min(end, listed.start[call] + listed.length[call]) - Math.max(start, listed.start[call]);
  return callRows(regions, page.range ?? page.clock.whole, (chain) => isWithin[chain], repeats).map((row) => {
    const spread = byName.has(row.id) && spreadOf(byName.get(row.id), lengthOf, listed.stands_for);
    const recurses = chains.name.some((name, chain) => name === row.id && repeats[chain]);
    return { ...row, ...spread, average: recurses && spread ? spread.mean(lengthOf) : row.total / row.calls };
  });
}

/** The time between operators is held twice: once without a chain, for the whole run, and once by chain. */
function operatorRows(page) {
  const { operators } = page.data;
  const { isNarrowed, isWithin } = readChains(page);
  const isKept = (chain, name) => (isNarrowed ? isWithin[chain] : name < operators.called_names || chain < 0);
  const rows = callRows(operators, page.range ?? page.clock.whole, isKept);
  return rows.map((row) => ({ ...row, average: row.total / row.calls }));
}

function CallTable({ page, sort, rows, sortBy, lastColumns, note }) {
  const { title, tab } = SORTS[sort];
  // Within a region, the text walks that region's own paths, of which these sums know nothing.
  const hasCritical = page.data.has_critical_time && page.part.sort !== "region";
  const columns = [
    partColumn(page, sort, title, (row) => row.name),
    { title: "Calls", value: (row) => row.calls, show: count },
    timeColumn("Total", (row) => row.total),
    ...(hasCritical ? [timeColumn("Critical", (row) => row.critical)] : []),
    timeColumn("Self", (row) => Math.max(0, Math.min(row.own, row.total))),
    timeColumn("Average", (row) => row.average),
    ...lastColumns,
  ];
  const isFollowed = page.part.sort === "run" || page.part.sort === "region";
  return html`<${Table} page=${page} label=${tab} rows=${rows} columns=${columns} sortBy=${sortBy}
    keyOf=${(row) => row.id} note="${note} ${isFollowed ? "" : "Only a range or a region narrows this table."}" />`;
}

const coresColumn = { title: "Cores", value: (row) => row.useful / row.total, show: cores };

export function Regions({ page }) {
  const rows = useMemo(() => regionRows(page), [page.range, page.part]);
  const spread = ["Min", "p50", "p99", "Max"].map((title) => timeColumn(title, (row) => row[title]));
  return html`
    <${Chosen} page=${page} sort="region" label="Lines within ${page.part.name}" />
    <${CallTable} page=${page} sort="region" rows=${rows} sortBy="Total"
      lastColumns=${[timeColumn("CPU", (row) => row.cpu), coresColumn, ...spread]}
      note="Times are cut to the range. Cores is CPU time without spin, over total time." />`;
}

export function Operators({ page }) {
  const rows = useMemo(() => operatorRows(page), [page.range, page.part]);
  const sampled = [timeColumn("Useful CPU", (row) => Math.max(0, row.useful)), coresColumn, timeColumn("Spin", (row) => row.spin)];
  return html`
    <${Chosen} page=${page} sort="operator" label="Lines that call ${page.part.name}" />
    <${CallTable} page=${page} sort="operator" rows=${rows} sortBy="Self" lastColumns=${sampled}
      note="Times are cut to the range. Cores is useful CPU over total time. Spin comes on top, and includes the pool's idle threads." />`;
}
