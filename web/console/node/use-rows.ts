import { useEffect, useState } from "react";
import type { Key, Row, TroupeError } from "troupe-client";

import { useSession } from "./session";

export interface Rows<T> {
  ids: readonly string[];
  /** In the order of the ids. */
  rows: T[];
  /** Nothing has come yet, which is not the same as being stale. */
  loading?: boolean;
  stale: boolean;
  error?: TroupeError | undefined;
}

/** A whole live view, at a pace that can be read however fast it changes. */
export function useRows<T = Row>(channel: string | false, everyMs: number, keys?: readonly Key[]): Rows<T> {
  const { client } = useSession();
  const [state, setState] = useState<Rows<T>>({ ids: [], rows: [], loading: true, stale: false });
  useEffect(() => {
    if (!channel) return;
    const view = client.view(channel, { keys });
    let timer: number | undefined;
    let shownAt = -Infinity;
    const show = () => {
      [timer, shownAt] = [undefined, performance.now()];
      setState({ ...view.state, rows: view.state.ids.map((id) => view.get(id)?.row as T) });
    };
    const stop = view.onChange(() => (timer ??= setTimeout(show, Math.max(shownAt + everyMs - performance.now(), 0))));
    return () => {
      stop();
      clearTimeout(timer);
      view.close();
    };
  }, [client, channel, everyMs, JSON.stringify(keys)]);
  return state;
}
