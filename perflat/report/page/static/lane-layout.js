// Arranges the timeline's rows: by process, in order of time, with many threads of one name as one row.

import { getOrAdd } from "perflat/data";
import { rowsWith } from "perflat/parts";

export const ROW_PIXELS = 17;
const GAP_PIXELS = 4;
const HEADING_PIXELS = 22;
const MOST_ALIKE = 4;

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) getOrAdd(groups, keyOf(item), () => []).push(item);
  return [...groups.values()];
}

/** The rows of bars in a lane, as { sort, bars, nameOf, lane, depth }. */
function barRows(sort, bars, nameOf, lane) {
  const depths = bars ? new Set(bars.depth.subarray(...rowsWith(bars.lane, lane))) : [];
  return [...depths].sort((a, b) => a - b).map((depth) => ({ sort, bars, nameOf, lane, depth }));
}

function threadRow({ regions, layers, operators, kernels }, thread) {
  const bars = [
    ...barRows("region", regions?.bars, (id) => regions.names[id], thread.lane),
    ...barRows("layer", layers?.bars, (id) => layers.bars.names[id], thread.lane),
    ...barRows("operator", operators?.bars, (id) => operators.names[id], thread.lane),
    ...barRows("gpu kernel", kernels, (id) => kernels.names[id], thread.lane),
  ];
  return { key: thread.lane, title: thread.name, number: thread.is_stream ? "" : thread.tid, lanes: [thread.lane], bars };
}

/** Items in order, with each crowd of one name as a row that opens. */
function withCrowds(items, nameOf, titleOf, lanesOf, rowsOf, opened) {
  return groupBy(items, nameOf)
    .flatMap((alike) => (alike.length > MOST_ALIKE ? [alike] : alike.map((item) => [item])))
    .sort((a, b) => items.indexOf(a[0]) - items.indexOf(b[0]))
    .flatMap((alike) => {
      if (alike.length === 1) return rowsOf(alike[0]);
      const [title, lanes] = [titleOf(alike), alike.flatMap(lanesOf)];
      const key = `${lanes[0]} ${title}`;
      const crowd = { key, title, lanes, bars: [], isCrowd: true, isOpen: opened.has(key) };
      return [crowd, ...(crowd.isOpen ? alike.flatMap(rowsOf) : [])];
    });
}

/** There is little room, and in "python (worker)" it is the function that tells a process's threads apart. */
function shortName({ name, process_name }) {
  const start = `${process_name} (`;
  return name.startsWith(start) && name.endsWith(")") ? name.slice(start.length, -1) : name;
}

function allRows(data, opened) {
  const threads = data.lanes.map((thread, lane) => ({ ...thread, lane, name: shortName(thread) }));
  const order = ["process_start", "process", "is_stream", "start", "tid"];
  threads.sort((a, b) => order.map((field) => a[field] - b[field]).find(Boolean) ?? 0);
  const processes = groupBy(threads, (thread) => thread.process);
  const processRows = (members) => {
    const [{ process, process_name, pid }] = members;
    const rows = withCrowds(
      members,
      (thread) => (thread.tid === pid || thread.is_stream ? thread : thread.name.replace(/\d+/g, "#")),
      (alike) => `${alike.length} × ${alike[0].name}`,
      (thread) => thread.lane,
      (thread) => [{ ...threadRow(data, thread), process }],
      opened,
    );
    const heading = { key: `process ${process}`, title: `Process ${pid}`, number: process_name, process, bars: [] };
    return [...(processes.length > 1 ? [heading] : []), ...rows.map((row) => ({ ...row, process }))];
  };
  return withCrowds(
    processes,
    (members) => (members.some((thread) => thread.lane === 0) ? members : members[0].process_name),
    (alike) => `${alike.length} processes: ${alike[0][0].process_name}`,
    (members) => members.map((thread) => thread.lane),
    processRows,
    opened,
  );
}

/**
 * A row has `lanes` if it shows threads' states, and `bars` beneath that. Past `most` rows, the busiest stay, which
 * have the lowest lanes; so do those with a lane in `needed`.
 */
export function layOutRows(data, opened, most, needed) {
  const all = allRows(data, opened);
  const rank = (row) => (row.isCrowd || row.lanes.some((lane) => needed.has(lane)) ? -1 : row.lanes[0]);
  const ranked = all.filter((row) => row.lanes).sort((a, b) => rank(a) - rank(b));
  const kept = new Set(ranked.slice(0, most));
  const processes = new Set([...kept].map((row) => row.process));
  const rows = all.filter((row) => (row.lanes ? kept.has(row) : processes.has(row.process)));
  const { requests } = data;
  if (requests) {
    const bars = barRows("request", requests.bars, (row) => requests.names[requests.name[row]], 0);
    rows.unshift({ key: "requests", title: "Requests", bars });
  }
  let top = 0;
  for (const row of rows) {
    const strips = row.bars.length + Boolean(row.lanes);
    Object.assign(row, { top, height: strips ? strips * ROW_PIXELS + GAP_PIXELS : HEADING_PIXELS });
    top += row.height;
  }
  return { rows, height: top, hiddenCount: ranked.length - kept.size };
}
