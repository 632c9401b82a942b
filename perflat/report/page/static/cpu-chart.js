// Useful and spinning CPUs over time, stacked.

import { useLayoutEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import { cssColour, html } from "perflat/widgets";

const HEIGHT_PIXELS = 116;
const HALF_LABEL_PIXELS = 20;
const AXIS_FONT = "11px system-ui, sans-serif";
const TICK_STEPS = [0.5, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512];

/** The average number of CPUs that did useful work, and that spun, in the slices [first, end). */
export function averageCpus(clock, cpu, first, end) {
  const elapsed = clock.timeOf(end) - clock.timeOf(first);
  return [cpu.useful, cpu.spinning].map((times) => times.subarray(first, end).reduce((a, b) => a + b, 0) / elapsed);
}

function series(clock, cpu, [first, end], step) {
  const [seconds, useful, all] = [[], [], []];
  for (let slice = first; slice < end; slice += step) {
    const [working, spinning] = averageCpus(clock, cpu, slice, Math.min(slice + step, end));
    seconds.push(clock.timeOf(slice) / 1e6);
    useful.push(working);
    all.push(working + spinning);
  }
  return [
    [...seconds, clock.timeOf(end) / 1e6],
    [...all, all.at(-1)],
    [...useful, useful.at(-1)],
  ];
}

/** `step` is the number of slices to a point, and `gutter` the pixels left of the plot. */
export function CpuChart({ clock, cpu, view, step, width, gutter, theme }) {
  const target = useRef();
  useLayoutEffect(() => {
    const line = { stroke: cssColour("line"), width: 1 };
    const axis = { stroke: cssColour("muted"), font: AXIS_FONT, grid: line, ticks: { ...line, size: 4 } };
    const area = (kind) => ({
      fill: cssColour(kind),
      paths: uPlot.paths.stepped({ align: 1 }),
      points: { show: false },
      width: 0,
    });
    const label = (plot, tick) => {
      const fits = plot.valToPos(tick, "x") < width - HALF_LABEL_PIXELS;
      const [scale, unit] = clock.wall < 1e6 ? [1e3, "ms"] : [1, "s"];
      return fits ? `${+(tick * scale).toFixed(6)} ${unit}` : "";
    };
    const options = {
      width: gutter + width,
      height: HEIGHT_PIXELS,
      padding: [8, 0, 0, 0],
      cursor: { show: false },
      legend: { show: false },
      scales: { x: { time: false }, y: { range: (_, low, high) => [0, Math.max(1, Math.ceil(high - 0.05))] } },
      axes: [
        { ...axis, size: 24, space: 80, values: (plot, ticks) => ticks.map((tick) => label(plot, tick)) },
        { ...axis, size: gutter, space: 22, incrs: TICK_STEPS },
      ],
      series: [{}, area("spin"), area("useful")],
    };
    const plot = new uPlot(options, series(clock, cpu, view, step), target.current);
    return () => plot.destroy();
  }, [cpu, view, step, width, theme]);
  return html`<div ref=${target} role="img" aria-label="Useful and spinning CPUs over time"></div>`;
}
