import { useCallback, useEffect, useState, useSyncExternalStore } from "react";

import type { Client, Status } from "./client.js";
import type { Key } from "./messages.js";
import type { RowState, View, ViewState } from "./view.js";

const loading: ViewState = { ids: [], stale: true };
const nothing = (): void => undefined;

const shared = new WeakMap<Client, Map<string, { view: View; keys: string; users: number }>>();

/** Components that ask for one channel share its subscription. */
function borrow(client: Client, channel: string, keys: string): [View, () => void] {
  const views = shared.get(client) ?? new Map<string, { view: View; keys: string; users: number }>();
  shared.set(client, views);
  let entry = views.get(channel);
  if (entry?.keys !== keys) entry = { view: client.view(channel, JSON.parse(keys) as { keys?: Key[] }), keys, users: 0 };
  const held = entry;
  views.set(channel, held);
  held.users++;
  const giveBack = (): void => {
    if (--held.users > 0) return;
    views.delete(channel);
    held.view.close();
  };
  return [held.view, giveBack];
}

/** Renders again when rows come or go, or the view turns stale; not when a row's values change. */
export function useView(client: Client, channel: string, options: { keys?: readonly Key[] } = {}): ViewState & { view: View | undefined } {
  const [view, setView] = useState<View>();
  const keys = JSON.stringify({ keys: options.keys });
  useEffect(() => {
    const [borrowed, giveBack] = borrow(client, channel, keys);
    setView(borrowed);
    return giveBack;
  }, [client, channel, keys]);
  const subscribe = useCallback((listener: () => void) => view?.onState(listener) ?? nothing, [view]);
  const state = useSyncExternalStore(subscribe, () => view?.state ?? loading, () => loading);
  return { ...state, view };
}

/** Renders again when this row changes, at most once a frame. */
export function useRow(view: View | undefined, id: string): RowState | undefined {
  const subscribe = useCallback((listener: () => void) => view?.onRow(id, listener) ?? nothing, [view, id]);
  return useSyncExternalStore(subscribe, () => view?.get(id), () => undefined);
}

export function useStatus(client: Client): Status {
  const subscribe = useCallback((listener: () => void) => client.onStatus(listener), [client]);
  return useSyncExternalStore(subscribe, () => client.status, () => client.status);
}
