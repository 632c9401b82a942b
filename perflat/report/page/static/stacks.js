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
    // The innermost Python frame's node, or else the node itself.
    this.innermost = new Int32Array(this.size);
    for (let node = 0; node < this.size; node++) {
      const parent = this.parent[node];
      const inherits = parent >= 0 && !this.isPython(node) && this.isPython(this.innermost[parent]);
      this.innermost[node] = inherits ? this.innermost[parent] : node;
      if (parent < 0) {
        this.roots.push(node);
      } else {
        this.nextSibling[node] = this.firstChild[parent];
        this.firstChild[parent] = node;
      }
    }
    this.repeatsFunction = this.findRepeats(this.function, functions.name.length);
    this.repeatsFrame = this.findRepeats(this.frame, frames.function.length);
  }

  isPython(node) {
    return this.functions.type[this.function[node]] === FrameType.PYTHON;
  }

  name(id) {
    return this.functions.name[id];
  }

  /** A Python function's path, or a native function's library. */
  place(id) {
    return this.functions.places[this.functions.place[id]];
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
    const inside = new Uint8Array(this.size);
    const sums = new Float64Array(channels);
    for (let node = 0; node < this.size; node++) {
      const parent = this.parent[node];
      inside[node] = markedFunctions[this.function[node]] || (parent >= 0 && inside[parent]);
      if (inside[node]) for (let i = 0; i < channels; i++) sums[i] += self[node * channels + i];
    }
    return sums;
  }
}
