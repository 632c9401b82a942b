// The first screen: the summed CPU profile beside the latency profile, with a line joining equal rows.

import { useMemo, useState } from "preact/hooks";
import { duration, fileName, percent } from "perflat/format";
import { kindFacts } from "perflat/profile-flame";
import { KINDS, sumByLabel } from "perflat/weights";
import { hideTip, html, Legend, showTip, StackedBar, Tip } from "perflat/widgets";

const ROWS = 6;
const ROW_PIXELS = 30;

/** Time by innermost Python function. A stack without one counts under its leaf. */
function rank(stacks, metric) {
  const functionCount = stacks.functions.name.length;
  const sums = sumByLabel(metric.self, functionCount, (node) => stacks.function[stacks.innermost[node]]);
  const ids = [...sums.totals.keys()].filter((id) => sums.totals[id] > 0);
  ids.sort((a, b) => sums.totals[b] - sums.totals[a]);
  return { ...metric, sums, top: ids.slice(0, ROWS), largestShare: sums.totals[ids[0]] / metric.whole || 0 };
}

function Side({ title, meaning, stacks, side, fullShare }) {
  const row = (id) => {
    const [time, kinds] = [side.sums.totals[id], side.sums.kinds(id)];
    const tip = () => html`<${Tip} title=${stacks.name(id)} subtitle=${stacks.place(id)} facts=${kindFacts(kinds)} />`;
    return html`<li style=${{ height: `${ROW_PIXELS}px` }}
      onMouseMove=${(event) => showTip(event.clientX, event.clientY, tip())} onMouseLeave=${hideTip}>
      <span class="clipped"><code>${stacks.name(id)}</code> <small>${fileName(stacks.place(id))}</small></span>
      <${StackedBar} values=${kinds} full=${fullShare * side.whole} />
      <b>${percent(time, side.whole)}</b>
      <span class="muted">${duration(time)}</span>
    </li>`;
  };
  const kinds = KINDS.map((kind, i) => [kind, side.byKind[i]]).filter(([, time]) => time >= side.whole / 2000 && time);
  return html`<section class="side" aria-label=${title}>
    <div class="side-head">
      <h2>${title} <span class="muted">${meaning}</span></h2>
      <${StackedBar} values=${side.byKind} full=${side.whole} />
      <${Legend} entries=${kinds.map(([kind, time]) => [kind, `${kind} ${percent(time, side.whole)}`])} />
    </div>
    <ol>${side.top.map(row)}</ol>
  </section>`;
}

function Links({ left, right, rows }) {
  const middle = (row) => (row + 0.5) * ROW_PIXELS;
  const link = (id, row) => {
    if (!right.top.includes(id)) return null;
    const [from, to] = [middle(row), middle(right.top.indexOf(id))];
    return html`<path d="M6,${from} C36,${from} 36,${to} 66,${to}" />`;
  };
  return html`<svg class="links" width="72" height=${rows * ROW_PIXELS} aria-hidden="true">${left.top.map(link)}</svg>`;
}

export function Overview({ stacks, weights }) {
  const [cpu, latency] = useMemo(() => [rank(stacks, weights.cpu), rank(stacks, weights.latency)], [weights]);
  // The whole run comes first and has the most rows. Keeping its height keeps the timeline under the pointer.
  const [rows] = useState(Math.max(cpu.top.length, latency.top.length));
  const shared = { stacks, fullShare: Math.max(cpu.largestShare, latency.largestShare) };
  return html`<div class="card overview">
    <${Side} title="CPU time" meaning="summed over threads: what the cores did" side=${cpu} ...${shared} />
    <${Links} left=${cpu} right=${latency} rows=${rows} />
    <${Side} title="Latency" meaning="wall clock: what you waited for" side=${latency} ...${shared} />
  </div>`;
}
