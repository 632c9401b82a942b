// The tables of functions and of layers, which are sums over the selected stacks.

import { useMemo } from "preact/hooks";
import { sum } from "perflat/data";
import { cores } from "perflat/format";
import { nodesByLabel, SourceLink } from "perflat/lines";
import { Chosen } from "perflat/overview";
import { kindOfFunction } from "perflat/profile-flame";
import { partColumn, shareColumn, Table } from "perflat/table";
import { KINDS, labelsWithTime, MEASURES, sumMeasures } from "perflat/weights";
import { html, Name, Swatch } from "perflat/widgets";

const titleOf = (matrix, measure) => `${matrix} ${measure === "cpu" ? MEASURES.cpu.title : measure}`;

/** Self and total time by each node's label, which may be -1 for none. */
function useSums({ stacks, weights }, labels, labelCount) {
  const repeats = useMemo(() => stacks.findRepeats(labels.map((label) => label + 1), labelCount + 1), []);
  return useMemo(() => {
    const self = sumMeasures(weights, "self", labelCount, (node) => labels[node]);
    const total = sumMeasures(weights, "total", labelCount, (node) => (repeats[node] ? -1 : labels[node]));
    return { self, total, ids: labelsWithTime(total) };
  }, [weights]);
}

function timeColumns({ weights, measures }, { self, total }) {
  const pair = (measure) => [
    shareColumn(titleOf("Self", measure), (id) => self[measure].totals[id], weights[measure].whole),
    shareColumn(titleOf("Total", measure), (id) => total[measure].totals[id], weights[measure].whole),
  ];
  const usefulCores = (id) => total.cpu.useful(id) / total.latency.totals[id];
  return [...measures.flatMap(pair), { title: "Cores", value: usefulCores, show: cores }];
}

export function Functions({ page }) {
  const { stacks, weights, measure } = page;
  const sums = useSums(page, stacks.function, stacks.functions.name.length);
  const nodes = useMemo(() => nodesByLabel(stacks, sums.ids, (node) => stacks.function[node]), [sums]);
  const show = (_, id) => {
    const timeByKind = KINDS.map((_, i) => sum(Object.values(sums.total).map(({ kinds }) => kinds(id)[i])));
    const kind = kindOfFunction(stacks, id, timeByKind);
    // The line to open is the one with the function's own time, if it has any.
    const matrix = weights[measure][sums.self[measure].totals[id] > 0 ? "self" : "total"];
    return html`<${SourceLink} page=${page} nodes=${nodes.get(id)} matrix=${matrix}><${Name} name=${stacks.name(id)} /><//>
      ${" "}<small class="where" title=${stacks.place(id)}><${Swatch} colour=${kind}>${kind}<//> ${stacks.shortPlace(id)}</small>`;
  };
  const name = { title: "Function", text: true, value: (id) => `${stacks.name(id)} ${stacks.shortPlace(id)}`, show };
  return html`<${Table} page=${page} label="Functions" rows=${sums.ids} columns=${[name, ...timeColumns(page, sums)]}
    sortBy=${titleOf("Self", measure)}
    note="Total includes what a function calls. Cores is useful CPU time over total latency." />`;
}

export function Layers({ page }) {
  const { names, of_node } = page.data.layers;
  const sums = useSums(page, of_node, names.length);
  const columns = [partColumn(page, "layer", "Layer", (id) => names[id]), ...timeColumns(page, sums)];
  return html`
    <${Chosen} page=${page} sort="layer" label="Lines within ${page.part.name}" />
    <${Table} page=${page} label="Layers" rows=${sums.ids} columns=${columns} sortBy=${titleOf("Self", page.measure)}
      note="A * sums repeated blocks. Total includes the layers inside." />`;
}
