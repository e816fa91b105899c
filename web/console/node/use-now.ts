import { useEffect, useState } from "react";

import { useSession } from "./session";

/** The server's time, renewed at a steady pace, and when a new link has set the clock. */
export function useNow(everyMs = 1000): number {
  const { client } = useSession();
  const [now, setNow] = useState(() => client.clock.now());
  useEffect(() => {
    const renew = () => setNow(client.clock.now());
    const [timer, stop] = [setInterval(renew, everyMs), client.onStatus(renew)];
    return () => {
      clearInterval(timer);
      stop();
    };
  }, [client, everyMs]);
  return now;
}
