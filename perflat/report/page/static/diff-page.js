// The page of `perflat diff --html`: the table of changes, and a differential flame graph.

import { useMemo } from "preact/hooks";
import { Flame } from "perflat/flame";
import { change, duration, percent } from "perflat/format";
import { oneOf, useSelection } from "perflat/selection";
import { Stacks } from "perflat/stacks";
import { measureOptions } from "perflat/summary";
import { nameColumn, Table, timeColumn } from "perflat/table";
import { MEASURES } from "perflat/weights";
import { Choice, Figures, html, Legend, Masthead, Notes, Omissions, Swatch, useTheme } from "perflat/widgets";

const SIDES = ["before", "after"];
// A function that changed by this share of its time gets the full colour.
const FULL_COLOUR_SHARE = 0.4;

function relativeChange(before, after) {
  if (before < 0.5) return after < 0.5 ? "" : "new";
  return (after < before ? "−" : "+") + percent(Math.abs(after - before), before);
}

function metricWeights(stacks, before, after) {
  const self = Float64Array.from({ length: 2 * stacks.size }, (_, i) => (i % 2 ? after : before)[i >> 1] / 1e3);
  return { self, total: stacks.inclusive(self, 2) };
}

function paint([before, after]) {
  const strength = Math.min(1, Math.abs(after - before) / Math.max(before, after) / FULL_COLOUR_SHARE) || 0;
  const fill = after > before ? "slower" : after < before ? "faster" : "same";
  return { fill, style: { background: `color-mix(in oklab, var(--${fill}) ${100 * strength}%, var(--same))` } };
}

const describe = ([before, after]) =>
  `${duration(before)} → ${duration(after)}: ${change(after - before)} ${relativeChange(before, after)}`;

function DiffFlame({ page }) {
  const { data, measure, selection, select } = page;
  // The slower side is the one that shows where the difference is.
  const { before, after } = data.total[measure];
  const side = oneOf(selection.widths, after < before ? SIDES : SIDES.toReversed());
  const colours = oneOf(selection.colours, ["total", "self"]);
  const stacks = useMemo(() => new Stacks(data), []);
  const weights = useMemo(() => metricWeights(stacks, data.before_ns[measure], data.after_ns[measure]), [measure]);
  const look = useMemo(
    () => ({
      channels: 2,
      widthOf: (sums) => sums[SIDES.indexOf(side)],
      paint: (box, tree) => paint(colours === "self" ? tree.selfOf(box) : box.sums),
      facts: (box, tree) => [
        ["Total, with its calls", describe(box.sums)],
        ["Self", describe(tree.selfOf(box))],
      ],
    }),
    [side, colours],
  );
  const controls = html`
    <${Choice} label="Width" options=${SIDES.map((name) => [name, `Widths ${name}`])} value=${side}
      onChange=${(widths) => select({ widths })} />
    <${Choice} label="Colour" options=${["total", "self"].map((name) => [name, `Colour by ${name}`])} value=${colours}
      onChange=${(name) => select({ colours: name })} />`;
  const legend = [
    ["faster", `less ${colours} time`],
    ["same", "unchanged"],
    ["slower", `more ${colours} time`],
  ];
  return html`<section class="card" aria-label="Differential flame graph">
    <${Flame} page=${page} stacks=${stacks} weights=${weights} look=${look} controls=${controls}
      legend=${html`<${Legend} entries=${legend} />`} />
    <p class="hint">
      Code that only one side ran shows with that side's widths. Colour includes noise: the table says what stands out.
    </p>
  </section>`;
}

function Changes({ page }) {
  const { data, measure } = page;
  const time = data.rows_include_calls ? "Total" : "Self";
  const others = data.measures.filter((name) => name !== measure);
  const sizeOf = ({ before, after }) => Math.abs(after - before);
  // As in the text, a row stands out if any of its measures does.
  const verdict = (row) => {
    const name = [measure, ...others].find((candidate) => row[candidate].significant);
    if (!name) return { text: "within noise" };
    const grew = row[name].after > row[name].before;
    const colour = grew ? "slower" : "faster";
    if (name !== measure) return { colour, text: `${grew ? "more" : "less"} ${name === "cpu" ? "CPU" : name} time` };
    return { colour, text: `${colour} ${data.rows_include_calls ? "with its calls" : "in itself"}` };
  };
  const showVerdict = (text, row, { colour } = verdict(row)) =>
    colour ? html`<${Swatch} colour=${colour}><b>${text}</b><//>` : html`<span class="muted">${text}</span>`;
  // Rows that stand out come first, however many others wobbled by more.
  const rank = (row) => sizeOf(row[measure]) + (verdict(row).colour ? 1e15 + sizeOf(row.cpu) / 1e3 : 0);
  const changeColumn = (title, name) => ({
    title,
    value: (row) => sizeOf(row[name]),
    show: (_, { [name]: { before, after, significant } }) =>
      html`${change(after - before)}${significant && "*"} <small class="share">${relativeChange(before, after)}</small>`,
  });
  const columns = [
    ...data.keys.map((key, i) => nameColumn(key[0].toUpperCase() + key.slice(1), (row) => row.labels[i])),
    ...SIDES.map((side) => timeColumn(`${time} ${side}`, (row) => row[measure][side])),
    changeColumn("Change", measure),
    { title: "Uncertainty", value: (row) => row[measure].uncertainty, show: (us) => (us === null ? "–" : `± ${duration(us)}`) },
    ...others.map((name) => changeColumn(`${MEASURES[name].title} change`, name)),
    { title: "Verdict", text: true, value: (row) => verdict(row).text, show: showVerdict, rank },
  ];
  const rows = useMemo(() => [...data.rows], [measure]);
  const meaning = data.rows_include_calls ? "includes what it calls" : "leaves out what it calls, which a box of the graph includes";
  return html`<section class="card">
    <${Table} page=${page} label="Changes" rows=${rows} columns=${columns} sortBy="Verdict" pageRows=${10}
      note="A row's time ${meaning}. * marks a change larger than its uncertainty." />
  </section>`;
}

export function DiffPage({ data }) {
  const [theme, setTheme] = useTheme();
  const [selection, select] = useSelection();
  const page = { data, selection, select, measure: oneOf(selection.measure, data.measures) };
  const { latency, cpu } = data.total;
  const changed = (title, { before, after, significant }) => [
    significant ? title : `${title}, within noise`,
    `${change(after - before)} ${relativeChange(before, after).replace(/.+/, "($&)")}`,
  ];
  const figures = [
    ["Latency before", duration(latency.before)],
    ["Latency after", duration(latency.after)],
    changed("Change", latency),
    changed("CPU change", cpu),
  ];
  return html`
    <${Masthead} title=${data.title} subtitle=${data.subtitle} theme=${theme} setTheme=${setTheme} />
    <main>
      <div class="selection-bar">
        <span class="muted">Compared by</span>
        <${Choice} label="Measure" options=${measureOptions(data.measures)} value=${page.measure}
          onChange=${(measure) => select({ measure })} />
      </div>
      <${Figures} figures=${figures} />
      <${Notes} label="Warnings" type="warnings" notes=${data.warnings} />
      <${Changes} page=${page} />
      <${DiffFlame} page=${page} />
      <${Omissions} notes=${data.omissions} />
    </main>`;
}
