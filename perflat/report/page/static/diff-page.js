// The page of `perflat diff --html`: a differential flame graph, and the table of changes.

import { useMemo, useState } from "preact/hooks";
import { Flame } from "perflat/flame";
import { change, duration, percent } from "perflat/format";
import { METRICS } from "perflat/profile-flame";
import { Stacks } from "perflat/stacks";
import { Table } from "perflat/table";
import { nameColumn, timeColumn } from "perflat/tables";
import { Choice, Figures, html, Legend, Masthead, Notes, Omissions, Swatch, useTheme } from "perflat/widgets";

const [BEFORE, AFTER] = [0, 1];
// A function that changed by this share of its time gets the full colour.
const FULL_COLOUR_SHARE = 0.4;

const relativeChange = (before, after) =>
  before > 0 ? (after < before ? "−" : "+") + percent(Math.abs(after - before), before) : "new";

function metricWeights(stacks, before, after) {
  const self = Float64Array.from({ length: 2 * stacks.size }, (_, i) => (i % 2 ? after : before)[i >> 1] / 1e3);
  return { self, total: stacks.inclusive(self, 2) };
}

function paint({ sums: [before, after] }) {
  const strength = Math.min(1, Math.abs(after - before) / Math.max(before, after) / FULL_COLOUR_SHARE);
  const fill = after > before ? "slower" : after < before ? "faster" : "same";
  return { fill, style: { background: `color-mix(in oklab, var(--${fill}) ${100 * strength}%, var(--same))` } };
}

function DiffFlame({ data }) {
  const [metric, setMetric] = useState("latency");
  // The slower side is the one that shows where the difference is.
  const [side, setSide] = useState(data.total.after < data.total.before ? BEFORE : AFTER);
  const stacks = useMemo(() => new Stacks(data), []);
  const weights = useMemo(() => metricWeights(stacks, data.before_ns[metric], data.after_ns[metric]), [metric]);
  const look = useMemo(
    () => ({
      channels: 2,
      widthOf: (sums) => sums[side],
      paint,
      facts: ([before, after]) => [
        ["Before", duration(before)],
        ["After", duration(after)],
        ["Change", `${change(after - before)}, ${relativeChange(before, after)}`],
      ],
    }),
    [side],
  );
  const sides = [
    [BEFORE, "Widths before"],
    [AFTER, "Widths after"],
  ];
  const controls = html`
    <${Choice} label="Metric" options=${METRICS} value=${metric} onChange=${setMetric} />
    <${Choice} label="Width" options=${sides} value=${side} onChange=${setSide} />`;
  const legend = [
    ["faster", "takes less time"],
    ["same", "unchanged"],
    ["slower", "takes more"],
  ];
  return html`<section class="card" aria-label="Differential flame graph">
    <${Flame} stacks=${stacks} weights=${weights} look=${look} controls=${controls}
      legend=${html`<${Legend} entries=${legend} />`} />
    <p class="hint">
      Code that only one side ran shows with that side's widths. Colour includes noise: the table says what stands out.
    </p>
  </section>`;
}

function Changes({ keys, rows }) {
  const verdict = (row) => (!row.significant ? "within noise" : row.after > row.before ? "slower" : "faster");
  const columns = [
    ...keys.map((key, i) => nameColumn(key[0].toUpperCase() + key.slice(1), (row) => row.labels[i])),
    timeColumn("Before", (row) => row.before),
    timeColumn("After", (row) => row.after),
    {
      title: "Change",
      value: (row) => Math.abs(row.after - row.before),
      show: (_, { before, after }) =>
        html`${change(after - before)} <small class="share">${relativeChange(before, after)}</small>`,
    },
    { title: "Uncertainty", value: (row) => row.uncertainty, show: (us) => (us === null ? "–" : `± ${duration(us)}`) },
    {
      title: "Verdict",
      text: true,
      value: verdict,
      show: (text, row) =>
        row.significant ? html`<${Swatch} colour=${text}><b>${text}</b><//>` : html`<span class="muted">${text}</span>`,
    },
    { title: "CPU change", value: (row) => Math.abs(row.cpu_change), show: (_, row) => change(row.cpu_change) },
  ];
  return html`<section class="card">
    <${Table} label="Changes" rows=${rows} columns=${columns} sortBy="Change" pageRows=${10}
      note="Latency, unless a column says CPU. Changes sort by their size." />
  </section>`;
}

export function DiffPage({ data }) {
  const [theme, setTheme] = useTheme();
  const { before, after, significant, cpu_change } = data.total;
  const figures = [
    ["Latency before", duration(before)],
    ["Latency after", duration(after)],
    [significant ? "Change" : "Change, within noise", `${change(after - before)} (${relativeChange(before, after)})`],
    ["CPU change", change(cpu_change)],
  ];
  return html`
    <${Masthead} title=${data.title} subtitle=${data.subtitle} theme=${theme} setTheme=${setTheme} />
    <main>
      <${Figures} figures=${figures} />
      <${Notes} label="Warnings" type="warnings" notes=${data.warnings} />
      <${Changes} keys=${data.keys} rows=${data.rows} />
      <${DiffFlame} data=${data} />
      <${Omissions} notes=${data.omissions} />
    </main>`;
}
