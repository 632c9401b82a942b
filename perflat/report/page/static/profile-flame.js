// The flame graph of one profile, coloured by kind.

import { useMemo } from "preact/hooks";
import { indexOfLargest, sum } from "perflat/data";
import { Flame } from "perflat/flame";
import { duration, percent } from "perflat/format";
import { FrameType, Stacks } from "perflat/stacks";
import { KINDS, MEASURES, SPIN } from "perflat/weights";
import { html, Legend, Swatch } from "perflat/widgets";

/** Time has a kind, and a function has not: it gets its language's, unless it is a marker or mostly spins. */
export function kindOfFunction(stacks, id, timeByKind) {
  const type = stacks.functions.type[id];
  const largest = indexOfLargest(timeByKind);
  if (stacks.place(id) === "[label]") return "layer";
  // Awaited work stands beneath a wait, and is no part of its colour.
  if (stacks.place(id) === "[wait]" && KINDS[largest] !== "gil") return "wait";
  if (type === FrameType.PYTHON) return "python";
  if (type === FrameType.MARKER || largest === SPIN || stacks.place(id) === "[gpu]") return KINDS[largest];
  return type === FrameType.KERNEL ? "kernel" : "native";
}

export function kindFacts(timeByKind) {
  const total = sum(timeByKind);
  return KINDS.map((kind, i) => [html`<${Swatch} colour=${kind}>${kind}<//>`, timeByKind[i]])
    .filter(([, time]) => time > 0)
    .map(([name, time]) => [name, `${duration(time)}, ${percent(time, total)}`]);
}

export function ProfileFlame({ page }) {
  const { data, weights, measure, selection, select } = page;
  const short = !selection.unfold && data.without_library_calls;
  const stacks = useMemo(() => (short ? new Stacks(short) : page.stacks), [short]);
  const metric = useMemo(
    () => (short ? weights[measure].movedTo(stacks, short.node_of) : weights[measure]),
    [weights, measure, stacks],
  );
  const look = useMemo(
    () => ({
      channels: KINDS.length,
      widthOf: sum,
      paint: (box) => ({ fill: kindOfFunction(stacks, box.id, box.sums) }),
      facts: ({ sums, width }, { root }) => [
        [MEASURES[measure].title, `${duration(width)}, ${percent(width, root.width)} of all`],
        ...kindFacts(sums),
      ],
    }),
    [stacks, measure],
  );
  const toggle = () => select({ unfold: short && "yes", zoom: null });
  const controls = data.without_library_calls && html`<button aria-pressed=${Boolean(short)} onClick=${toggle}>Fold libraries</button>`;
  const entries = KINDS.filter((_, i) => metric.byKind[i] > 0).map((kind) => [kind, kind]);
  if (stacks.functions.places.includes("[label]")) entries.push(["layer", "layer or import"]);
  return html`<${Flame} page=${page} stacks=${stacks} weights=${metric} look=${look} controls=${controls}
    legend=${html`<${Legend} entries=${entries} />`} />`;
}
