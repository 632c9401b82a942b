// Python source, with each line's time in each measure. A line's time includes what it calls.

import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { getOrAdd } from "perflat/data";
import { cores, duration, percent } from "perflat/format";
import { wholeRun } from "perflat/parts";
import { KINDS, MEASURES, sumByLabel, sumMeasures, weigh } from "perflat/weights";
import { html, Legend, StackedBar } from "perflat/widgets";

/** Numbers the lines. Several functions may share one, as a comprehension and its caller do. */
function numberLines(stacks) {
  const { frames, functions } = stacks;
  const ids = new Map();
  const ofFrame = frames.line.map((line, frame) =>
    getOrAdd(ids, `${functions.place[frames.function[frame]]}:${line}`, () => ids.size),
  );
  const ofNode = stacks.frame.map((frame) => ofFrame[frame]);
  return { ids, ofNode, repeats: stacks.findRepeats(ofNode, ids.size) };
}

function timeByFile(stacks, metric) {
  const placeOf = (node) => stacks.functions.place[stacks.function[stacks.blamed[node]]];
  return sumByLabel(metric.self, stacks.functions.places.length, placeOf).totals;
}

/** Their order is the whole run's, so that no selection changes which file shows. */
function orderFiles({ data, stacks, clock }) {
  const times = timeByFile(stacks, weigh(data, stacks, clock, wholeRun(data))[data.first_measure]);
  return data.sources.toSorted((a, b) => times[b.place] - times[a.place]);
}

export function Source({ page }) {
  const { stacks, weights, measure, measures, selection } = page;
  const listing = useRef();
  const [lines, files] = useMemo(() => [numberLines(stacks), orderFiles(page)], []);
  const sums = useMemo(
    () => sumMeasures(weights, "total", lines.ids.size, (node) => (lines.repeats[node] ? -1 : lines.ofNode[node])),
    [weights],
  );
  const nameOf = ({ place }) => stacks.functions.short_places[place];
  const file = files.find((other) => nameOf(other) === selection.file) ?? files[0];
  const idOf = (line) => lines.ids.get(`${file.place}:${line}`);
  const timeOf = (name, line) => sums[name].totals[idOf(line)] ?? 0;

  useLayoutEffect(() => {
    const own = sumByLabel(weights[measure].self, lines.ids.size, (node) => lines.ofNode[stacks.blamed[node]]).totals;
    const weight = ([line]) => (own[idOf(line)] ?? 0) + timeOf(measure, line) / 1e3;
    const [heaviest] = file.lines.reduce((a, b) => (weight(b) > weight(a) ? b : a));
    const row = listing.current.querySelector(".marked") ?? listing.current.querySelector(`[data-line="${heaviest}"]`);
    listing.current.scrollTop = row.offsetTop - listing.current.clientHeight / 2;
  }, [file, selection.line]);

  const drawLine = ([line, text], index) => {
    const [latency, isMarked] = [timeOf("latency", line), String(line) === selection.line];
    const followsGap = index > 0 && file.lines[index - 1][0] !== line - 1;
    const cell = (name, time = timeOf(name, line)) =>
      html`<td>${time > 0 && html`${duration(time)} <small class="share">${percent(time, weights[name].whole)}</small>`}</td>`;
    const kinds = timeOf(measure, line) > 0 && sums[measure].kinds(idOf(line));
    return html`<tr key=${line} data-line=${line} class="${followsGap ? "after-gap" : ""} ${isMarked ? "marked" : ""}"
      tabindex=${isMarked ? -1 : undefined} aria-current=${isMarked || undefined}>
      ${measures.map((name) => cell(name))}
      <td>${latency > 0 && cores(sums.cpu.useful(idOf(line)) / latency)}</td>
      <td>${kinds && html`<${StackedBar} values=${kinds} full=${weights[measure].whole} />`}</td>
      <td class="muted">${line}</td>
      <td class="text"><code>${text}</code></td>
    </tr>`;
  };
  const fileTimes = useMemo(() => timeByFile(stacks, weights[measure]), [weights, measure]);
  const option = (other) => html`<option key=${other.place} value=${nameOf(other)}>
    ${nameOf(other)}${fileTimes[other.place] > 0 && `, ${percent(fileTimes[other.place], weights[measure].whole)}`}
  </option>`;
  const kinds = KINDS.filter((_, i) => weights[measure].byKind[i] > 0);
  return html`
    <div class="toolbar">
      <select aria-label="Source file" value=${nameOf(file)}
        onChange=${(event) => page.select({ file: event.target.value, line: null })}>${files.map(option)}</select>
      <span class="muted clipped">${stacks.functions.places[file.place]}</span>
      <${Legend} entries=${kinds.map((kind) => [kind, kind])} />
    </div>
    ${file.note && html`<ul class="notes warnings"><li>${file.note}</li></ul>`}
    <div class="listing" ref=${listing} tabindex="0" role="group" aria-label="Listing">
      <table aria-label="Source lines">
        <thead><tr>
          ${measures.map((name) => html`<th>${MEASURES[name].title}</th>`)}
          <th>Cores</th><th class="text">${MEASURES[measure].title} by kind</th><th>Line</th><th class="text">Source</th>
        </tr></thead>
        <tbody>${file.lines.map(drawLine)}</tbody>
      </table>
    </div>
    <p class="hint">A line's time includes what it calls. Code far from any sampled line is left out.</p>`;
}
