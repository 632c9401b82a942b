// The page of `perflat view`.

import { useMemo, useState } from "preact/hooks";
import { cores, duration } from "perflat/format";
import { Overview } from "perflat/overview";
import { ProfileFlame } from "perflat/profile-flame";
import { Source } from "perflat/source";
import { Stacks } from "perflat/stacks";
import { Calls, Functions, Requests } from "perflat/tables";
import { Clock, Timeline } from "perflat/timeline";
import { SPIN, weigh } from "perflat/weights";
import { Figures, html, Masthead, Notes, Omissions, Tabs, useTheme } from "perflat/widgets";

export function ProfilePage({ data }) {
  const [theme, setTheme] = useTheme();
  const [selected, setSelected] = useState(null);
  const [tab, setTab] = useState("Flame graph");
  const [wantedSource, setWantedSource] = useState({});
  const stacks = useMemo(() => new Stacks(data), []);
  const clock = useMemo(() => new Clock(data.wall_us, data.slice_us), []);
  const range = selected ?? clock.whole;
  const weights = useMemo(() => weigh(stacks, data.cells, range), [range]);

  const [start, end] = range.map((slice) => clock.timeOf(slice));
  const spin = weights.cpu.byKind[SPIN];
  const figures = [
    ["Wall clock", duration(end - start)],
    ["CPU time", duration(weights.cpu.whole)],
    ["Of that, spin", duration(spin)],
    ["Useful cores", cores((weights.cpu.whole - spin) / (end - start))],
  ];
  const sourceFiles = new Set(data.sources.map(({ place }) => stacks.functions.places[place]));
  const showSource = (id) => {
    setWantedSource({ place: stacks.functions.place[id], id });
    setTab("Source");
  };
  const weighed = { stacks, weights };
  const ranged = { clock, setRange: setSelected };
  const tabs = [
    ["Flame graph", html`<${ProfileFlame} ...${weighed} />`],
    ["Functions", html`<${Functions} ...${weighed} sourceFiles=${sourceFiles} showSource=${showSource} />`],
    data.sources.length > 0 && [
      "Source",
      html`<${Source} sources=${data.sources} ...${weighed} wanted=${wantedSource} setWanted=${setWantedSource} />`,
    ],
    data.regions && [
      "Regions",
      html`<${Calls} label="Regions" nameTitle="Region" table=${data.regions} range=${range} />`,
    ],
    data.operators && [
      "Operators",
      html`<${Calls} label="Operators" nameTitle="Operator" table=${data.operators} range=${range} />`,
    ],
    data.requests && ["Requests", html`<${Requests} requests=${data.requests} range=${range} ...${ranged} />`],
  ];
  return html`
    <${Masthead} title=${data.title} subtitle=${data.subtitle} theme=${theme} setTheme=${setTheme} />
    <main>
      <div class="summary">
        <${Figures} figures=${figures} />
        <${Notes} label="Findings" type="findings" notes=${data.findings} />
      </div>
      <${Notes} label="Warnings" type="warnings" notes=${data.warnings} />
      <${Overview} ...${weighed} />
      <${Timeline} data=${data} range=${selected} theme=${theme} ...${ranged} />
      <${Omissions} notes=${data.omissions} />
      <${Tabs} tabs=${tabs.filter(Boolean)} current=${tab} onChange=${setTab} />
      ${
        selected &&
        html`<div class="range-banner" role="status">
        Showing ${duration(start)} to ${duration(end)}.${data.findings.length > 0 && " Findings cover the whole run."}
        <button onClick=${() => setSelected(null)}>Clear range</button>
      </div>`
      }
    </main>`;
}
