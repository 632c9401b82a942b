// Turns the call tree into the boxes of a flame graph, lazily: only boxes wide enough to see are opened,
// so the cost follows the screen rather than the tree.

import { getOrAdd } from "perflat/data";

const MAX_BOXES = 3000;

/**
 * A box gathers the nodes of one function. It holds (cursor, origin) pairs: the node that it stands at, and
 * the node whose weights it carries. They differ in the inverted view, where the cursor climbs from a leaf.
 */
function newBox(id, parent, channels) {
  const depth = parent ? parent.depth + 1 : 0;
  return { id, parent, depth, pairs: [], sums: new Float64Array(channels), children: null };
}

export class FlameTree {
  /** `weights` has the matrices `self` and `total`. `widthOf` turns a box's sums into its width. */
  constructor(stacks, weights, channels, widthOf, inverted) {
    Object.assign(this, { stacks, channels, widthOf, inverted, self: weights.self });
    this.matrix = inverted ? weights.self : weights.total;
    this.root = newBox(-1, null, channels);
    for (const node of stacks.roots) {
      for (let i = 0; i < channels; i++) this.root.sums[i] += weights.total[node * channels + i];
    }
    this.root.width = widthOf(this.root.sums);
  }

  forEachNextPair(box, visit) {
    const { stacks, inverted } = this;
    if (box === this.root) {
      if (inverted) for (let node = 0; node < stacks.size; node++) visit(node, node);
      else for (const node of stacks.roots) visit(node, node);
    }
    for (let i = 0; i < box.pairs.length; i += 2) {
      const cursor = box.pairs[i];
      if (!inverted) {
        for (let node = stacks.firstChild[cursor]; node >= 0; node = stacks.nextSibling[node]) visit(node, node);
      } else if (stacks.parent[cursor] >= 0) {
        visit(stacks.parent[cursor], box.pairs[i + 1]);
      }
    }
  }

  /** The widest first. */
  childrenOf(box) {
    if (box.children) return box.children;
    const { channels, matrix } = this;
    const byFunction = new Map();
    this.forEachNextPair(box, (cursor, origin) => {
      let weight = 0;
      for (let i = 0; i < channels; i++) weight += matrix[origin * channels + i];
      if (weight === 0) return;
      const id = this.stacks.function[cursor];
      const child = getOrAdd(byFunction, id, () => newBox(id, box, channels));
      child.pairs.push(cursor, origin);
      for (let i = 0; i < channels; i++) child.sums[i] += matrix[origin * channels + i];
    });
    for (const child of byFunction.values()) child.width = this.widthOf(child.sums);
    box.children = [...byFunction.values()].filter((child) => child.width > 0);
    return box.children.sort((a, b) => b.width - a.width || a.id - b.id);
  }

  /** The weights of a box's own nodes, without what they call. */
  selfOf(box) {
    const sums = new Float64Array(this.channels);
    for (let pair = 0; pair < box.pairs.length; pair += 2) {
      const [cursor, origin] = [box.pairs[pair], box.pairs[pair + 1]];
      if (cursor === origin) for (let i = 0; i < sums.length; i++) sums[i] += this.self[origin * sums.length + i];
    }
    return sums;
  }

  /** Yields each node that a box stands at, and its width. */
  *nodesOf({ pairs }) {
    const { channels, matrix } = this;
    for (let i = 0; i < pairs.length; i += 2) {
      yield [pairs[i], this.widthOf(matrix.subarray(pairs[i + 1] * channels, (pairs[i + 1] + 1) * channels))];
    }
  }

  /** The box at the end of a path of function ids, or the last one on it that has any weight. */
  find(path) {
    let box = this.root;
    for (const id of path) {
      const child = this.childrenOf(box).find((candidate) => candidate.id === id);
      if (!child) break;
      box = child;
    }
    return box;
  }

  /** The zoomed box with its ancestors and descendants, row by row, as { box, left, size } in shares of 1. */
  layOut(zoomed, smallestSize) {
    const placed = [];
    for (let box = zoomed; box; box = box.parent) placed.unshift({ box, left: 0, size: 1 });
    for (let next = placed.length - 1; next < placed.length; next++) {
      if (placed.length > MAX_BOXES && smallestSize < 0.1) return this.layOut(zoomed, smallestSize * 2);
      let { left } = placed[next];
      for (const box of this.childrenOf(placed[next].box)) {
        const size = box.width / zoomed.width;
        if (size < smallestSize) break;
        placed.push({ box, left, size });
        left += size;
      }
    }
    return placed;
  }
}

export function pathOf(box) {
  const path = [];
  for (; box.parent; box = box.parent) path.unshift(box.id);
  return path;
}
