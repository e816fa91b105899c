// The two ways to reach a node. A link is used once: when it ends, the client makes another.

import { TroupeError } from "./messages.js";

export interface Link {
  /** Only a WebSocket has it. */
  readonly send?: (message: object) => void;
  /** No event follows. */
  close(): void;
}

export interface LinkEvents {
  message(text: string): void;
  end(error: TroupeError, retryAfter?: number): void;
}

export function openSocket(url: URL, Socket: typeof WebSocket, events: LinkEvents): Link {
  const socket = new Socket(url.href.replace(/^http/, "ws"));
  socket.onmessage = (event) => {
    events.message(String(event.data));
  };
  socket.onerror = () => undefined; // a close follows
  socket.onclose = ({ code }) => {
    events.end(new TroupeError("unavailable", `the connection closed with code ${String(code)}`));
  };
  return {
    send(message) {
      socket.send(JSON.stringify({ v: 1, ...message }));
    },
    close() {
      socket.onmessage = socket.onclose = null;
      socket.close();
    },
  };
}

/** Returns the fault in an answer that is not a success. */
export async function refusalIn(response: Response): Promise<TroupeError> {
  const body = (await response.json().catch(() => ({}))) as { error?: { code: string; message: string } };
  return new TroupeError(body.error?.code ?? "unavailable", body.error?.message ?? `the answer was ${String(response.status)}`);
}

/** It reads the events with fetch, since EventSource can neither send a header nor say why it failed. */
export function openEvents(url: URL, headers: HeadersInit, events: LinkEvents): Link {
  const abort = new AbortController();
  let retryAfter = 0;
  const read = async (): Promise<never> => {
    const response = await fetch(url, { headers, signal: abort.signal });
    retryAfter = 1000 * Number(response.headers.get("Retry-After"));
    if (!response.ok || !response.body) throw await refusalIn(response);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const lines = chunk.value.split("\n");
      lines[0] = rest + (lines[0] ?? "");
      rest = lines.pop() ?? "";
      for (const line of lines) if (line.startsWith("data: ") && !abort.signal.aborted) events.message(line.slice(6));
    }
    throw new Error("the stream ended");
  };
  read().catch((error: unknown) => {
    if (abort.signal.aborted) return;
    events.end(error instanceof TroupeError ? error : new TroupeError("unavailable", String(error)), retryAfter);
  });
  return {
    close() {
      abort.abort();
    },
  };
}
