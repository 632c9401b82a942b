// Links to source lines, and time by line. A place is { file, line }, with the short name that the text gives a file.

import { getOrAdd } from "perflat/data";
import { percent } from "perflat/format";
import { KINDS, labelsWithTime, RUNNABLE, sumMeasures, timeOfNode, WAIT } from "perflat/weights";
import { html, Link, withCode } from "perflat/widgets";

const LEAST_WAIT_SHARE = 0.1;

/** The lines whose source the page holds. */
export class Excerpts {
  #leads = new Map();

  constructor({ sources, functions }) {
    const entry = ({ place, lines }) => [functions.short_places[place], new Set(lines.map(([line]) => line))];
    this.linesByFile = new Map(sources.map(entry));
  }

  has({ file, line }) {
    return this.linesByFile.get(file)?.has(line);
  }

  /** For each node, the innermost node of its stack that has source, or -1. */
  leads(stacks) {
    return getOrAdd(this.#leads, stacks, () => {
      const hasSource = Uint8Array.from(stacks.frames.line, (_, frame) => this.has(stacks.placeOfFrame(frame)));
      return stacks.innermostWhere((node) => hasSource[stacks.frame[node]]);
    });
  }

  /** The place that most of the time of these [node, time] pairs leads to, if any does. */
  heaviest(stacks, timesOfNodes) {
    const [leads, times] = [this.leads(stacks), new Map()];
    let best;
    for (const [node, time] of timesOfNodes) {
      if (leads[node] < 0) continue;
      const frame = stacks.frame[leads[node]];
      times.set(frame, (times.get(frame) ?? 0) + time);
      if (best === undefined || times.get(frame) > times.get(best)) best = frame;
    }
    return best === undefined ? null : stacks.placeOfFrame(best);
  }
}

/** A map from each wanted label to the nodes that have it. */
export function nodesByLabel(stacks, wanted, labelOf) {
  const nodes = new Map(wanted.map((label) => [label, []]));
  for (let node = 0; node < stacks.size; node++) nodes.get(labelOf(node))?.push(node);
  return nodes;
}

/** Code without source, such as a native function, leads to the line that calls it most. */
export function SourceLink({ page, nodes, matrix, children }) {
  const place = page.excerpts.heaviest(page.stacks, nodes.map((node) => [node, timeOfNode(matrix, node)]));
  if (!place) return children;
  return html`<${Link} title="${place.file}:${place.line}" onClick=${() => page.showLine(place)}>${children}<//>`;
}

/** Findings and warnings name a line as `file:line`. */
export function withLinks(page, sentence) {
  const files = [...page.excerpts.linesByFile.keys()].filter((file) => sentence.includes(`${file}:`));
  if (!files.length) return withCode(sentence);
  const anyFile = files.map((file) => file.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|");
  return sentence.split(new RegExp(`(?<=^|[ (])((?:${anyFile}):\\d+)`)).map((text, index) => {
    const colon = text.lastIndexOf(":");
    const place = { file: text.slice(0, colon), line: Number(text.slice(colon + 1)) };
    if (index % 2 === 0 || !page.excerpts.has(place)) return withCode(text);
    return html`<${Link} onClick=${() => page.showLine(place)}>${text}<//>`;
  });
}

/** Time by frame: the innermost line of the user's own code, or else of any Python, or else the leaf. */
export function weighOwnLines({ stacks, weights }) {
  const sums = sumMeasures(weights, "self", stacks.frames.line.length, (node) => stacks.frame[stacks.blamed[node]]);
  return { sums, frames: labelsWithTime(sums) };
}

/** Why a line waited, if it notably did, or else the function in which it ran most. */
function beneath(stacks, nodes, matrix) {
  const [waits, leaves] = [new Map(), new Map()];
  let whole = 0;
  for (const node of nodes) {
    const [id, time] = [stacks.function[node], timeOfNode(matrix, node)];
    whole += time;
    if (stacks.blamed[node] === node) continue;
    waits.set(id, (waits.get(id) ?? 0) + matrix[node * KINDS.length + WAIT]);
    leaves.set(id, (leaves.get(id) ?? 0) + time - matrix[node * KINDS.length + RUNNABLE]);
  }
  const largest = (times) => [...times].sort((a, b) => b[1] - a[1])[0];
  const [id, time] = [waits, leaves].map(largest).find((found) => found?.[1] > LEAST_WAIT_SHARE * whole) ?? [];
  return id === undefined ? "" : stacks.name(id) + (time < 0.995 * whole ? ` ${percent(time, whole)}` : "");
}

export function OwnLine({ page, frame, nodes, sums }) {
  const { stacks, weights } = page;
  const { file, line } = stacks.placeOfFrame(frame);
  const { self } = weights[[page.measure, ...page.measures].find((measure) => sums[measure].totals[frame] > 0)];
  const detail = beneath(stacks, nodes, self);
  return html`<${SourceLink} page=${page} nodes=${nodes} matrix=${self}>
      <code>${stacks.name(stacks.frames.function[frame])}</code> <small>${line ? `${file}:${line}` : file}</small>
    <//> ${detail && html`<small class="beneath" title=${detail}>${detail}</small>`}`;
}
