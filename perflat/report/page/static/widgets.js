// Small parts that every view uses. Preact writes names as text nodes, so none can become markup.

import htm from "htm";
import { h, render } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { KINDS } from "perflat/weights";

export const html = htm.bind(h);

export function showTip(x, y, content) {
  const tip = document.getElementById("tip");
  render(content, tip);
  tip.hidden = false;
  const left = Math.min(x + 14, document.documentElement.clientWidth - tip.offsetWidth - 8);
  const fitsBelow = y + 18 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(8, left)}px`;
  tip.style.top = `${fitsBelow ? y + 18 : y - tip.offsetHeight - 24}px`;
}

export function hideTip() {
  document.getElementById("tip").hidden = true;
}

export function Tip({ title, subtitle, facts }) {
  return html`
    <strong>${title}</strong>
    ${subtitle && html`<div class="muted">${subtitle}</div>`}
    <dl>${facts.map(([name, value]) => html`<dt>${name}</dt><dd>${value}</dd>`)}</dl>`;
}

/** The element's width in pixels, kept up to date. */
export function useWidth(ref) {
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const measure = () => setWidth(ref.current.clientWidth);
    const observer = new ResizeObserver(measure);
    observer.observe(ref.current);
    measure();
    return () => observer.disconnect();
  }, []);
  return width;
}

export function cssColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

export function Swatch({ colour, children }) {
  return html`<span class="keyed"><i class="swatch fill-${colour}"></i>${children}</span>`;
}

/** Entries are [colour, text]. */
export function Legend({ entries }) {
  return html`<div class="legend">
    ${entries.map(([colour, text]) => html`<${Swatch} colour=${colour}>${text}<//>`)}
  </div>`;
}

export function StackedBar({ values, full, colours = KINDS }) {
  const part = (value, i) =>
    value > 0 && html`<i class="fill-${colours[i]}" style=${{ width: `${(100 * value) / full}%` }}></i>`;
  return html`<span class="bar">${Array.from(values, part)}</span>`;
}

/** Once the change is drawn, moves the focus there. `block` says how to scroll it into view, if at all. */
export function focusSoon(selector, block) {
  setTimeout(() => {
    const element = document.querySelector(selector);
    element?.focus({ preventScroll: true });
    if (block) element?.scrollIntoView({ block, inline: "start" });
  });
}

/** A disabled button would drop the focus, so one that is off only says so. */
export function Button({ isOff, onClick, children }) {
  return html`<button aria-disabled=${isOff} onClick=${() => isOff || onClick()}>${children}</button>`;
}

/** It changes the selection, and wraps and clips as text does, which a button cannot. */
export function Link({ title, isCurrent, onClick, children }) {
  const follow = (event) => {
    event.preventDefault();
    onClick();
  };
  return html`<a role="link" tabindex="0" title=${title} aria-current=${isCurrent || undefined} onClick=${follow}
    onKeyDown=${(event) => event.key === "Enter" && follow(event)}>${children}</a>`;
}

/** A name that breaks between its parts, where it has to. */
export function Name({ name }) {
  return html`<code>${name.split(/(?<=\.|::|,)/).map((piece, i) => [i > 0 && html`<wbr />`, piece])}</code>`;
}

/** Buttons of which one is pressed. Options are [value, text]. */
export function Choice({ label, options, value, onChange }) {
  return html`<div class="choice" role="group" aria-label=${label}>
    ${options.map(
      ([option, text]) =>
        html`<button aria-pressed=${option === value} onClick=${() => onChange(option)}>${text}</button>`,
    )}
  </div>`;
}

/** Its text is the selection's under `name`. */
export function Search({ page: { selection, select }, name, label }) {
  return html`<input type="search" placeholder=${label} aria-label=${label} value=${selection[name] ?? ""}
    onInput=${({ target }) => select({ [name]: target.value }, { isMinor: name in selection })} />`;
}

/** Tabs are [name, view]. A tab that was opened stays mounted, so it keeps its scrolling and its sort order. */
export function Tabs({ tabs, current, onChange }) {
  const [opened] = useState(() => new Map());
  const names = tabs.map(([name]) => name);
  // A hidden tab keeps its old element, which Preact does not render again.
  opened.set(current, tabs[names.indexOf(current)][1]);
  const onKeyDown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    const next = (names.indexOf(current) + step + names.length) % names.length;
    onChange(names[next]);
    event.currentTarget.children[next].focus();
  };
  return html`<section class="card">
    <div class="tabs" role="tablist" onKeyDown=${onKeyDown}>
      ${names.map(
        (name) => html`<button role="tab" aria-selected=${name === current}
          tabindex=${name === current ? 0 : -1} onClick=${() => onChange(name)}>${name}</button>`,
      )}
    </div>
    ${[...opened].map(
      ([name, view]) =>
        html`<div key=${name} role="tabpanel" aria-label=${name} hidden=${name !== current}>${view}</div>`,
    )}
  </section>`;
}

export function useTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const [theme, setTheme] = useState(system.matches ? "dark" : "light");
  useLayoutEffect(() => system.addEventListener("change", () => setTheme(system.matches ? "dark" : "light")), []);
  // Set while rendering, since the canvases read their colours from it as they draw.
  document.documentElement.dataset.theme = theme;
  return [theme, setTheme];
}

export function Masthead({ title, subtitle, theme, setTheme }) {
  const other = theme === "dark" ? "light" : "dark";
  return html`<header>
    <span class="brand">perflat</span>
    <div class="heading"><h1 title=${title}>${title}</h1><div class="muted">${subtitle}</div></div>
    <button onClick=${() => setTheme(other)}>Use ${other} theme</button>
  </header>`;
}

/** Figures are [name, value]. */
export function Figures({ figures }) {
  return html`<dl class="figures">
    ${figures.map(([name, value]) => html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}
  </dl>`;
}

/** Backticks mark commands. */
export const withCode = (text) => text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? html`<code>${part}</code>` : part));

export function Omissions({ notes }) {
  return html`<${Notes} label="Detail left out" type="omissions" notes=${notes.map(withCode)} />`;
}

export function Notes({ label, type, notes }) {
  if (!notes.length) return null;
  return html`<ul class="notes ${type}" aria-label=${label}>${notes.map((note) => html`<li>${note}</li>`)}</ul>`;
}
