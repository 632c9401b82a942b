// All times on the page are microseconds.

export function duration(us) {
  const size = Math.abs(us);
  if (size < 0.5) return "0";
  if (size < 999.5) return `${us.toFixed(0)} µs`;
  if (size < 999_500) return `${Number(us / 1e3).toPrecision(3)} ms`;
  if (size >= 1e9) return `${count(us / 1e6)} s`;
  return `${(us / 1e6).toFixed(size < 1e7 ? 3 : size < 1e8 ? 2 : 1)} s`;
}

export const change = (us) => (us >= 0.5 ? "+" : "") + duration(us).replace("-", "−");
export const percent = (part, whole) => `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;
export const count = (number) => Math.round(number).toLocaleString("en-US");
export const cores = (number) => (Number.isFinite(number) && number > 0 ? number.toFixed(1) : "–");
