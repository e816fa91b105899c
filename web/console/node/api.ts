import { TroupeError } from "troupe-client";

export const base = new URL(".", location.href);

/** A template whose values are escaped for an address. */
export const path = (parts: TemplateStringsArray, ...values: (string | number)[]) => String.raw(parts, ...values.map(encodeURIComponent));

export const asError = (reason: unknown) =>
  reason instanceof TroupeError ? reason : new TroupeError("failed", reason instanceof Error ? reason.message : String(reason));

export const needsSignIn = (error?: TroupeError) => error?.code === "unauthorized" || error?.code === "token_expired";

/** The node's HTTP side. */
export class Api {
  constructor(readonly token: string) {}

  get<T>(route: string, signal?: AbortSignal): Promise<T> {
    return this.send("GET", route, undefined, signal);
  }

  async send<T>(method: string, route: string, body?: object, signal?: AbortSignal): Promise<T> {
    const response = await fetch(new URL(route, base), {
      method,
      headers: this.token ? { Authorization: `Bearer ${this.token}` } : {},
      body: body instanceof Blob ? body : JSON.stringify(body),
      signal: AbortSignal.any([AbortSignal.timeout(method === "GET" ? 30_000 : 90_000), ...(signal ? [signal] : [])]),
    }).catch(() => {
      throw new TroupeError("unavailable", "the node does not answer");
    });
    if (response.ok) return (await response.json()) as T;
    const { error } = (await response.json().catch(() => ({}))) as { error?: { code: string; message: string } };
    throw new TroupeError(error?.code ?? "unavailable", error?.message ?? `the answer was ${response.status}`);
  }
}
