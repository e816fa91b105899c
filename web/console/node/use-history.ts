import { useEffect, useState } from "react";

import { useSession } from "./session";

const kept = 120;

export interface Sample<T> {
  /** In epoch seconds, by the server's clock. */
  time: number;
  value: T;
}

/** The newest values that something has had. */
export function useHistory<T>(value: T | undefined): Sample<T>[] {
  const { clock } = useSession().client;
  const [history, setHistory] = useState<Sample<T>[]>([]);
  useEffect(() => {
    if (value === undefined) return;
    const time = clock.now() / 1000;
    // The clock steps when it is first set, and a chart needs its times in order.
    setHistory((past) => [...past.filter((sample) => sample.time < time && sample.time > time - 600).slice(1 - kept), { time, value }]);
  }, [clock, value]);
  return history;
}
