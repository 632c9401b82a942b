// What a part of the run weighs in a range. Every view reads these sums.

import { lowerBound, sum } from "perflat/data";
import { isOfRequests, rowsWith } from "perflat/parts";

export const KINDS = ["python", "native", "kernel", "spin", "wait", "gil", "runnable", "unknown", "gpu"];
export const SPIN = KINDS.indexOf("spin");
export const WAIT = KINDS.indexOf("wait");
export const RUNNABLE = KINDS.indexOf("runnable");
export const MEASURES = {
  critical: { title: "Critical", meaning: "what held the run up" },
  latency: { title: "Latency", meaning: "the wall clock, shared out" },
  cpu: { title: "CPU", meaning: "what the cores did" },
};

/** One measure: `self` and `total` are matrices of node by kind. */
class Metric {
  #total;

  constructor(stacks) {
    this.stacks = stacks;
    this.self = new Float64Array(stacks.size * KINDS.length);
    this.byKind = new Float64Array(KINDS.length);
  }

  add(node, kind, time) {
    this.self[node * KINDS.length + kind] += time;
    this.byKind[kind] += time;
  }

  get total() {
    return (this.#total ??= this.stacks.inclusive(this.self, KINDS.length));
  }

  get whole() {
    return sum(this.byKind);
  }

  /** The same time in a tree with shorter stacks. */
  movedTo(stacks, nodeOf) {
    const moved = new Metric(stacks);
    const width = KINDS.length;
    for (let i = 0; i < this.self.length; i++) if (this.self[i]) moved.add(nodeOf[(i / width) | 0], i % width, this.self[i]);
    return moved;
  }
}

export function timeOfNode(matrix, node) {
  let time = 0;
  for (let i = 0; i < KINDS.length; i++) time += matrix[node * KINDS.length + i];
  return time;
}

function cellsOf(cells, partNumber, range) {
  const [first, end] = rowsWith(cells.part, partNumber);
  return range ? range.map((slice) => first + lowerBound(cells.slice.subarray(first, end), slice)) : [first, end];
}

/**
 * A pool's time is settled for each stack over the whole run, so a range may hold more or less than its length.
 * As under `--time`, it is scaled to fit.
 */
function fit(data, clock, part, range, measure) {
  const hasOwnPath = measure === "critical" && part.number > 0 && part.is_analysed;
  if (!range || measure === "cpu" || !data.has_critical_time || isOfRequests(part) || hasOwnPath) return 1;
  const [start, end] = clock.timesOf(range);
  return (end - start) / (sum(data.cells[measure].subarray(...cellsOf(data.cells, 0, range))) || end - start);
}

export function weigh(data, stacks, clock, part, range) {
  const { cells } = data;
  const weighed = (measure) => {
    const [metric, times] = [new Metric(stacks), cells[measure]];
    for (const [number, factor] of [[part.number, fit(data, clock, part, range, measure)], ...(part.loans ?? [])]) {
      const [first, end] = cellsOf(cells, number, range);
      for (let i = first; i < end; i++) {
        if (!part.holds || part.holds[cells.node[i]]) metric.add(cells.node[i], cells.kind[i], factor * times[i]);
      }
    }
    return [measure, metric];
  };
  return Object.fromEntries(Object.keys(MEASURES).map(weighed));
}

/** Sums a matrix of node by kind into one of label by kind. A label of -1 leaves the node out. */
export function sumByLabel(matrix, labelCount, labelOf) {
  const width = KINDS.length;
  const sums = new Float64Array(labelCount * width);
  for (let node = 0; node * width < matrix.length; node++) {
    const label = labelOf(node);
    if (label >= 0) for (let i = 0; i < width; i++) sums[label * width + i] += matrix[node * width + i];
  }
  const totals = new Float64Array(labelCount);
  for (let i = 0; i < sums.length; i++) totals[(i / width) | 0] += sums[i];
  return {
    totals,
    kinds: (label) => sums.subarray(label * width, (label + 1) * width),
    useful: (label) => totals[label] - sums[label * width + SPIN],
  };
}

/** The same for each measure, from its matrix "self" or "total". */
export function sumMeasures(weights, matrix, labelCount, labelOf) {
  const sums = ([measure, metric]) => [measure, sumByLabel(metric[matrix], labelCount, labelOf)];
  return Object.fromEntries(Object.entries(weights).map(sums));
}

export function labelsWithTime({ latency, cpu, critical }) {
  return [...latency.totals.keys()].filter((id) => latency.totals[id] + cpu.totals[id] + critical.totals[id] > 0);
}

/** The CPU time of each slice, useful and spinning. A single request's has no slices, so it gets the run's. */
export function cpuBySlice(cells, part, sliceCount) {
  const useful = new Float64Array(sliceCount);
  const spinning = new Float64Array(sliceCount);
  const [first, end] = cellsOf(cells, part.sort === "request" ? 0 : part.number);
  for (let i = first; i < end; i++) {
    if (part.holds && !part.holds[cells.node[i]]) continue;
    (cells.kind[i] === SPIN ? spinning : useful)[cells.slice[i]] += cells.cpu[i];
  }
  return { useful, spinning };
}
