// Python source, with each line's latency and cores. A line's time includes what it calls.

import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { getOrAdd } from "perflat/data";
import { cores, duration, fileName, percent } from "perflat/format";
import { KINDS, sumByLabel } from "perflat/weights";
import { html, Legend, StackedBar } from "perflat/widgets";

function weighLines(stacks, weights) {
  const { frames, functions } = stacks;
  const outermost = (node) => (stacks.repeatsFrame[node] ? -1 : stacks.frame[node]);
  const [latency, cpu] = [weights.latency, weights.cpu].map((metric) =>
    sumByLabel(metric.total, frames.line.length, outermost),
  );
  const placeOf = (node) => functions.place[stacks.function[stacks.innermost[node]]];
  const ownLatency = sumByLabel(weights.latency.self, functions.places.length, placeOf).totals;
  return { latency, cpu, ownLatency };
}

/** A map from line to frame. Of several functions on one line, the slowest stands for it: it calls the rest. */
function framesByLine(stacks, place, latency) {
  const byLine = new Map();
  stacks.frames.line.forEach((line, frame) => {
    if (stacks.functions.place[stacks.frames.function[frame]] !== place) return;
    if (latency.totals[frame] > latency.totals[getOrAdd(byLine, line, () => frame)]) byLine.set(line, frame);
  });
  return byLine;
}

/** `wanted` is { place, id }: the file to show and the function to scroll to. Either may be missing. */
export function Source({ sources, stacks, weights, wanted, setWanted }) {
  const listing = useRef();
  const { latency, cpu, ownLatency } = useMemo(() => weighLines(stacks, weights), [weights]);
  const files = sources.toSorted((a, b) => ownLatency[b.place] - ownLatency[a.place]);
  const file = files.find(({ place }) => place === wanted.place) ?? files[0];
  const byLine = framesByLine(stacks, file.place, latency);
  const whole = weights.latency.whole;

  useLayoutEffect(() => {
    const frames = [...byLine.values()];
    const own = frames.filter((frame) => stacks.frames.function[frame] === wanted.id);
    const [slowest] = (own.length ? own : frames).sort((a, b) => latency.totals[b] - latency.totals[a]);
    const row = listing.current.querySelector(`[data-line="${stacks.frames.line[slowest]}"]`);
    listing.current.scrollTop = row ? row.offsetTop - listing.current.clientHeight / 2 : 0;
  }, [file, wanted]);

  const drawLine = ([line, text], index) => {
    const frame = byLine.get(line);
    const time = latency.totals[frame] ?? 0;
    const followsGap = index > 0 && file.lines[index - 1][0] !== line - 1;
    return html`<tr data-line=${line} class=${followsGap ? "after-gap" : ""}>
      <td>${time > 0 && html`${duration(time)} <small class="share">${percent(time, whole)}</small>`}</td>
      <td>${time > 0 && html`<${StackedBar} values=${latency.kinds(frame)} full=${whole} />`}</td>
      <td>${time > 0 && cores(cpu.useful(frame) / time)}</td>
      <td>${cpu.totals[frame] > 0 && duration(cpu.totals[frame])}</td>
      <td class="muted">${line}</td>
      <td class="text"><code>${text}</code></td>
    </tr>`;
  };
  const pathOf = ({ place }) => stacks.functions.places[place];
  const kinds = KINDS.filter((_, i) => weights.latency.byKind[i] > 0);
  return html`
    <div class="toolbar">
      <select aria-label="Source file" value=${file.place}
        onChange=${(event) => setWanted({ place: Number(event.target.value) })}>
        ${files.map(
          (other) => html`<option key=${other.place} value=${other.place}>
            ${fileName(pathOf(other))}, ${percent(ownLatency[other.place], whole)}
          </option>`,
        )}
      </select>
      <span class="muted clipped">${pathOf(file)}</span>
      <${Legend} entries=${kinds.map((kind) => [kind, kind])} />
    </div>
    ${file.note && html`<ul class="notes warnings"><li>${file.note}</li></ul>`}
    <div class="listing" ref=${listing} tabindex="0" role="group" aria-label="Listing">
      <table aria-label="Source lines">
        <thead><tr>
          <th>Latency</th><th class="text">Kind</th><th>Cores</th><th>CPU</th><th>Line</th><th class="text">Source</th>
        </tr></thead>
        <tbody>${file.lines.map(drawLine)}</tbody>
      </table>
    </div>
    <p class="hint">A line's time includes what it calls. Code far from any sampled line is left out.</p>`;
}
