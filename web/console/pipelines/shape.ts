import type { Row } from "troupe-client";

import { showName } from "../format";

export interface Entry {
  id: string;
  row: Row;
}

export interface Shape {
  keys: string[];
  values: string[];
  /** The values that are numbers. */
  measures: string[];
}

export const keySeparator = "\u001f";

/** The JSON of each part of a row's key. It is read from the id, since only an admin may ask for a pipeline's key. */
export const keyOf = (id: string) => id.split(keySeparator).filter(Boolean);

export const labelOf = (row: Row, { keys }: Shape) => keys.map((key) => showName(row[key])).join(" · ") || "all";

/** A row has its key's fields first. Later rows may have fields that the first lacks. */
export function shapeOf(entries: Entry[]): Shape {
  const sample = entries.slice(0, 50);
  const fields = [...new Set(sample.flatMap(({ row }) => Object.keys(row)))];
  const values = fields.splice(keyOf(sample[0]?.id ?? "").length);
  return { keys: fields, values, measures: values.filter((field) => sample.some(({ row }) => typeof row[field] === "number")) };
}

export function sortBy(entries: Entry[], field: string, descending: boolean): Entry[] {
  const compare = (a: unknown, b: unknown) => (typeof a === "number" || typeof b === "number" ? Number(a ?? -Infinity) - Number(b ?? -Infinity) : showName(a).localeCompare(showName(b)));
  return entries.toSorted((a, b) => (descending ? -1 : 1) * compare(a.row[field], b.row[field]));
}
