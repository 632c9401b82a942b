// Draws the timeline's rows: a strip of threads' states, bars beneath it, and the critical path across them all.

import { useLayoutEffect, useRef } from "preact/hooks";
import { getOrAdd } from "perflat/data";
import { duration, percent } from "perflat/format";
import { ROW_PIXELS } from "perflat/lane-layout";
import { rowsWith, SORTS } from "perflat/parts";
import { cssColour, html, Swatch, Tip } from "perflat/widgets";

/** [column of the segments, colour, text], from the bottom of the strip upwards. */
export const STATES = [
  ["running", "useful", "useful work"],
  ["spinning", "spin", "spinning"],
  ["runnable", "runnable", "runnable"],
  ["gil", "gil", "waiting for the GIL"],
  ["gpu", "gpu", "GPU work"],
  ["waiting", "idle", "waiting"],
];
const FULL_SHARE = 250;
const HOP_OPACITY = 0.45;
const HOP_ROOM_PIXELS = 12;

/** For each state, its share of the lanes in each of `columns` equal parts of the time from `start` to `end`. */
function stateShares(segments, lanes, [start, end], columns) {
  const shares = STATES.map(() => new Float64Array(columns));
  const values = STATES.map(([column]) => segments[column]);
  const scale = columns / (end - start);
  for (const lane of lanes) {
    const [firstRow, endRow] = rowsWith(segments.lane, lane);
    for (let row = firstRow; row < endRow; row++) {
      const left = Math.max(0, (segments.start[row] - start) * scale);
      const right = Math.min(columns, (segments.start[row] + segments.length[row] - start) * scale);
      for (let x = Math.floor(left); x < right; x++) {
        const covered = (Math.min(x + 1, right) - Math.max(x, left)) / FULL_SHARE / lanes.length;
        for (let i = 0; i < values.length; i++) shares[i][x] += covered * values[i][row];
      }
    }
  }
  return shares;
}

function* visibleBars({ bars, lane, depth }, [start, end]) {
  const [firstRow, endRow] = rowsWith(bars.lane, lane);
  for (let bar = firstRow; bar < endRow; bar++) {
    if (bars.depth[bar] === depth && bars.start[bar] < end && bars.start[bar] + bars.length[bar] > start) yield bar;
  }
}

/** What selects a bar's part: its name, or a request's id. */
const partNameOf = (data, { sort, bars, nameOf }, bar) =>
  sort === "request" ? String(data.requests.id[bars.name[bar]]) : nameOf(bars.name[bar]);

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

function drawBars(context, { data, part }, barRow, span, width, top) {
  const { sort, bars, nameOf } = barRow;
  const scale = width / (span[1] - span[0]);
  const [plain, chosen] = [[sort === "gpu kernel" ? "gpu" : sort, "ink"], ["accent", "card"]].map((names) => names.map(cssColour));
  const isChosen = (bar) =>
    part.sort === sort ? partNameOf(data, barRow, bar) === part.name
      : part.sort === "requests" && sort === "request" && nameOf(bars.name[bar]) === part.name;
  context.font = "11px system-ui, sans-serif";
  let drawnTo = 0;
  for (const bar of visibleBars(barRow, span)) {
    // In whole pixels, so that the briefest call still shows.
    const left = Math.max(drawnTo, Math.floor((bars.start[bar] - span[0]) * scale));
    const size = Math.min(width, Math.ceil((bars.start[bar] + bars.length[bar] - span[0]) * scale)) - left;
    if (size <= 0) continue;
    drawnTo = left + size;
    const [fill, ink] = isChosen(bar) ? chosen : plain;
    context.fillStyle = fill;
    context.fillRect(left, top, size > 3 ? size - 1 : size, ROW_PIXELS - 1);
    if (size < 28) continue;
    context.save();
    context.beginPath();
    context.rect(left, top, size - 4, ROW_PIXELS);
    context.clip();
    context.fillStyle = ink;
    context.fillText(nameOf(bars.name[bar]).replace(/^aten::/, ""), left + 3, top + 12);
    context.restore();
  }
}

