// What a page shows is in the address, as in #page=fleet&device=7, so that a link can be shared.

import { useSyncExternalStore } from "react";

type Parameters = Record<string, string | undefined>;

const current = (): Parameters => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function subscribe(listener: () => void) {
  addEventListener("hashchange", listener);
  return () => removeEventListener("hashchange", listener);
}

export function linkTo(parameters: Parameters): string {
  return `#${new URLSearchParams(Object.entries(parameters).filter((entry): entry is [string, string] => Boolean(entry[1])))}`;
}

/** Changes some parameters, without a step in the history. */
export function amendRoute(changes: Parameters): void {
  history.replaceState(null, "", linkTo({ ...current(), ...changes }));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

export function useParameter(name: string): string | undefined {
  return useSyncExternalStore(subscribe, () => current()[name]);
}
