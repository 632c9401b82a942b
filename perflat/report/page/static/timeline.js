// The timeline, and the selection of a time range on it. Ranges and views are [first slice, end slice).

import { useMemo, useRef, useState } from "preact/hooks";
import { averageCpus, CpuChart } from "perflat/cpu-chart";
import { count, duration } from "perflat/format";
import { Lane, laneTip, STATES } from "perflat/lanes";
import { cpuBySlice } from "perflat/weights";
import { hideTip, html, Legend, showTip, Tip, useWidth } from "perflat/widgets";

const GUTTER_PIXELS = 190;
const FIRST_LANES = 8;
const DRAG_PIXELS = 3;
const KEY_STEPS_PER_VIEW = 20;

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/** Converts between times and slices. The last slice may be short. */
export class Clock {
  constructor(wall, sliceLength) {
    Object.assign(this, { wall, sliceLength, slices: Math.max(1, Math.ceil(wall / sliceLength)) });
    this.whole = [0, this.slices];
  }

  timeOf(slice) {
    return Math.min(this.wall, slice * this.sliceLength);
  }

  /** The nearest range to the time between two instants. It holds at least one slice. */
  rangeBetween(...times) {
    const nearest = (time) => (time >= this.wall ? this.slices : Math.round(time / this.sliceLength));
    const first = clamp(nearest(Math.min(...times)), 0, this.slices - 1);
    return [first, Math.max(first + 1, nearest(Math.max(...times)))];
  }
}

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

function RangeFields({ clock, range, setRange }) {
  const times = (range ?? clock.whole).map((slice) => clock.timeOf(slice));
  const field = (label, edge) => {
    const onChange = ({ target }) => {
      const wanted = times.with(edge, target.valueAsNumber * 1e6);
      if (Number.isNaN(wanted[edge])) target.value = times[edge] / 1e6;
      else setRange(clock.rangeBetween(...wanted));
    };
    // The value is set through the element, so that a render does not wipe what is being typed.
    const show = (input) => input && (input.value = times[edge] / 1e6);
    return html`<label>${label} <input type="number" step="any" ref=${show} onChange=${onChange} /> s</label>`;
  };
  return useMemo(() => [field("From", 0), field("To", 1)], [range]);
}

export function Timeline({ data, clock, range, setRange, theme }) {
  const [view, setView] = useState(clock.whole);
  const [dragged, setDragged] = useState(null);
  const [laneCount, setLaneCount] = useState(FIRST_LANES);
  const plotArea = useRef();
  const pressedAtX = useRef(null);
  const width = useWidth(plotArea);
  const cpu = useMemo(() => cpuBySlice(data.cells, clock.slices), []);
  const span = view.map((slice) => clock.timeOf(slice));
  const step = Math.ceil((view[1] - view[0]) / Math.max(1, width));

  const shareAt = (x) => (x - plotArea.current.getBoundingClientRect().left) / width;
  const timeAt = (x) => span[0] + clamp(shareAt(x), 0, 1) * (span[1] - span[0]);
  const rangeTo = (x) =>
    Math.abs(x - pressedAtX.current) < DRAG_PIXELS ? null : clock.rangeBetween(timeAt(pressedAtX.current), timeAt(x));
  const tipAt = ({ target, clientX, offsetY }) => {
    const pixel = [timeAt(clientX), timeAt(clientX + 1)];
    if (pixel[0] === pixel[1]) return null;
    if (target.dataset.lane) return laneTip(data, Number(target.dataset.lane), pixel, offsetY);
    const slice = Math.floor(pixel[0] / clock.sliceLength);
    const [useful, spinning] = averageCpus(clock, cpu, slice, Math.min(slice + step, clock.slices));
    const facts = [
      ["Useful CPUs", useful.toFixed(2)],
      ["Spinning CPUs", spinning.toFixed(2)],
    ];
    return html`<${Tip} title="At ${duration(pixel[0])}" facts=${facts} />`;
  };
  const pointer = {
    onPointerDown(event) {
      if (event.button !== 0 || shareAt(event.clientX) < -0.01) return;
      pressedAtX.current = event.clientX;
      event.currentTarget.setPointerCapture(event.pointerId);
      hideTip();
    },
    onPointerMove(event) {
      if (pressedAtX.current !== null) return setDragged(rangeTo(event.clientX));
      const tip = tipAt(event);
      if (tip) showTip(event.clientX, event.clientY, tip);
      else hideTip();
    },
    onPointerUp(event) {
      if (pressedAtX.current !== null) setRange(rangeTo(event.clientX));
      pointer.onPointerCancel();
    },
    onPointerCancel() {
      pressedAtX.current = null;
      setDragged(null);
    },
    onPointerLeave: hideTip,
  };
  const onKeyDown = (event) => {
    if (event.key === "ArrowLeft" || event.key === "ArrowRight") setRange(rangeAfterKey(event, range, view, clock));
    else if (event.key === "Enter") setView(range ?? clock.whole);
    else if (event.key === "Escape") setRange(null);
    else return;
    event.preventDefault();
  };

  const edges = (dragged ?? range)?.map((slice) =>
    clamp((100 * (clock.timeOf(slice) - span[0])) / (span[1] - span[0]), 0, 100),
  );
  const legend = [
    ...STATES.map(([, colour, text]) => [colour, text]),
    ...(data.regions ? [["region", "region"]] : []),
    ...(data.operators ? [["operator", "operator"]] : []),
  ];
  const drawn = { width, theme };
  return html`<section class="card" aria-label="Timeline">
    <div class="toolbar">
      <h2>Timeline</h2>
      <${RangeFields} clock=${clock} range=${range} setRange=${setRange} />
      <button disabled=${!range || range === view} onClick=${() => setView(range)}>Zoom to range</button>
      <button disabled=${view === clock.whole} onClick=${() => setView(clock.whole)}>Zoom out</button>
      <${Legend} entries=${legend} />
    </div>
    <div class="tracks" style=${{ "--gutter": `${GUTTER_PIXELS}px` }} tabindex="0" role="group"
      aria-label="Select a time range" onKeyDown=${onKeyDown} ...${pointer}>
      <span class="chart-title">CPUs</span>
      ${
        width > 0 && [
          html`<${CpuChart} clock=${clock} cpu=${cpu} view=${view} step=${step} gutter=${GUTTER_PIXELS} ...${drawn} />`,
          data.lanes
            .slice(0, laneCount)
            .map((_, lane) => html`<${Lane} data=${data} lane=${lane} span=${span} ...${drawn} />`),
        ]
      }
      <div class="plot-area" ref=${plotArea}>
        ${edges && html`<div class="selection" style=${{ left: `${edges[0]}%`, right: `${100 - edges[1]}%` }}></div>`}
      </div>
    </div>
    ${
      data.lanes.length > laneCount &&
      html`<button class="more" onClick=${() => setLaneCount(laneCount * 4)}>
      Show more of the ${count(data.lanes.length)} threads
    </button>`
    }
    <p class="hint">
      Drag to narrow every view to a range, in steps of ${duration(clock.sliceLength)}. Or use the arrow keys: Shift
      resizes, Enter zooms, and Escape clears.
    </p>
  </section>`;
}
