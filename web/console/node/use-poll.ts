import { useCallback, useEffect, useState } from "react";
import type { TroupeError } from "troupe-client";

import { asError } from "./api";
import { useSession } from "./session";

export interface Polled<T> {
  /** The last good answer, which outlives an error. */
  data?: T | undefined;
  error?: TroupeError | undefined;
}

/** Runs work now, and again a while after each run ends, until the returned function is called. A hidden page rests. */
export function repeat(everyMs: number, work: (signal: AbortSignal) => Promise<void>): () => void {
  const abort = new AbortController();
  let timer: number | undefined;
  const run = async (first = false) => {
    if (first || !document.hidden) await work(abort.signal);
    if (!abort.signal.aborted && everyMs < Infinity) timer = setTimeout(() => void run(), everyMs);
  };
  void run(true);
  return () => {
    abort.abort();
    clearTimeout(timer);
  };
}

/** Keeps asking for a route, if there is one, unless the token does not grant it. */
export function usePoll<T>(route: string | false | undefined, everyMs = 1000): Polled<T> & { refresh: () => void } {
  const { api } = useSession();
  const [state, setState] = useState<Polled<T> & { route?: string }>({});
  const [round, setRound] = useState(0);
  useEffect(() => {
    if (!route) return;
    const stop = repeat(everyMs, async (signal) => {
      try {
        const data = await api.get<T>(route, signal);
        if (!signal.aborted) setState({ route, data });
      } catch (reason) {
        if (signal.aborted) return;
        const error = asError(reason);
        setState((last) => ({ route, error, data: last.route === route ? last.data : undefined }));
        if (error.code === "forbidden") stop();
      }
    });
    return stop;
  }, [api, route, everyMs, round]);
  const refresh = useCallback(() => setRound((n) => n + 1), []);
  return { ...(state.route === route && state), refresh };
}
