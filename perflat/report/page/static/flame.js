// A flame graph with search, zoom and an inverted view, for a profile or for a diff.

import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { FlameTree, pathOf } from "perflat/flame-layout";
import { duration, percent } from "perflat/format";
import { Button, hideTip, html, Link, Search, showTip, Tip } from "perflat/widgets";

const ROW_PIXELS = 21;
const ROWS_ABOVE_ZOOM = 8;
const SMALLEST_SIZE = 1 / 600;

/** The index of the box that an arrow key leads to, or -1. */
function neighbour(placed, index, key) {
  const { box } = placed[index];
  if (key === "ArrowUp") return placed.findIndex((other) => other.box === box.parent);
  if (key === "ArrowDown") return placed.findIndex((other) => other.box.parent === box);
  const next = index + { ArrowLeft: -1, ArrowRight: 1 }[key];
  return placed[next]?.box.depth === box.depth ? next : -1;
}

/**
 * `look` says how to draw weights: { channels, widthOf(sums), paint(box, tree), facts(box, tree) }.
 * `controls` and `legend` are the caller's own. Boxes lead to source lines if `page` has excerpts.
 */
export function Flame({ page, stacks, weights, look, controls, legend }) {
  const { selection, select } = page;
  const [inverted, query] = [Boolean(selection.inverted), selection.search];
  const graph = useRef();
  const tree = useMemo(
    () => new FlameTree(stacks, weights, look.channels, look.widthOf, inverted),
    [weights, look, inverted],
  );
  const zoomed = tree.find(selection.zoom?.split(".").map(Number) ?? []);
  const placed = useMemo(() => tree.layOut(zoomed, SMALLEST_SIZE), [tree, zoomed]);
  const found = useMemo(() => {
    if (!query) return null;
    const wanted = query.toLowerCase();
    const marks = stacks.functions.name.map((name) => name.toLowerCase().includes(wanted));
    return { marks, width: look.widthOf(stacks.weightBeneath(marks, weights.self, look.channels)) };
  }, [query, weights, look]);

  const zoomedByUser = useRef(false);
  const zoom = (box) => {
    zoomedByUser.current = box !== zoomed;
    select({ zoom: pathOf(box).join(".") });
  };
  useLayoutEffect(() => {
    // The zoomed box's index is its depth, since only its ancestors precede it.
    if (zoomedByUser.current) graph.current.children[zoomed.depth].focus({ preventScroll: true });
    graph.current.parentNode.scrollTop = (zoomed.depth - ROWS_ABOVE_ZOOM) * ROW_PIXELS;
    zoomedByUser.current = false;
    hideTip();
  }, [selection.zoom]);
  const lineOf = (box) => box && page.excerpts?.heaviest(stacks, tree.nodesOf(box));
  const zoomedLine = useMemo(() => lineOf(zoomed), [zoomed]);
  const showLineOf = (box, place = lineOf(box)) => place && page.showLine(place);

  const nameOf = (box) => (box.parent ? stacks.name(box.id) : "all");
  const indexOf = (event) => Number(event.target.dataset.index);
  const describe = (event, x, y) => {
    const box = placed[indexOf(event)]?.box;
    if (!box) return hideTip();
    const place = box.parent && stacks.place(box.id);
    showTip(x, y, html`<${Tip} title=${nameOf(box)} subtitle=${place} facts=${look.facts(box, tree)} />`);
  };
  const onClick = (event) => {
    const box = placed[indexOf(event)]?.box;
    // By a double click's second half, another box has come beneath the pointer.
    if (!box || event.detail > 1) return;
    if (event.ctrlKey || event.metaKey) showLineOf(box);
    else zoom(box);
  };
  const onKeyDown = (event) => {
    if (event.key === "Escape") zoom(tree.root);
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key.toLowerCase() === "s") showLineOf(placed[indexOf(event)].box);
    if (!event.key.startsWith("Arrow")) return;
    event.preventDefault();
    graph.current.children[neighbour(placed, indexOf(event), event.key)]?.focus();
  };
  const onFocusIn = (event) => {
    const { left, bottom } = event.target.getBoundingClientRect();
    describe(event, left, bottom - 12);
  };

  const drawBox = ({ box, left, size }, index) => {
    const { fill, style } = box.parent ? look.paint(box, tree) : { fill: "root" };
    const match = !found ? "" : found.marks[box.id] ? "match" : "dimmed";
    const share = percent(box.width, tree.root.width);
    return html`<button class="box fill-${fill} ${match}" data-index=${index} tabindex=${box === zoomed ? 0 : -1}
      aria-label="${nameOf(box)}, ${duration(box.width)}, ${share}"
      style=${{ left: `${100 * left}%`, width: `${100 * size}%`, top: `${box.depth * ROW_PIXELS}px`, ...style }}
      >${size > 0.02 && nameOf(box)}</button>`;
  };
  const invert = () => select({ inverted: !inverted && "yes", zoom: null });
  return html`
    <div class="toolbar">
      ${controls}
      <button aria-pressed=${inverted} onClick=${invert}>Inverted</button>
      <${Button} isOff=${zoomed === tree.root} onClick=${() => zoom(tree.root)}>Reset zoom<//>
      <${Search} page=${page} name="search" label="Search functions" />
      <span role="status" class="muted">
        ${found && `Matches hold ${duration(found.width)}, ${percent(found.width, tree.root.width)}`}
      </span>
      ${legend}
    </div>
    <p class="zoomed clipped">
      ${zoomed.parent && html`<code>${nameOf(zoomed)}</code> `}
      ${zoomedLine && html`<${Link} onClick=${() => page.showLine(zoomedLine)}>${zoomedLine.file}:${zoomedLine.line}<//>`}
    </p>
    <div class="flame-frame">
      <div class="flame" ref=${graph} role="group" aria-label="Flame graph boxes"
        style=${{ height: `${(placed.at(-1).box.depth + 1) * ROW_PIXELS}px` }}
        onClick=${onClick}
        onMouseMove=${(event) => describe(event, event.clientX, event.clientY)} onMouseLeave=${hideTip}
        onFocusIn=${onFocusIn} onFocusOut=${hideTip} onKeyDown=${onKeyDown}>
        ${placed.map(drawBox)}
      </div>
    </div>
    <p class="hint">
      ${inverted ? "Leaves are on top, with their callers beneath." : "Callers are above what they call."}
      ${" "}Click or press Enter to zoom in, which also reveals narrow boxes. Arrow keys move, and Escape zooms out.
      ${page.data.sources?.length > 0 && " Ctrl-click or press S for the source line."}
    </p>`;
}
