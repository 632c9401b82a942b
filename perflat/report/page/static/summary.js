// What is selected, and its figures, findings and warnings.

import { cores, duration } from "perflat/format";
import { withLinks } from "perflat/lines";
import { isOfRequests, NO_PART, SORTS } from "perflat/parts";
import { MEASURES, SPIN } from "perflat/weights";
import { Choice, Figures, focusSoon, html, Notes } from "perflat/widgets";

export const measureOptions = (measures) => measures.map((measure) => [measure, MEASURES[measure].title]);

/** It is always there, so that nothing moves beneath the pointer when a selection is made. */
export function SelectionBar({ page }) {
  const { data, clock, selection, select, part, range } = page;
  const chip = (text, label, changes) => {
    const clear = () => {
      select(changes);
      focusSoon(".selection-bar");
    };
    return html`<span class="chip" key=${label}><span class="clipped">${text}</span>
      <button aria-label=${label} title=${label} onClick=${clear}>×</button></span>`;
  };
  const sort = Object.keys(SORTS).find((name) => selection[name]);
  const title = sort && `${SORTS[sort].title} ${selection[sort]}`;
  const detail = part.sort === "request" ? `: ${data.requests.names[data.requests.name[part.row]]}` : "";
  const chips = [
    sort &&
      chip(part.sort === sort ? title + detail : `The whole run: this page has no ${title}`, `Clear ${sort}`, {
        ...NO_PART,
        ...(sort === "request" && { view: null }),
      }),
    range && chip(clock.timesOf(range).map(duration).join(" to "), "Clear range", { time: null }),
  ].filter(Boolean);
  return html`<div class="selection-bar" role="group" aria-label="Selection" tabindex="-1">
    <span class="muted">Showing</span>
    <div class="chips" aria-live="polite">${chips.length ? chips : "the whole run"}</div>
    <span class="muted">by</span>
    <${Choice} label="Measure" options=${measureOptions(page.measures)} value=${page.measure}
      onChange=${(measure) => select({ measure })} />
  </div>`;
}

function figures({ clock, part, range, weights }) {
  const [start, end] = clock.timesOf(range);
  const hasOwnPath = part.sort === "region" && part.is_analysed && !range && weights.critical.whole;
  const wall = part.sort === "run" ? end - start : hasOwnPath || weights.latency.whole;
  const spin = weights.cpu.byKind[SPIN];
  return [
    [isOfRequests(part) ? "Latency" : "Wall clock", duration(wall)],
    ["CPU time", duration(weights.cpu.whole)],
    ["Of that, spin", duration(spin)],
    ["Useful cores", cores((weights.cpu.whole - spin) / wall)],
  ];
}

/** Findings and warnings take an analysis, which a page cannot make. So where they are not its own, it says whose. */
function whoseNotes({ clock, part, range }, { excerpt_share }) {
  const excerpt = excerpt_share < 1 && `by an evenly spread ${+(100 * excerpt_share).toPrecision(2)}% of the time`;
  if (part.is_analysed && !range) return excerpt && `Findings and warnings go ${excerpt}. Every view counts all of it.`;
  const { title, flag } = SORTS[part.sort] ?? {};
  const whose = part.is_analysed && title ? `all of ${title.toLowerCase()} ${part.name}` : "the whole run";
  const quoted = /^[\w./:-]+$/.test(part.name) ? part.name : `'${part.name.replaceAll("'", "'\\''")}'`;
  const flags = [flag && `${flag} ${quoted}`, range && `--time ${clock.write(range)}`].filter(Boolean).join(" ");
  return html`Findings and warnings are those of ${whose}${excerpt && `, ${excerpt}`}.
    ${(flag || !title) && html` This selection's own: <code>perflat report ${flags}</code>`}`;
}

export function Summary({ page }) {
  const analysed = page.part.is_analysed ? page.part : page.data.parts[0];
  const { findings, warnings } = analysed;
  const linked = (notes) => notes.map((note) => withLinks(page, note));
  return html`
    <div class="summary ${page.part.is_analysed && !page.range ? "" : "not-own"}">
      <${Figures} figures=${figures(page)} />
      <${Notes} label="Findings" type="findings" notes=${linked(findings)} />
    </div>
    <${Notes} label="Warnings" type="warnings" notes=${linked(warnings)} />
    <p class="whose hint clipped">${whoseNotes(page, analysed)}</p>`;
}
