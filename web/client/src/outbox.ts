import { TroupeError } from "./messages.js";

export interface Publish {
  readonly id: number;
  readonly topic: string;
  readonly payload: readonly object[];
}

interface Waiting extends Publish {
  sent: boolean;
  resolve(): void;
  reject(error: TroupeError): void;
}

/** The publishes that are not yet acknowledged. */
export class Outbox {
  private readonly waiting = new Map<unknown, Waiting>();
  private events = 0;
  private lastId = 0;

  constructor(private readonly limit: number) {}

  add(topic: string, payload: readonly object[]): Promise<void> {
    if (this.events > 0 && this.events + payload.length > this.limit) {
      return Promise.reject(new TroupeError("buffer_full", `${String(this.events)} events are already waiting`));
    }
    this.events += payload.length;
    const id = ++this.lastId;
    return new Promise((resolve, reject) => this.waiting.set(id, { id, topic, payload, sent: false, resolve, reject }));
  }

  /** Returns the next publish that has not been sent, which now counts as sent. */
  take(): Publish | undefined {
    for (const publish of this.waiting.values()) {
      if (publish.sent) continue;
      publish.sent = true;
      return { id: publish.id, topic: publish.topic, payload: publish.payload };
    }
    return undefined;
  }

  settle(id: unknown, error?: TroupeError): void {
    const publish = this.waiting.get(id);
    if (!publish) return;
    this.waiting.delete(id);
    this.events -= publish.payload.length;
    if (error) publish.reject(error);
    else publish.resolve();
  }

  /** Sending these again could count them twice, so that is left to the caller. */
  abandonSent(): void {
    const error = new TroupeError("unconfirmed", "the connection ended before the acknowledgement; the events may be stored");
    for (const { id, sent } of this.waiting.values()) if (sent) this.settle(id, error);
  }

  abandonAll(error: TroupeError): void {
    this.abandonSent();
    for (const id of this.waiting.keys()) this.settle(id, error);
  }
}
