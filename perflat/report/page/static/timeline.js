// The timeline, and the selection of a range or of a bar on it. `view` is the range that it is zoomed to.

import { useMemo, useRef, useState } from "preact/hooks";
import { clamp } from "perflat/clock";
import { averageCpus, CpuChart } from "perflat/cpu-chart";
import { count, duration } from "perflat/format";
import { layOutRows } from "perflat/lane-layout";
import { CriticalPath, Lane, legsOf, pointedAt, STATES } from "perflat/lanes";
import { RangeFields } from "perflat/range-fields";
import { cpuBySlice } from "perflat/weights";
import { Button, hideTip, html, Legend, showTip, Tip, useWidth } from "perflat/widgets";

const GUTTER_PIXELS = 190;
const FIRST_ROWS = 12;
const DRAG_PIXELS = 3;
const KEY_STEPS_PER_VIEW = 20;

/** Left and right move the range. With Shift they move its end. */
function rangeAfterKey(event, range, view, clock) {
  const stride = Math.ceil((view[1] - view[0]) / KEY_STEPS_PER_VIEW);
  const step = event.key === "ArrowLeft" ? -stride : stride;
  if (!range) return [view[0], view[0] + stride];
  const [first, end] = range;
  if (event.shiftKey) return [first, clamp(end + step, first + 1, clock.slices)];
  const shift = clamp(step, -first, clock.slices - end);
  return [first + shift, end + shift];
}

/** The view, moved or widened as little as will show the range. */
function following([first, end], range) {
  const size = Math.max(end - first, range[1] - range[0]);
  const start = clamp(first, range[1] - size, range[0]);
  return [start, start + size];
}

function useRows(page) {
  const [opened, setOpened] = useState(new Set());
  const [most, setMost] = useState(FIRST_ROWS);
  const layout = useMemo(() => {
    const onPath = new Set(page.data.paths.lane.subarray(...legsOf(page)));
    return layOutRows(page.data, opened, most, onPath);
  }, [opened, most, page.part]);
  const toggle = ({ key, isOpen }) => {
    setOpened(new Set(isOpen ? [...opened].filter((other) => other !== key) : [...opened, key]));
    if (!isOpen) setMost(Math.max(most, 4 * FIRST_ROWS));
  };
  return { layout, toggle, showMore: () => setMost(4 * most) };
}

