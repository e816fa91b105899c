import type { PropsWithChildren, ReactNode } from "react";

import { Badge } from "./notice";

export function Card({ title, tools, stale, children }: PropsWithChildren<{ title: string; tools?: ReactNode; stale?: boolean }>) {
  return (
    <section className={stale ? "card stale" : "card"} aria-label={title}>
      <header>
        <h2>{title}</h2>
        {stale && <Badge tone="warn">Stale</Badge>}
        {tools}
      </header>
      {children}
    </section>
  );
}

export function Tile({ label, value, hint }: { label: string; value: string; hint: string }) {
  return (
    <div className="card tile">
      <h2>{label}</h2>
      <strong title={value} style={{ fontSize: `clamp(13px, ${165 / value.length}cqi, 25px)` }}>{value}</strong>
      <span title={hint}>{hint}</span>
    </div>
  );
}

export function Facts({ facts }: { facts: [name: string, value: ReactNode][] }) {
  return (
    <dl className="facts">
      {facts.map(([name, value], index) => (
        <div key={index}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}
