// What a time range weighs. A range is [first slice, end slice), and every view reads these sums.

import { lowerBound, sum } from "perflat/data";

export const KINDS = ["python", "native", "kernel", "spin", "wait", "gil", "runnable", "unknown"];
export const SPIN = KINDS.indexOf("spin");

/** One metric: `self` and `total` are matrices of node by kind. */
function metric(stacks, cells, values, first, end) {
  const self = new Float64Array(stacks.size * KINDS.length);
  const byKind = new Float64Array(KINDS.length);
  for (let i = first; i < end; i++) {
    self[cells.node[i] * KINDS.length + cells.kind[i]] += values[i];
    byKind[cells.kind[i]] += values[i];
  }
  return { self, total: stacks.inclusive(self, KINDS.length), byKind, whole: sum(byKind) };
}

export function weigh(stacks, cells, range) {
  const [first, end] = range.map((slice) => lowerBound(cells.slice, slice));
  return {
    latency: metric(stacks, cells, cells.latency, first, end),
    cpu: metric(stacks, cells, cells.cpu, first, end),
  };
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

/** The CPU time of each slice, useful and spinning. */
export function cpuBySlice(cells, sliceCount) {
  const useful = new Float64Array(sliceCount);
  const spinning = new Float64Array(sliceCount);
  for (let i = 0; i < cells.slice.length; i++) {
    (cells.kind[i] === SPIN ? spinning : useful)[cells.slice[i]] += cells.cpu[i];
  }
  return { useful, spinning };
}
