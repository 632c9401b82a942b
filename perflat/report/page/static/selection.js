// The one selection that every view reads: a few strings by name, kept in the address after the #.

import { useLayoutEffect, useRef, useState } from "preact/hooks";

const fromAddress = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function toAddress(selection, isMinor) {
  // A notebook's frame has no address of its own, and its history is the notebook's.
  if (location.protocol === "about:") return;
  const fragment = `#${new URLSearchParams(selection)}`.replaceAll("%2C", ",");
  try {
    if (fragment !== (location.hash || "#")) history[isMinor ? "replaceState" : "pushState"](null, "", fragment);
  } catch {
    // A sandbox may forbid it, and a browser may limit its rate. The page goes on without.
  }
}

/**
 * Gives the selection, and `select(changes, { isMinor })`. An empty value removes its name.
 * Back passes over a minor change, such as one letter of a search.
 */
export function useSelection() {
  const [selection, show] = useState(fromAddress);
  const latest = useRef(selection);
  useLayoutEffect(() => addEventListener("popstate", () => show((latest.current = fromAddress()))), []);
  const select = (changes, { isMinor = false } = {}) => {
    const entries = Object.entries({ ...latest.current, ...changes }).filter(([, value]) => value);
    latest.current = Object.fromEntries(entries.map(([name, value]) => [name, String(value)]));
    toAddress(latest.current, isMinor);
    show(latest.current);
  };
  return [selection, select];
}

/** Anybody can type an address, so a value that is not one of the options counts as the first. */
export const oneOf = (value, options) => (options.includes(value) ? value : options[0]);