/** What lies `y` pixels down a row, in the time that one pixel covers: its tip, and for a bar its part. */
export function pointedAt(data, row, span, y) {
  const strip = Math.floor(y / ROW_PIXELS) - Boolean(row.lanes);
  const title = [row.title, row.number].join(" ").trim();
  if (strip < 0 && row.lanes) {
    const shares = stateShares(data.segments, row.lanes, span, 1);
    const fact = ([, colour, text], i) =>
      shares[i][0] > 0 ? [[html`<${Swatch} colour=${colour}>${text}<//>`, percent(shares[i][0], 1)]] : [];
    return { tip: html`<${Tip} title=${title} subtitle="at ${duration(span[0])}" facts=${STATES.flatMap(fact)} />` };
  }
  const barRow = row.bars[strip];
  const [bar] = barRow ? visibleBars(barRow, span) : [];
  if (bar === undefined) return {};
  const { sort, bars, nameOf } = barRow;
  const name = partNameOf(data, barRow, bar);
  const facts = [
    ["Start", duration(bars.start[bar])],
    ["Length", duration(bars.length[bar])],
  ];
  const subtitle = sort === "request" ? `request ${name}` : `${sort} on ${title}`;
  const tip = html`<${Tip} title=${nameOf(bars.name[bar])} subtitle=${subtitle} facts=${facts} />`;
  return sort in SORTS ? { sort, name, tip } : { tip };
}

function useCanvas(width, height, draw, inputs) {
  const canvas = useRef();
  useLayoutEffect(() => {
    Object.assign(canvas.current, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(canvas.current.style, { width: `${width}px`, height: `${height}px` });
    const context = canvas.current.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    draw(context);
  }, [width, height, ...inputs]);
  return canvas;
}

/** `span` is the time in view. */
export function Lane({ page, row, index, span, width, theme, toggle }) {
  const draw = (context) => {
    if (row.lanes) drawStates(context, stateShares(page.data.segments, row.lanes, span, width), width);
    row.bars.forEach((bars, i) => drawBars(context, page, bars, span, width, (Boolean(row.lanes) + i) * ROW_PIXELS));
  };
  const height = (Boolean(row.lanes) + row.bars.length) * ROW_PIXELS;
  const canvas = useCanvas(width, height, draw, [...span, theme, page.part]);
  const title = row.isCrowd
    ? html`<button class="clipped" title=${row.title} aria-expanded=${row.isOpen} onClick=${toggle}>${row.title}</button>`
    : html`<span class="clipped" title=${[row.title, row.number].join(" ")}>${row.title} <small>${row.number}</small></span>`;
  return html`<div class="lane" style=${{ height: `${row.height}px` }}>
    ${title}<canvas ref=${canvas} data-row=${index} role="img" aria-label="${row.title} over time"></canvas>
  </div>`;
}

/** The part's legs in the table of paths. One without a path of its own shows the run's. */
export function legsOf({ data, part }) {
  const hasOwn = part.is_analysed || part.sort === "request";
  return rowsWith(data.paths.part, hasOwn ? part.number : 0);
}

/** It runs in the gap above a lane, so that it hides no state. */
export function CriticalPath({ page, layout, span, width, theme }) {
  const draw = (context) => {
    const { paths } = page.data;
    const heights = new Map(layout.rows.flatMap((row) => row.lanes?.map((lane) => [lane, row.top + 2]) ?? []));
    const xOf = (time) => Math.max(-2, Math.min(width + 2, ((time - span[0]) * width) / (span[1] - span[0])));
    const [first, end] = legsOf(page);
    const hops = new Map();
    context.fillStyle = cssColour("path");
    for (let leg = first; leg < end; leg++) {
      const [start, y, fromY] = [paths.start[leg], heights.get(paths.lane[leg]), heights.get(paths.lane[leg - 1])];
      if (y === undefined || start > span[1] || start + paths.length[leg] < span[0]) continue;
      const left = xOf(start);
      context.fillRect(left, y - 1.5, xOf(start + paths.length[leg]) - left, 3);
      const goesOn = leg > first && Math.abs(xOf(paths.start[leg - 1] + paths.length[leg - 1]) - left) < 2;
      if (!goesOn || fromY === undefined || fromY === y) continue;
      const hop = [Math.floor(left), Math.min(y, fromY), 1, Math.abs(y - fromY)];
      getOrAdd(hops, Math.floor(left / HOP_ROOM_PIXELS), () => new Map()).set(String(hop), hop);
    }
    // Where hops crowd they fade, or they would hide the lanes that they cross.
    for (const near of hops.values()) {
      context.globalAlpha = Math.min(HOP_OPACITY, (2 * HOP_OPACITY) / near.size);
      for (const hop of near.values()) context.fillRect(...hop);
    }
  };
  const canvas = useCanvas(width, layout.height, draw, [...span, theme, page.part, layout]);
  return html`<canvas class="path" ref=${canvas} role="img" aria-label="The critical path"></canvas>`;
}
