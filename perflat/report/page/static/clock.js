// Converts between times and slices. A range is [first slice, end slice), and the last slice may be short.

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

export class Clock {
  constructor(wall, sliceLength) {
    Object.assign(this, { wall, sliceLength, slices: Math.max(1, Math.ceil(wall / sliceLength)) });
    this.whole = [0, this.slices];
  }

  timeOf(slice) {
    return Math.min(this.wall, slice * this.sliceLength);
  }

  timesOf(range) {
    return (range ?? this.whole).map((slice) => this.timeOf(slice));
  }

  /** The nearest range to the time between two instants. It holds at least one slice. */
  rangeBetween(...times) {
    const nearest = (time) => (time >= this.wall ? this.slices : Math.round(time / this.sliceLength));
    const first = clamp(nearest(Math.min(...times)), 0, this.slices - 1);
    return [first, Math.max(first + 1, nearest(Math.max(...times)))];
  }

  /** In seconds, as `--time` takes it. */
  write(range) {
    return range && this.timesOf(range).map((time) => Math.ceil(time) / 1e6).join();
  }

  read(text = "") {
    const times = text.split(",").map((seconds) => Math.round(Number.parseFloat(seconds) * 1e6));
    return times.length === 2 && times.every(Number.isFinite) ? this.rangeBetween(...times) : null;
  }
}
