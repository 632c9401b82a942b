// What the page can be narrowed to beside a range: a region, an operator, a layer, one request or those of one name.

import { lowerBound } from "perflat/data";

/** By its name in the address: the title of a sort of part, its tab, and its flag in `perflat report`. */
export const SORTS = {
  region: { title: "Region", tab: "Regions", flag: "--region" },
  operator: { title: "Operator", tab: "Operators" },
  layer: { title: "Layer", tab: "Layers" },
  requests: { title: "Requests named", tab: "Requests", flag: "--request" },
  request: { title: "Request", tab: "Requests", flag: "--request-id" },
};
export const NO_PART = Object.fromEntries(Object.keys(SORTS).map((sort) => [sort, null]));

/** The rows of a table that is sorted by this column, in which it has that value. */
export const rowsWith = (column, value) => [lowerBound(column, value), lowerBound(column, value + 1)];

/** A request's time without a sample of its own has the stacks of another part, whose cells add up to a second. */
function request({ requests }, id) {
  const row = requests ? requests.id.indexOf(Number(id)) : -1;
  if (row < 0) return null;
  const { loans } = requests;
  const borrowed = [...loans.id.keys()].filter((loan) => loans.id[loan] === Number(id));
  return { number: requests.part[row], row, loans: borrowed.map((loan) => [loans.part[loan], loans.time[loan] / 1e6]) };
}

/** A layer is the run's stacks that pass through it. */
function layer({ layers }, stacks, name) {
  const id = layers ? layers.names.indexOf(name) : -1;
  return id < 0 ? null : { number: 0, holds: stacks.beneath((node) => layers.of_node[node] === id) };
}

/** `number` is the part's in the tables of cells and of paths. Null if the page has no such part. */
export function findPart(data, stacks, sort, name) {
  const number = data.parts.findIndex((part) => part.sort === sort && part.name === name);
  const named = number < 0 ? null : { number, ...data.parts[number] };
  const found = sort === "request" ? request(data, name) : sort === "layer" ? layer(data, stacks, name) : named;
  return found && { ...found, sort, name };
}

export const wholeRun = (data) => ({ number: 0, ...data.parts[0] });
export const isOfRequests = (part) => part.sort === "request" || part.sort === "requests";
