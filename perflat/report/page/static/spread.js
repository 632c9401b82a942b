// Figures of a list of lengths in which one row may stand for several, where there were too many to list.

import { sum } from "perflat/data";

export function overlapping(table, [start, end]) {
  const overlaps = (row) => table.start[row] < end && table.start[row] + table.length[row] >= start + (start > 0);
  return [...table.start.keys()].filter(overlaps);
}

export function spreadOf(rows, lengthOf, standsFor) {
  const sorted = rows.toSorted((a, b) => lengthOf(a) - lengthOf(b));
  const count = sum(rows.map((row) => standsFor[row]));
  const nthShortest = (place) => {
    let seen = 0;
    return lengthOf(sorted.find((row) => (seen += standsFor[row]) > place));
  };
  // Interpolated, as in the text.
  const quantile = (share) => {
    const place = share * (count - 1);
    const [low, high] = [nthShortest(Math.floor(place)), nthShortest(Math.ceil(place))];
    return low + (place % 1) * (high - low);
  };
  const mean = (valueOf) => sum(rows.map((row) => standsFor[row] * valueOf(row))) / count;
  return { count, mean, Min: quantile(0), p50: quantile(0.5), p90: quantile(0.9), p99: quantile(0.99), Max: quantile(1) };
}
