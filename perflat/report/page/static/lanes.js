// A lane per thread: a strip of its states, and beneath it rows of its regions and operators.

import { useLayoutEffect, useRef } from "preact/hooks";
import { lowerBound } from "perflat/data";
import { duration, percent } from "perflat/format";
import { cssColour, html, Swatch, Tip } from "perflat/widgets";

/** [column of the segments, colour, text], from the bottom of the strip upwards. */
export const STATES = [
  ["running", "useful", "useful work"],
  ["spinning", "spin", "spinning"],
  ["runnable", "runnable", "runnable"],
  ["gil", "gil", "waiting for the GIL"],
  ["waiting", "idle", "waiting"],
];
const FULL_SHARE = 250;
const ROW_PIXELS = 17;

function rowsOfLane(table, lane) {
  return [lowerBound(table.lane, lane), lowerBound(table.lane, lane + 1)];
}

/** For each state, its share of each of `columns` equal parts of the time from `start` to `end`. */
function stateShares(segments, lane, [start, end], columns) {
  const shares = STATES.map(() => new Float64Array(columns));
  const values = STATES.map(([column]) => segments[column]);
  const scale = columns / (end - start);
  const [firstRow, endRow] = rowsOfLane(segments, lane);
  for (let row = firstRow; row < endRow; row++) {
    const left = Math.max(0, (segments.start[row] - start) * scale);
    const right = Math.min(columns, (segments.start[row] + segments.length[row] - start) * scale);
    for (let x = Math.floor(left); x < right; x++) {
      const covered = Math.min(x + 1, right) - Math.max(x, left);
      for (let i = 0; i < values.length; i++) shares[i][x] += (covered * values[i][row]) / FULL_SHARE;
    }
  }
  return shares;
}

/** The rows beneath a lane's strip, as { type, table, depth }. */
function callRows(data, lane) {
  return [
    ["region", data.regions],
    ["operator", data.operators],
  ].flatMap(([type, table]) => {
    if (!table) return [];
    const depths = new Set(table.calls.depth.subarray(...rowsOfLane(table.calls, lane)));
    return [...depths].sort((a, b) => a - b).map((depth) => ({ type, table, depth }));
  });
}

function* visibleCalls({ table: { calls }, depth }, lane, [start, end]) {
  const [firstRow, endRow] = rowsOfLane(calls, lane);
  for (let row = firstRow; row < endRow; row++) {
    if (calls.depth[row] === depth && calls.start[row] < end && calls.start[row] + calls.length[row] > start) {
      yield row;
    }
  }
}

function drawStates(context, shares, width) {
  const height = ROW_PIXELS - 1;
  const floor = new Float64Array(width).fill(height);
  STATES.forEach(([, colour], state) => {
    context.fillStyle = cssColour(colour);
    shares[state].forEach((share, x) => {
      floor[x] -= share * height;
      if (share > 0) context.fillRect(x, floor[x], 1, share * height);
    });
  });
}

function drawCalls(context, callRow, lane, span, width, top) {
  const { calls, names } = callRow.table;
  const scale = width / (span[1] - span[0]);
  const [fill, ink] = [cssColour(callRow.type), cssColour("ink")];
  context.font = "11px system-ui, sans-serif";
  let drawnTo = 0;
  for (const row of visibleCalls(callRow, lane, span)) {
    // In whole pixels, so that the briefest call still shows.
    const left = Math.max(drawnTo, Math.floor((calls.start[row] - span[0]) * scale));
    const size = Math.min(width, Math.ceil((calls.start[row] + calls.length[row] - span[0]) * scale)) - left;
    if (size <= 0) continue;
    drawnTo = left + size;
    context.fillStyle = fill;
    context.fillRect(left, top, size > 3 ? size - 1 : size, ROW_PIXELS - 1);
    if (size < 28) continue;
    context.save();
    context.beginPath();
    context.rect(left, top, size - 4, ROW_PIXELS);
    context.clip();
    context.fillStyle = ink;
    context.fillText(names[calls.name[row]].replace(/^aten::/, ""), left + 3, top + 12);
    context.restore();
  }
}

/** What lies `y` pixels down a lane, in the time that one pixel covers. */
export function laneTip(data, lane, span, y) {
  const title = data.lanes[lane];
  const callRow = callRows(data, lane)[Math.floor(y / ROW_PIXELS) - 1];
  if (!callRow) {
    const shares = stateShares(data.segments, lane, span, 1);
    const fact = ([, colour, text], i) =>
      shares[i][0] > 0 ? [[html`<${Swatch} colour=${colour}>${text}<//>`, percent(shares[i][0], 1)]] : [];
    return html`<${Tip} title=${title} subtitle="at ${duration(span[0])}" facts=${STATES.flatMap(fact)} />`;
  }
  const { calls, names } = callRow.table;
  const [row] = visibleCalls(callRow, lane, span);
  if (row === undefined) return null;
  const facts = [
    ["Start", duration(calls.start[row])],
    ["Length", duration(calls.length[row])],
  ];
  return html`<${Tip} title=${names[calls.name[row]]} subtitle="${callRow.type} on ${title}" facts=${facts} />`;
}

/** `span` is the time in view. */
export function Lane({ data, lane, span, width, theme }) {
  const canvas = useRef();
  useLayoutEffect(() => {
    const rows = callRows(data, lane);
    const height = (1 + rows.length) * ROW_PIXELS;
    Object.assign(canvas.current, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(canvas.current.style, { width: `${width}px`, height: `${height}px` });
    const context = canvas.current.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    drawStates(context, stateShares(data.segments, lane, span, width), width);
    rows.forEach((row, i) => drawCalls(context, row, lane, span, width, (1 + i) * ROW_PIXELS));
  }, [span[0], span[1], width, theme]);
  const title = data.lanes[lane];
  return html`<div class="lane">
    <span class="clipped" title=${title}>${title}</span>
    <canvas ref=${canvas} data-lane=${lane} role="img" aria-label="What ${title} did over time"></canvas>
  </div>`;
}
