import type { PropsWithChildren } from "react";

import type { Action } from "../node/use-action";

export type Tone = "good" | "warn" | "bad" | "plain";

export function Badge({ tone, children }: PropsWithChildren<{ tone: Tone }>) {
  return <span className={`badge ${tone}`}>{children}</span>;
}

export function Notice({ tone, children }: PropsWithChildren<{ tone: Tone }>) {
  return (
    <p className={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      {children}
    </p>
  );
}

export function Problem({ error, children }: PropsWithChildren<{ error: Error | undefined }>) {
  return error && <Notice tone="bad">{error.message.replace(/\.?$/, ".")} {children}</Notice>;
}

export function Outcome({ of }: { of: Action }) {
  return of.done ? <Notice tone="good">{of.done}</Notice> : <Problem error={of.error} />;
}

export function Unanswered({ nodes = [] }: { nodes: string[] | undefined }) {
  return nodes.length > 0 && <Notice tone="warn">No answer from {nodes.join(", ")}, so this shows only the other nodes.</Notice>;
}

export function Empty({ children }: PropsWithChildren) {
  return (
    <div className="empty">
      <p>{children}</p>
    </div>
  );
}
