// Unpacks what packing.py wrote: gzip of a JSON document, followed by the bytes of its integer columns.

export async function unpack(base64) {
  const text = atob(base64);
  const compressed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) compressed[i] = text.charCodeAt(i);
  const stream = new Blob([compressed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const buffer = await new Response(stream).arrayBuffer();
  const jsonBytes = new DataView(buffer).getUint32(0, true);
  const document = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, jsonBytes)));
  return withColumns(document, new Uint8Array(buffer, 4 + jsonBytes));
}

function withColumns(value, bytes) {
  if (value === null || typeof value !== "object" || Array.isArray(value)) return value;
  if (value.column) return readColumn(value.column, bytes);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, withColumns(item, bytes)]));
}

function readColumn({ offset, length, planes, base, delta }, bytes) {
  const values = new Float64Array(length).fill(base);
  for (let plane = 0, scale = 1; plane < planes; plane++, scale *= 256) {
    const start = offset + plane * length;
    for (let i = 0; i < length; i++) values[i] += bytes[start + i] * scale;
  }
  if (delta) for (let i = 1; i < length; i++) values[i] += values[i - 1];
  return values;
}

/** The index of the first of the sorted values that is not below the target. */
export function lowerBound(values, target) {
  let low = 0;
  let high = values.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] < target) low = middle + 1;
    else high = middle;
  }
  return low;
}

export function sum(values) {
  let total = 0;
  for (const value of values) total += value;
  return total;
}

export function indexOfLargest(values) {
  return values.indexOf(Math.max(...values));
}

export function getOrAdd(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}
