import { backOff, expiryOf, ServerClock } from "./clock.js";
import { type Link, type LinkEvents, openEvents, openSocket, refusalIn } from "./links.js";
import { type Key, type Message, parse, TroupeError } from "./messages.js";
import { Outbox } from "./outbox.js";
import { View } from "./view.js";

export interface Options {
  /** A function is called before each connection, and again before its token expires. */
  token?: string | (() => string | Promise<string>) | undefined;
  /** A new connection with the same id, tenant and subject closes this one. */
  clientId?: string;
  /** How many events may wait for their acknowledgement. The default is 10,000. */
  bufferLimit?: number;
  /** For a runtime that has none of its own. Without any, the client uses SSE. */
  WebSocket?: typeof WebSocket;
}

export interface Status {
  /** "closed" is for good. */
  readonly state: "connecting" | "websocket" | "sse" | "closed";
  readonly error?: TroupeError | undefined;
}

interface Subscription {
  keys: readonly Key[] | undefined;
  view?: View;
  records?: (records: unknown[], skipped: number) => void;
  failed?: ((error: TroupeError) => void) | undefined;
  /** It has been asked for anew, so what was still on its way counts for nothing. */
  asking?: boolean;
}

const connectTime = 10_000;
/** A client whose messages take this long pauses until it has read them all, and then gets the changes merged. */
const behindAfter = 2000;
const finalCodes = new Set(["unauthorized", "forbidden", "replaced"]);

/** One connection to a Troupe node that mends itself. */
export class Client {
  status: Status = { state: "connecting" };
  readonly clock = new ServerClock();

  private readonly base: URL;
  private readonly outbox: Outbox;
  private readonly subscriptions = new Map<string, Subscription>();
  private readonly listeners = new Set<() => void>();
  private readonly timers = new Map<string, ReturnType<typeof setTimeout>>();
  private link: Link | undefined;
  private attempt = 0;
  private token = "";
  private heartbeat = connectTime;
  private failures = 0;
  private timeoutMultiplier = 1;
  private socketFailures = 0; // in a row, while plain HTTP worked
  private pingedAt: number | undefined;
  private behind = false;
  private paused = false;
  private posting = false;
  private posts = new AbortController();
  private report = { delay_ms: 0, reconnects: 0 };

  constructor(
    url: string | URL,
    private readonly options: Options = {},
  ) {
    this.base = new URL(String(url).replace(/^ws/, "http").replace(/\/?$/, "/"));
    this.outbox = new Outbox(options.bufferLimit ?? 10_000);
    if (typeof document === "object") document.addEventListener("visibilitychange", this.pace);
    this.after("connect", 0, () => this.connect());
  }

  /** Subscribes to a pipeline's live view, or to `<pipeline>/buckets`. */
  view(channel: string, { keys }: { keys?: readonly Key[] | undefined } = {}): View {
    const view: View = new View(() => {
      this.remove(channel, subscription);
    });
    const subscription = this.add(channel, { keys, view, failed: view.interrupt.bind(view) });
    return view;
  }

  /** Follows a topic from now on, and returns the function that stops. Records that pass while offline are missed. */
  feed(topic: string, records: NonNullable<Subscription["records"]>, options: { keys?: readonly Key[]; failed?: Subscription["failed"] } = {}): () => void {
    const subscription = this.add(`topic:${topic}`, { keys: options.keys, failed: options.failed, records });
    return () => {
      this.remove(`topic:${topic}`, subscription);
    };
  }

  /** Resolves once the events are stored. While offline, they wait. */
  publish(topic: string, events: readonly object[]): Promise<void> {
    if (this.status.state === "closed") return Promise.reject(new TroupeError("closed", "the client is closed"));
    const stored = this.outbox.add(topic, events);
    void this.flush();
    return stored;
  }

