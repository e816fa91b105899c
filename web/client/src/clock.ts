/** The server's time. The machine's own clock may be wrong by hours, so only its rate is used. */
export class ServerClock {
  private offset = Date.now() - performance.now();

  now(): number {
    return performance.now() + this.offset;
  }

  /** Takes the time in a message that cannot have waited long. */
  set(ts: number, roundTrip = 0): void {
    this.offset = ts + roundTrip / 2 - performance.now();
  }

  /** Returns how long a message took. One from the future shows that the clock was behind, as after sleep. */
  delayOf(ts: number): number {
    if (ts > this.now()) this.set(ts);
    return Math.max(this.now() - ts, 0);
  }
}

/** The wait in ms before the next try: 1 s at first and 60 s at most, spread so that clients do not return together. */
export function backOff(failures: number, random = Math.random()): number {
  return Math.min(1000 * 2 ** failures, 30_000) * (1 + random);
}

/** Returns a JWT's expiry in epoch ms. */
export function expiryOf(token: string): number {
  try {
    const claims = JSON.parse(atob(token.split(".")[1]?.replaceAll("-", "+").replaceAll("_", "/") ?? "")) as { exp?: number };
    return (claims.exp ?? Infinity) * 1000;
  } catch {
    return Infinity; // the server says what is wrong with it
  }
}
