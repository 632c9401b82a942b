// The page of `perflat view`. It turns the selection into `page`, which is all that a view gets.

import { useLayoutEffect, useMemo } from "preact/hooks";
import { Operators, Regions } from "perflat/calls";
import { Clock } from "perflat/clock";
import { Functions, Layers } from "perflat/functions";
import { Excerpts } from "perflat/lines";
import { Overview } from "perflat/overview";
import { findPart, NO_PART, SORTS, wholeRun } from "perflat/parts";
import { ProfileFlame } from "perflat/profile-flame";
import { Requests } from "perflat/requests";
import { oneOf, useSelection } from "perflat/selection";
import { Source } from "perflat/source";
import { Stacks } from "perflat/stacks";
import { SelectionBar, Summary } from "perflat/summary";
import { Timeline } from "perflat/timeline";
import { MEASURES, weigh } from "perflat/weights";
import { focusSoon, html, Masthead, Omissions, Tabs, useTheme } from "perflat/widgets";

/** The view that shows a request with some room around it. */
function viewOf({ requests }, clock, row) {
  const [start, length] = [requests.start[row], Math.max(requests.length[row], 4 * clock.sliceLength)];
  return clock.write(clock.rangeBetween(start - length / 4, start + 1.25 * length));
}

function usePage(data) {
  const [selection, select] = useSelection();
  const stacks = useMemo(() => new Stacks(data), []);
  const excerpts = useMemo(() => new Excerpts(data), []);
  const clock = useMemo(() => new Clock(data.wall_us, data.slice_us), []);
  const sort = Object.keys(SORTS).find((name) => selection[name]);
  const part = useMemo(
    () => (sort && findPart(data, stacks, sort, selection[sort])) || wholeRun(data),
    [sort, selection[sort]],
  );
  // A request counts whole, so it and a range exclude each other.
  const time = part.sort === "request" ? undefined : selection.time;
  const range = useMemo(() => clock.read(time), [time]);
  const weights = useMemo(() => weigh(data, stacks, clock, part, range), [part, range]);
  const measures = Object.keys(MEASURES).filter((measure) => measure !== "critical" || data.has_critical_time);
  const measure = measures.includes(selection.measure) ? selection.measure : data.first_measure;

  const focusLine = () => focusSoon(".listing .marked", "center");
  useLayoutEffect(focusLine, []); // A shared link may name one.
  const showLine = (place) => {
    select({ ...place, tab: "Source" });
    focusLine();
  };
  const narrowTo = (sort, name) => {
    const { row } = findPart(data, stacks, sort, name) ?? {};
    const times = row === undefined ? {} : { time: null, view: viewOf(data, clock, row) };
    select({ ...NO_PART, [sort]: name, tab: SORTS[sort].tab, zoom: null, ...times });
  };
  return { data, stacks, excerpts, clock, selection, select, part, range, weights, measures, measure, showLine, narrowTo };
}

export function ProfilePage({ data }) {
  const [theme, setTheme] = useTheme();
  const page = usePage(data);
  const tabs = [
    ["Flame graph", ProfileFlame, true],
    ["Functions", Functions, true],
    ["Source", Source, data.sources.length],
    ["Regions", Regions, data.regions],
    ["Layers", Layers, data.layers],
    ["Operators", Operators, data.operators],
    ["Requests", Requests, data.requests],
  ]
    .filter(([, , hasData]) => hasData)
    .map(([name, view]) => [name, html`<${view} page=${page} />`]);
  const tab = oneOf(page.selection.tab, tabs.map(([name]) => name));
  return html`
    <${Masthead} title=${data.title} subtitle=${data.subtitle} theme=${theme} setTheme=${setTheme} />
    <main>
      <${SelectionBar} page=${page} />
      <${Summary} page=${page} />
      <${Overview} page=${page} />
      <${Timeline} page=${page} theme=${theme} />
      <${Omissions} notes=${data.omissions} />
      <${Tabs} tabs=${tabs} current=${tab} onChange=${(name) => page.select({ tab: name })} />
    </main>`;
}