export function Timeline({ page, theme }) {
  const { data, clock, range, part, selection, select } = page;
  const view = useMemo(() => clock.read(selection.view) ?? clock.whole, [selection.view]);
  const [dragged, setDragged] = useState(null);
  const { layout, toggle, showMore } = useRows(page);
  const plotArea = useRef();
  const pressed = useRef(null);
  const width = useWidth(plotArea);
  const cpu = useMemo(() => cpuBySlice(data.cells, part, clock.slices), [part]);
  const span = clock.timesOf(view);
  const step = Math.ceil((view[1] - view[0]) / Math.max(1, width));

  const setRange = (wanted, options) => {
    const followed = selection.view && clock.write(following(view, wanted));
    select({ time: clock.write(wanted), view: followed, request: null }, options);
  };
  const zoomIn = () => select({ view: clock.write(range) });
  const shareAt = (x) => (x - plotArea.current.getBoundingClientRect().left) / width;
  const timeAt = (x) => span[0] + clamp(shareAt(x), 0, 1) * (span[1] - span[0]);
  const rangeTo = (x) =>
    Math.abs(x - pressed.current.x) < DRAG_PIXELS ? null : clock.rangeBetween(timeAt(pressed.current.x), timeAt(x));
  const foundAt = ({ target, clientX, offsetY }) => {
    const pixel = [timeAt(clientX), timeAt(clientX + 1)];
    if (pixel[0] === pixel[1]) return {};
    if (target.dataset.row) return pointedAt(data, layout.rows[target.dataset.row], pixel, offsetY);
    const slice = Math.floor(pixel[0] / clock.sliceLength);
    const [useful, spinning] = averageCpus(clock, cpu, slice, Math.min(slice + step, clock.slices));
    const facts = [
      ["Useful CPUs", useful.toFixed(2)],
      ["Spinning CPUs", spinning.toFixed(2)],
    ];
    return { tip: html`<${Tip} title="At ${duration(pixel[0])}" facts=${facts} />` };
  };
  const pointer = {
    onPointerDown(event) {
      if (event.button !== 0 || shareAt(event.clientX) < -0.01 || event.target.closest("button")) return;
      pressed.current = { x: event.clientX, ...foundAt(event) };
      event.currentTarget.setPointerCapture(event.pointerId);
      hideTip();
    },
    onPointerMove(event) {
      if (pressed.current) return setDragged(rangeTo(event.clientX));
      const { tip, sort } = foundAt(event);
      event.currentTarget.classList.toggle("on-bar", Boolean(sort));
      if (tip) showTip(event.clientX, event.clientY, tip);
      else hideTip();
    },
    onPointerUp(event) {
      const wanted = pressed.current && rangeTo(event.clientX);
      if (wanted) setRange(wanted);
      else if (pressed.current?.sort) page.narrowTo(pressed.current.sort, pressed.current.name);
      pointer.onPointerCancel();
    },
    onPointerCancel() {
      pressed.current = null;
      setDragged(null);
    },
    onPointerLeave: hideTip,
  };
  const onKeyDown = (event) => {
    if (event.target !== event.currentTarget || event.altKey || event.metaKey) return;
    const isArrow = event.key === "ArrowLeft" || event.key === "ArrowRight";
    if (isArrow) setRange(rangeAfterKey(event, range, view, clock), { isMinor: Boolean(range) });
    else if (event.key === "Enter") zoomIn();
    else if (event.key === "Escape") select({ time: null });
    else return;
    event.preventDefault();
  };

  const { requests } = data;
  const ofRequest = part.sort === "request" && [0, requests.length[part.row]].map((time) => requests.start[part.row] + time);
  const times = dragged || range ? clock.timesOf(dragged ?? range) : ofRequest;
  const edges = times && times.map((time) => clamp((100 * (time - span[0])) / (span[1] - span[0]), 0, 100));
  const legend = [
    ...STATES.filter(([column]) => column !== "gpu" || data.kernels).map(([, colour, text]) => [colour, text]),
    ...["request", "region", "layer", "operator"].filter((sort) => data[`${sort}s`]).map((sort) => [sort, sort]),
    ...(data.has_critical_time ? [["path", "critical path"]] : []),
  ];
  const drawn = { width, theme };
  const drawRow = (row, index) =>
    row.lanes || row.bars.length
      ? html`<${Lane} key=${row.key} page=${page} row=${row} index=${index} span=${span} toggle=${() => toggle(row)} ...${drawn} />`
      : html`<h3 key=${row.key} class="clipped" style=${{ height: `${row.height}px` }}>${row.title} <small>${row.number}</small></h3>`;
  return html`<section class="card" aria-label="Timeline">
    <div class="toolbar">
      <h2>Timeline</h2>
      <${RangeFields} clock=${clock} range=${range} setRange=${setRange} />
      <${Button} isOff=${!range || String(range) === String(view)} onClick=${zoomIn}>Zoom to range<//>
      <${Button} isOff=${!selection.view} onClick=${() => select({ view: null })}>Zoom out<//>
      <${Legend} entries=${legend} />
    </div>
    <div class="tracks" style=${{ "--gutter": `${GUTTER_PIXELS}px` }} tabindex="0" role="group"
      aria-label="Select a time range" onKeyDown=${onKeyDown} ...${pointer}>
      <span class="chart-title">CPUs</span>
      ${
        width > 0 && [
          html`<${CpuChart} clock=${clock} cpu=${cpu} view=${view} step=${step} gutter=${GUTTER_PIXELS} ...${drawn} />`,
          html`<div class="lanes">
            ${layout.rows.map(drawRow)}
            <${CriticalPath} key="path" page=${page} layout=${layout} span=${span} ...${drawn} />
          </div>`,
        ]
      }
      <div class="plot-area" key="plot" ref=${plotArea}>
        ${edges && html`<div class="selection" style=${{ left: `${edges[0]}%`, right: `${100 - edges[1]}%` }}></div>`}
      </div>
    </div>
    ${layout.hiddenCount > 0 && html`<button class="more" onClick=${showMore}>Show more threads: ${count(layout.hiddenCount)} are hidden</button>`}
    <p class="hint">
      Drag to narrow every view to a range, in steps of ${duration(clock.sliceLength)}, or click a bar. The arrow keys
      move the range: Shift resizes, Enter zooms, and Escape clears.
    </p>
  </section>`;
}
