// The call tree, and sums over it. A parent precedes its children, and a root's parent is -1.
// Weights are matrices with a row per node and a column per channel: a kind, or a side of a diff.

export const FrameType = { PYTHON: 0, NATIVE: 1, KERNEL: 2, MARKER: 3 };

export class Stacks {
  constructor({ functions, frames, nodes }) {
    this.functions = functions;
    this.frames = frames;
    this.parent = new Int32Array(nodes.parent);
    this.frame = new Int32Array(nodes.frame);
    this.size = this.parent.length;
    this.function = this.frame.map((frame) => frames.function[frame]);
    this.firstChild = new Int32Array(this.size).fill(-1);
    this.nextSibling = new Int32Array(this.size).fill(-1);
    this.roots = [];
    for (let node = 0; node < this.size; node++) {
      const parent = this.parent[node];
      if (parent < 0) {
        this.roots.push(node);
      } else {
        this.nextSibling[node] = this.firstChild[parent];
        this.firstChild[parent] = node;
      }
    }
    const own = this.innermostWhere((node) => functions.is_own[this.function[node]]);
    const python = this.innermostWhere((node) => functions.type[this.function[node]] === FrameType.PYTHON);
    const interpreter = this.innermostWhere((node) => this.parent[node] < 0 && this.place(this.function[node]) === "[interpreter]");
    // The innermost node of the user's own code, or else of Python, or else its start-up or shutdown, or else the node.
    this.blamed = own.map((_, node) => [own[node], python[node], interpreter[node], node].find((found) => found >= 0));
  }

  /** For each node, the innermost one of its stack that passes the test, or -1. */
  innermostWhere(passes) {
    const found = new Int32Array(this.size);
    for (let node = 0; node < this.size; node++) found[node] = passes(node) ? node : (found[this.parent[node]] ?? -1);
    return found;
  }

  /** Marks the nodes that pass the test, and all that they call. */
  beneath(passes) {
    return this.innermostWhere(passes).map((node) => node >= 0);
  }

  name(id) {
    return this.functions.name[id];
  }

  /** A Python function's path, or a native function's library. */
  place(id) {
    return this.functions.places[this.functions.place[id]];
  }

  /** A marker's name says all. */
  shortPlace(id) {
    return this.functions.type[id] === FrameType.MARKER ? "" : this.functions.short_places[this.functions.place[id]];
  }

  placeOfFrame(frame) {
    return { file: this.shortPlace(this.frames.function[frame]), line: this.frames.line[frame] };
  }

  /** Marks the nodes whose label is on an ancestor too, so that recursion is counted once. */
  findRepeats(labels, labelCount) {
    const repeats = new Uint8Array(this.size);
    const open = new Int32Array(labelCount);
    const pending = [...this.roots];
    while (pending.length) {
      const node = pending.pop();
      if (node < 0) {
        open[labels[~node]]--;
        continue;
      }
      repeats[node] = open[labels[node]]++ > 0;
      pending.push(~node);
      for (let child = this.firstChild[node]; child >= 0; child = this.nextSibling[child]) pending.push(child);
    }
    return repeats;
  }

  inclusive(self, channels) {
    const total = self.slice();
    for (let node = this.size - 1; node >= 0; node--) {
      const parent = this.parent[node];
      if (parent < 0) continue;
      for (let i = 0; i < channels; i++) total[parent * channels + i] += total[node * channels + i];
    }
    return total;
  }

  /** The weights, by channel, of the stacks that hold one of the marked functions. */
  weightBeneath(markedFunctions, self, channels) {
    const inside = this.beneath((node) => markedFunctions[this.function[node]]);
    const sums = new Float64Array(channels);
    for (let node = 0; node < this.size; node++) {
      if (inside[node]) for (let i = 0; i < channels; i++) sums[i] += self[node * channels + i];
    }
    return sums;
  }
}
