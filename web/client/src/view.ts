import type { Row, Rows, TroupeError } from "./messages.js";

export interface RowState {
  readonly row: Row;
  /** For each numeric field, the difference from the row's previous value. */
  readonly change: Readonly<Record<string, number>>;
  /** By the server's clock, in epoch ms. */
  readonly updatedAt: number;
}

export interface ViewState {
  /** Sorted. */
  readonly ids: readonly string[];
  /** The rows may be old or incomplete: nothing has come yet, the link is down, or the server says so. */
  readonly stale: boolean;
  readonly error?: TroupeError | undefined;
}

type Listener = () => void;

const nextFrame = (work: () => void): unknown =>
  typeof requestAnimationFrame === "function" ? requestAnimationFrame(work) : setTimeout(work, 0);

function difference(row: Row, before: Row | undefined): Record<string, number> {
  const change: Record<string, number> = {};
  for (const name in before) {
    const [value, old] = [row[name], before[name]];
    if (typeof value !== "number" || typeof old !== "number") continue;
    // Rounding takes off the noise of binary floating point. It is slow, and whole numbers have none.
    change[name] = Number.isInteger(value - old) ? value - old : Number((value - old).toFixed(9));
  }
  return change;
}

/** A live view. Listeners are called at most once a frame, and only those whose part has changed. */
export class View {
  /** When the last message came, by the server's clock. */
  updatedAt: number | undefined;
  state: ViewState = { ids: [], stale: true };

  private readonly rows = new Map<string, RowState>();
  private readonly listeners = new Map<string | symbol, Set<Listener>>();
  private readonly changed = new Set<string | symbol>();
  private position: { epoch: string; seq: number } | undefined;

  private static readonly anything = Symbol();
  private static readonly ownState = Symbol();

  /** @internal */
  constructor(readonly close: () => void) {}

  get(id: string): RowState | undefined {
    return this.rows.get(id);
  }

  /** Each of these returns the function that stops the listening. */
  onChange(listener: Listener): () => void {
    return this.listen(View.anything, listener);
  }

  onState(listener: Listener): () => void {
    return this.listen(View.ownState, listener);
  }

  onRow(id: string, listener: Listener): () => void {
    return this.listen(id, listener);
  }

  /** @internal */
  resumeFrom(): object {
    return this.position ?? {};
  }

  /** @internal Returns false, and forgets its position, if an update is missing. */
  apply({ type, epoch, prev, seq, payload, ts }: Rows & { ts: number }): boolean {
    if (type === "update" && (epoch !== this.position?.epoch || prev !== this.position.seq)) {
      this.position = undefined;
      this.interrupt();
      return false;
    }
    this.position = { epoch, seq };
    this.updatedAt = ts;
    const removed = type === "update" ? (payload.removed ?? []) : this.state.ids.filter((id) => !Object.hasOwn(payload.rows, id));
    let sameIds = true;
    for (const id of removed) {
      if (this.rows.delete(id)) sameIds = false;
      this.touch(id);
    }
    for (const [id, row] of Object.entries(payload.rows)) {
      const before = this.rows.get(id)?.row;
      if (type === "snapshot" && JSON.stringify(before) === JSON.stringify(row)) continue;
      sameIds &&= before !== undefined;
      this.rows.set(id, { row, change: difference(row, before), updatedAt: ts });
      this.touch(id);
    }
    this.setState({ ids: sameIds ? this.state.ids : [...this.rows.keys()].sort(), stale: payload.stale ?? false });
    return true;
  }

  /** @internal */
  interrupt(error?: TroupeError): void {
    this.setState({ ids: this.state.ids, stale: true, error });
  }

  private setState(state: ViewState): void {
    if (state.ids === this.state.ids && state.stale === this.state.stale && state.error === this.state.error) return;
    this.state = state;
    this.touch(View.ownState);
  }

  private listen(part: string | symbol, listener: Listener): () => void {
    const listeners = this.listeners.get(part) ?? new Set();
    this.listeners.set(part, listeners.add(listener));
    return () => {
      if (listeners.delete(listener) && listeners.size === 0) this.listeners.delete(part);
    };
  }

  private touch(part: string | symbol): void {
    if (this.changed.size === 0) {
      nextFrame(() => {
        const parts = [...this.changed];
        this.changed.clear();
        for (const changed of parts) for (const listener of [...(this.listeners.get(changed) ?? [])]) listener();
      });
    }
    this.changed.add(View.anything);
    if (this.listeners.has(part)) this.changed.add(part);
  }
}
