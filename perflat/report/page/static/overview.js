// The first screen: the user's own lines, with the libraries that they call, in each measure.

import { useMemo, useState } from "preact/hooks";
import { duration, percent } from "perflat/format";
import { nodesByLabel, OwnLine, weighOwnLines } from "perflat/lines";
import { kindFacts } from "perflat/profile-flame";
import { KINDS, MEASURES } from "perflat/weights";
import { focusSoon, hideTip, html, Legend, showTip, StackedBar, Tip } from "perflat/widgets";

const ROWS = 8;
const ROW_PIXELS = 28;

/** The top lines by the chosen measure. Each other measure's top line is among them, since the contrast is the point. */
function topLines(page) {
  const { sums, frames } = weighOwnLines(page);
  const { stacks, measure, measures } = page;
  const by = (name) => (a, b) => sums[name].totals[b] - sums[name].totals[a];
  const leaders = measures.map((name) => frames.reduce((a, b) => (by(name)(a, b) > 0 ? b : a), frames[0]));
  const top = [...new Set([...leaders, ...frames.sort(by(measure))])].slice(0, Math.min(ROWS, frames.length));
  const nodes = nodesByLabel(stacks, top, (node) => stacks.frame[stacks.blamed[node]]);
  return { sums, top: top.sort(by(measure)), nodes };
}

function Head({ page, measure }) {
  const { byKind, whole } = page.weights[measure];
  const tip = ({ clientX, clientY }) =>
    showTip(clientX, clientY, html`<${Tip} title=${MEASURES[measure].title} facts=${kindFacts(byKind)} />`);
  return html`<th scope="col" class="text" aria-sort=${measure === page.measure ? "descending" : undefined}>
    <button onClick=${() => page.select({ measure })}>${MEASURES[measure].title}</button>
    <small class="clipped">${MEASURES[measure].meaning}</small>
    <div onMouseMove=${tip} onMouseLeave=${hideTip}><${StackedBar} values=${byKind} full=${whole} /></div>
  </th>`;
}

/** Draws the lines of `topLines` for whatever is selected. */
function Lines({ page, label, keepsHeight }) {
  const { weights, measures, measure } = page;
  const { sums, top, nodes } = useMemo(() => topLines(page), [weights, measure]);
  // Keeping the greatest height so far keeps the timeline under the pointer.
  const [tallest] = useState({ rows: 0 });
  tallest.rows = keepsHeight ? Math.max(tallest.rows, top.length) : 0;
  const share = (name, frame) => sums[name].totals[frame] / weights[name].whole || 0;
  const fullShare = Math.max(...measures.flatMap((name) => top.map((frame) => share(name, frame))));
  const cell = (frame, name) => {
    const [time, kinds, { whole }] = [sums[name].totals[frame], sums[name].kinds(frame), weights[name]];
    const tip = ({ clientX, clientY }) =>
      time && showTip(clientX, clientY, html`<${Tip} title=${MEASURES[name].title} facts=${kindFacts(kinds)} />`);
    return html`<td onMouseMove=${tip} onMouseLeave=${hideTip}><div class="measured">
      <${StackedBar} values=${kinds} full=${fullShare * whole} />
      <b>${percent(time, whole)}</b> <span class="muted">${duration(time)}</span>
    </div></td>`;
  };
  const row = (frame) => html`<tr key=${frame} style=${{ height: `${ROW_PIXELS}px` }}>
    <td class="text clipped"><${OwnLine} page=${page} frame=${frame} nodes=${nodes.get(frame)} sums=${sums} /></td>
    ${measures.map((name) => cell(frame, name))}
  </tr>`;
  const kinds = KINDS.filter((_, i) => measures.some((name) => weights[name].byKind[i] > weights[name].whole / 2000));
  const spareRows = Math.max(0, tallest.rows - top.length);
  return html`<table class="lines" aria-label=${label} style=${{ marginBottom: `${spareRows * ROW_PIXELS}px` }}>
    <thead><tr>
      <th scope="col" class="text"><h2>${label}</h2><${Legend} entries=${kinds.map((kind) => [kind, kind])} /></th>
      ${measures.map((name) => html`<${Head} page=${page} measure=${name} />`)}
    </tr></thead>
    <tbody>${top.map(row)}</tbody>
  </table>`;
}

export function Overview({ page }) {
  const label = page.data.functions.is_own.includes(1) ? "Your own lines" : "Top lines";
  return html`<div class="card"><${Lines} page=${page} label=${label} keepsHeight /></div>`;
}

/** For a link in a tab's table. What it selects is then told above that table. */
export function narrowAndShow(page, sort, name) {
  page.narrowTo(sort, name);
  focusSoon("[role=tabpanel]:not([hidden]) .chosen", "nearest");
}

/** The lines behind the selected part, if it is of this sort. */
export function Chosen({ page, sort, label, before, after }) {
  if (page.part.sort !== sort) return null;
  return html`<section class="chosen" tabindex="-1" aria-label="Selected ${sort}">
    ${before}<${Lines} page=${page} label=${label} />${after}
  </section>`;
}