  onStatus(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  close(error?: TroupeError): void {
    this.disconnect({ state: "closed", error });
    this.outbox.abandonAll(error ?? new TroupeError("closed", "the client is closed"));
    if (typeof document === "object") document.removeEventListener("visibilitychange", this.pace);
  }

  private add(channel: string, subscription: Subscription): Subscription {
    if (!/^[!-~]{1,256}$/.test(channel)) throw new TroupeError("bad_request", `"${channel}" is not a channel's name`);
    if (this.subscriptions.has(channel)) throw new TroupeError("bad_request", `this client already follows ${channel}`);
    this.subscriptions.set(channel, subscription);
    this.ask(channel, subscription);
    return subscription;
  }

  private remove(channel: string, subscription: Subscription): void {
    if (this.subscriptions.get(channel) !== subscription) return;
    this.subscriptions.delete(channel);
    this.change({ type: "unsubscribe", channel });
  }

  private request(channel: string, { keys, view }: Subscription): object {
    return { type: "subscribe", channel, keys, ...view?.resumeFrom() };
  }

  private ask(channel: string, subscription: Subscription): void {
    subscription.asking = true;
    this.change(this.request(channel, subscription));
    if (this.paused) this.change({ type: "pause", channel });
  }

  /** An event stream cannot be told anything, so it is opened again. */
  private change(message: object): void {
    if (this.status.state === "websocket") this.link?.send?.(message);
    else if (this.status.state === "sse" || (this.link && !this.link.send)) this.after("connect", 0, () => this.connect());
  }

  private async connect(): Promise<void> {
    this.link?.close();
    this.link = undefined;
    const attempt = ++this.attempt;
    this.after("silence", connectTime, this.silent);
    await this.renewToken();
    if (attempt !== this.attempt) return;
    const Socket = this.options.WebSocket ?? (typeof WebSocket === "function" ? WebSocket : undefined);
    const events: LinkEvents = { message: this.receive, end: this.lose };
    if (Socket && this.socketFailures < 2) {
      this.link = openSocket(new URL("ws", this.base), Socket, events);
      return;
    }
    const url = new URL("v1/sse", this.base);
    for (const [channel, subscription] of this.subscriptions) url.searchParams.append("subscribe", JSON.stringify(this.request(channel, subscription)));
    url.searchParams.set("client_id", this.options.clientId ?? "");
    this.link = openEvents(url, this.headers(), events);
  }

  private async renewToken(): Promise<void> {
    const { token = "" } = this.options;
    this.token = typeof token === "string" ? token : await token();
  }

  private headers(): HeadersInit {
    return this.token ? { Authorization: `Bearer ${this.token}` } : {};
  }

  private readonly receive = (text: string): void => {
    let message: Message | undefined;
    try {
      message = parse(text);
    } catch (error) {
      this.lose(new TroupeError("bad_message", String(error)));
      return;
    }
    if (message?.type === "hello") this.greet(message);
    if (message && "channel" in message) this.timeoutMultiplier = 1;
    this.after("silence", 1.5 * this.heartbeat * this.timeoutMultiplier, this.silent);
    if (message && message.type !== "hello") this.handle(message);
  };

  private greet({ ts, heartbeat_ms }: Message & { type: "hello" }): void {
    this.clock.set(ts);
    this.heartbeat = heartbeat_ms;
    this.paused = this.behind = false;
    this.setStatus({ state: this.link?.send ? "websocket" : "sse" });
    if (this.link?.send) {
      this.socketFailures = 0;
      this.link.send({ type: "auth", token: this.token, client_id: this.options.clientId });
      for (const [channel, subscription] of this.subscriptions) this.ask(channel, subscription);
    }
    this.pace();
    this.planRenewal();
    this.after("beat", this.heartbeat, this.beat);
    // Only a link that lasts starts the back-off over, or a node that refuses the token would be hammered.
    this.after("lasting", 3000, () => (this.failures = 0));
    void this.flush();
  }

  private handle(message: Exclude<Message, { type: "hello" }>): void {
    const subscription = "channel" in message ? this.subscriptions.get(message.channel ?? "") : undefined;
    switch (message.type) {
      case "snapshot":
      case "update":
        if (subscription?.view?.apply(message)) subscription.asking = false;
        else if (subscription && !subscription.asking) this.ask(message.channel, subscription);
        this.measure(message.ts);
        break;
      case "records":
        this.measure(message.ts);
        if (message.payload.length > 0 || message.skipped > 0) subscription?.records?.(message.payload, message.skipped);
        break;
      case "ack":
        this.outbox.settle(message.id);
        break;
      case "ping":
        this.link?.send?.({ type: "pong" });
        break;
      case "pong":
        this.ponged(message.ts);
        break;
      case "error":
        this.refused(new TroupeError(message.code, message.message), message, subscription);
    }
  }

  private refused(error: TroupeError, { id, channel }: { id?: unknown; channel?: string }, subscription?: Subscription): void {
    if (id !== undefined) this.outbox.settle(id, error);
    else if (channel === undefined) this.lose(error);
    else if (subscription) {
      subscription.failed?.(error);
      if (error.code !== "unavailable") return;
      this.after(`retry ${channel}`, backOff(1), () => {
        if (this.subscriptions.get(channel) === subscription) this.ask(channel, subscription);
      });
    }
  }

  private measure(ts: number): void {
    const delay = this.clock.delayOf(ts);
    this.report.delay_ms = Math.max(this.report.delay_ms, Math.round(delay));
    if (delay < behindAfter || this.behind || !this.link?.send) return;
    this.behind = true;
    this.pace();
    this.ping(); // its answer comes behind all that was sent before the pause
  }

  private ping(): void {
    this.pingedAt ??= performance.now();
    this.link?.send?.({ type: "ping" });
  }

  private ponged(ts: number): void {
    const roundTrip = performance.now() - (this.pingedAt ?? -Infinity);
    if (roundTrip < behindAfter / 2) this.clock.set(ts, roundTrip);
    this.pingedAt = undefined;
    this.behind = false;
    this.pace();
  }

  private readonly pace = (): void => {
    const paused = this.behind || (typeof document === "object" && document.hidden);
    if (paused === this.paused || this.status.state !== "websocket") return;
    this.paused = paused;
    for (const channel of this.subscriptions.keys()) this.change({ type: paused ? "pause" : "resume", channel });
  };

  private readonly beat = (): void => {
    const report = { type: "report", ...this.report };
    this.report = { delay_ms: 0, reconnects: 0 };
    this.ping();
    if (this.link?.send) this.link.send(report);
    else this.post("v1/reports", report).catch(() => undefined); // it is only a measurement
    this.after("beat", this.heartbeat, this.beat);
  };

  private planRenewal(): void {
    const left = expiryOf(this.token) - this.clock.now();
    if (typeof this.options.token !== "function" || left > 2 ** 31) return;
    this.after("renew", Math.max(left - Math.min(left / 2, 30_000), 250), async () => {
      const attempt = this.attempt;
      if (!this.link?.send) return this.connect();
      await this.renewToken();
      if (attempt !== this.attempt) return;
      this.change({ type: "auth", token: this.token });
      this.planRenewal();
    });
  }

  private async flush(): Promise<void> {
    while (!this.posting && (this.status.state === "websocket" || this.status.state === "sse")) {
      const publish = this.outbox.take();
      if (!publish) return;
      if (this.link?.send) {
        this.link.send({ type: "publish", ...publish });
        continue;
      }
      this.posting = true; // one at a time, to keep their order
      const error = await this.post(`v1/topics/${encodeURIComponent(publish.topic)}`, publish.payload).catch(
        (reason: unknown) => new TroupeError("unconfirmed", String(reason)),
      );
      this.outbox.settle(publish.id, error);
      this.posting = false;
    }
  }

  private async post(path: string, body: object): Promise<TroupeError | undefined> {
    const response = await fetch(new URL(path, this.base), { method: "POST", headers: this.headers(), body: JSON.stringify(body), signal: this.posts.signal });
    return response.ok ? undefined : refusalIn(response);
  }

  private readonly silent = (): void => {
    // Part of a message cannot be seen, so this may be a long snapshot on a slow link.
    const awaited = [...this.subscriptions.values()].some(({ asking }) => asking);
    if (awaited && this.status.state !== "connecting") this.timeoutMultiplier = Math.min(2 * this.timeoutMultiplier, 16);
    this.lose(new TroupeError("timed_out", "the node has gone silent"));
  };

  private readonly lose = (error: TroupeError, retryAfter = 0): void => {
    if (this.status.state === "closed") return;
    if (finalCodes.has(error.code) || (error.code === "token_expired" && typeof this.options.token !== "function")) {
      this.close(error);
      return;
    }
    if (this.status.state !== "connecting") this.report.reconnects++;
    if (this.link && !this.link.send) this.socketFailures = 0; // the network may have changed
    else if (this.link && this.status.state === "connecting") void this.suspectSockets();
    this.disconnect({ state: "connecting", error });
    this.after("connect", Math.max(backOff(this.failures++), retryAfter), () => this.connect());
  };

  /** A socket that fails while HTTP works may be blocked on the way. */
  private async suspectSockets(): Promise<void> {
    const response = await fetch(new URL("healthz", this.base)).catch(() => undefined);
    if (response?.ok) this.socketFailures++;
  }

  private disconnect(status: Status): void {
    this.attempt++;
    this.link?.close();
    this.link = this.pingedAt = undefined;
    for (const timer of this.timers.values()) clearTimeout(timer);
    this.timers.clear();
    this.outbox.abandonSent();
    this.posts.abort(); // or one that hangs would hold up the rest
    this.posts = new AbortController();
    for (const { view } of this.subscriptions.values()) view?.interrupt(status.state === "closed" ? status.error : undefined);
    this.setStatus(status);
  }

  private setStatus(status: Status): void {
    this.status = status;
    for (const listener of [...this.listeners]) listener();
  }

  /** Sets the timer of this name, in place of any earlier setting. If its work fails, so does the link. */
  private after(name: string, ms: number, work: () => unknown): void {
    if (this.status.state === "closed") return;
    clearTimeout(this.timers.get(name));
    const run = async (): Promise<unknown> => await work();
    const timer = setTimeout(() => {
      run().catch((error: unknown) => {
        this.lose(new TroupeError("unavailable", String(error)));
      });
    }, ms);
    this.timers.set(name, timer);
  }
}
