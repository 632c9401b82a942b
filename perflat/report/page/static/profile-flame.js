// The flame graph of one profile, coloured by kind.

import { useMemo, useState } from "preact/hooks";
import { indexOfLargest, sum } from "perflat/data";
import { Flame } from "perflat/flame";
import { duration, percent } from "perflat/format";
import { FrameType } from "perflat/stacks";
import { KINDS, SPIN } from "perflat/weights";
import { Choice, html, Legend, Swatch } from "perflat/widgets";

export const METRICS = [
  ["latency", "Latency"],
  ["cpu", "CPU"],
];

/** Time has a kind, and a function has not: it gets its language's, unless it is a marker or mostly spins. */
export function kindOfFunction(stacks, id, timeByKind) {
  const type = stacks.functions.type[id];
  const largest = indexOfLargest(timeByKind);
  if (type === FrameType.PYTHON) return "python";
  if (type === FrameType.MARKER || largest === SPIN) return KINDS[largest];
  return type === FrameType.KERNEL ? "kernel" : "native";
}

export function kindFacts(timeByKind) {
  const total = sum(timeByKind);
  return KINDS.map((kind, i) => [html`<${Swatch} colour=${kind}>${kind}<//>`, timeByKind[i]])
    .filter(([, time]) => time > 0)
    .map(([name, time]) => [name, `${duration(time)}, ${percent(time, total)}`]);
}

export function ProfileFlame({ stacks, weights }) {
  const [metric, setMetric] = useState("latency");
  const look = useMemo(
    () => ({
      channels: KINDS.length,
      widthOf: sum,
      paint: (box) => ({ fill: kindOfFunction(stacks, box.id, box.sums) }),
      facts: (sums, root) => [
        [new Map(METRICS).get(metric), `${duration(sum(sums))}, ${percent(sum(sums), root.width)} of all`],
        ...kindFacts(sums),
      ],
    }),
    [metric],
  );
  const kinds = KINDS.filter((_, i) => weights[metric].byKind[i] > 0);
  return html`<${Flame} stacks=${stacks} weights=${weights[metric]} look=${look}
    controls=${html`<${Choice} label="Width" options=${METRICS} value=${metric} onChange=${setMetric} />`}
    legend=${html`<${Legend} entries=${kinds.map((kind) => [kind, kind])} />`} />`;
}
