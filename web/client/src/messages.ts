// The server's messages, and the checks that they must pass before anything is believed.

export type Row = Readonly<Record<string, unknown>>;

/** A value of a pipeline's first key field, or the values of its first few. */
export type Key = string | number | boolean | null | readonly (string | number | boolean | null)[];

export interface Rows {
  type: "snapshot" | "update";
  channel: string;
  epoch: string;
  prev?: number;
  seq: number;
  payload: { rows: Record<string, Row>; removed?: string[]; stale?: boolean };
}

export interface Records {
  type: "records";
  channel: string;
  payload: unknown[];
  skipped: number;
}

export type Message = { ts: number; id?: unknown } & (
  | Rows
  | Records
  | { type: "hello"; node: string; heartbeat_ms: number }
  | { type: "ack" | "ping" | "pong" }
  | { type: "error"; code: string; message: string; channel?: string }
);

export class TroupeError extends Error {
  override readonly name = "TroupeError";

  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

const isObject = (v: unknown): v is Record<string, unknown> => typeof v === "object" && v !== null && !Array.isArray(v);
const isText = (v: unknown): v is string => typeof v === "string";
const isCount = (v: unknown): v is number => Number.isSafeInteger(v) && (v as number) >= 0;

function hasRows({ channel, epoch, seq, payload }: Record<string, unknown>): boolean {
  if (!isText(channel) || !isText(epoch) || !isCount(seq) || !isObject(payload) || !isObject(payload.rows)) return false;
  const { rows, removed = [], stale = false } = payload;
  return Object.values(rows).every(isObject) && Array.isArray(removed) && removed.every(isText) && typeof stale === "boolean";
}

const checks = new Map<unknown, (m: Record<string, unknown>) => boolean>([
  ["hello", (m) => isText(m.node) && isCount(m.heartbeat_ms)],
  ["snapshot", hasRows],
  ["update", (m) => hasRows(m) && isCount(m.prev)],
  ["records", (m) => isText(m.channel) && Array.isArray(m.payload) && isCount(m.skipped)],
  ["error", (m) => isText(m.code) && isText(m.message) && isText(m.channel ?? "")],
  ["ack", () => true],
  ["ping", () => true],
  ["pong", () => true],
]);

/** Returns nothing for a type that a later server may have added, and throws for a broken message. */
export function parse(text: string): Message | undefined {
  const message: unknown = JSON.parse(text);
  if (isObject(message) && message.v === 1 && isCount(message.ts)) {
    const check = checks.get(message.type);
    if (!check) return undefined;
    if (check(message)) return message as unknown as Message;
  }
  throw new TroupeError("bad_message", `the server sent ${text.slice(0, 200)}`);
}
