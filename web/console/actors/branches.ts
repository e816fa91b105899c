// The part of the tree that has been loaded. An actor's children come a stretch at a time, as they scroll into sight.

import type { Actor } from "../node/types";

export const root = "/node";

/** A request starts at a multiple of this and takes twice as many, so it always reads ahead. */
export const stride = 250;

export type Sighted = Actor & { seenAt?: number };

/** For each path, its children in order. */
export type Branches = ReadonlyMap<string, readonly Sighted[]>;

export interface Line {
  actor: Sighted;
  parent: string;
  index: number;
  depth: number;
}

export const nameOf = ({ path }: Actor) => path.slice(path.lastIndexOf("/") + 1);
export const idOf = ({ path, node }: Actor) => `${node} ${path}`;

/** The node's order: numbers by size, and then the rest alphabetically. */
function follows(name: string, other: string): boolean {
  const rank = (text: string) => (/^\d*$/.test(text) ? text.length : Infinity);
  return rank(name) === rank(other) ? name > other : rank(name) > rank(other);
}

function firstAfter(actors: readonly Actor[], name: string): number {
  let [low, high] = [0, actors.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (follows(nameOf(actors[middle] as Actor), name)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** Puts the children in an answer in place of those that were known, and gives each its rate since then. */
export function graft(branches: Branches, { path, children, next }: Actor, after: string, seenAt: number): Branches {
  const known = branches.get(path) ?? [];
  const [from, to] = [firstAfter(known, after), next ? firstAfter(known, next) : known.length];
  const before = new Map(known.slice(from, to).map((actor) => [idOf(actor), actor]));
  const fresh = children.map((actor): Sighted => {
    const old = before.get(idOf(actor));
    if (!old?.seenAt) return { ...actor, seenAt };
    const seconds = (seenAt - old.seenAt) / 1000;
    return seconds < 0.5 ? old : { ...actor, seenAt, rate: Math.max(actor.processed - old.processed, 0) / seconds };
  });
  return new Map(branches).set(path, known.slice(0, from).concat(fresh, known.slice(to)));
}

export function flatten(branches: Branches, open: ReadonlySet<string>): Line[] {
  const lines: Line[] = [];
  const visit = (parent: string, depth: number) => {
    branches.get(parent)?.forEach((actor, index, siblings) => {
      lines.push({ actor, parent, index, depth });
      // Nodes may each have an actor at one path, and its children are listed together.
      if (open.has(actor.path) && siblings[index + 1]?.path !== actor.path) visit(actor.path, depth + 1);
    });
  };
  visit(root, 0);
  return lines;
}

/** The requests that keep some lines fresh, each as the JSON of a path and an `after`. */
export function stretchesFor(lines: Line[], branches: Branches, open: ReadonlySet<string>): string[] {
  const wanted = lines.flatMap(({ actor, parent, index }) => {
    const previous = branches.get(parent)?.[index - (index % stride) - 1];
    return [[parent, previous ? nameOf(previous) : ""], ...(open.has(actor.path) ? [[actor.path, ""]] : [])];
  });
  return [...new Set([[root, ""], ...wanted].map((stretch) => JSON.stringify(stretch)))].sort();
}
