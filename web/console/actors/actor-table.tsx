import type { ReactNode } from "react";

import { ago, count, rate } from "../format";
import { path } from "../node/api";
import { useSession } from "../node/session";
import type { Actor } from "../node/types";
import { useAction } from "../node/use-action";
import { useNow } from "../node/use-now";
import { Badge, Outcome } from "../ui/notice";
import { type Column, Table } from "../ui/table";
import { idOf } from "./branches";

interface Props<T> {
  items: T[];
  name: (item: T) => ReactNode;
  empty: string;
  onRange?: (first: number, last: number) => void;
}

export function ActorTable<T extends { actor: Actor }>({ name, ...table }: Props<T>) {
  const { api } = useSession();
  const [action, now] = [useAction(), useNow()];
  const restart = (actor: Actor) => {
    const node = actor.node.includes(",") ? "" : actor.node; // one line may stand for the same actor on every node
    action.run(() => api.send("POST", path`admin/actors/restart?path=${actor.path}&node=${node}`), `Restarted ${actor.path}.`);
  };
  const remark = ({ last_failure, failed_at, note }: Actor) =>
    last_failure && failed_at ? <span className="failure" title={last_failure}>{last_failure}, {ago(failed_at, now)}</span> : <span className="muted" title={note}>{note}</span>;
  const columns: Column<T>[] = [
    { title: "Actor", width: 240, cell: name },
    { title: "Kind", width: 96, cell: ({ actor }) => (actor.down ? <Badge tone="bad">down</Badge> : <span className="muted">{actor.kind}</span>) },
    { title: "Node", width: 100, cell: ({ actor }) => <span className="muted">{actor.node}</span> },
    { title: "Mailbox", width: 72, numeric: true, cell: ({ actor }) => count(actor.mailbox) },
    { title: "Rate", width: 76, numeric: true, cell: ({ actor }) => (actor.rate ? `${rate(actor.rate)}/s` : <span className="muted">–</span>) },
    { title: "Restarts", width: 76, numeric: true, cell: ({ actor }) => count(actor.restarts) },
    { title: "Last failure or note", width: 240, cell: ({ actor }) => remark(actor) },
    {
      title: "",
      width: 84,
      numeric: true,
      cell: ({ actor }) => actor.kind !== "group" && <button className="small" aria-label={`Restart ${actor.path}`} onClick={() => restart(actor)}>Restart</button>,
    },
  ];
  return (
    <>
      <Table {...table} label="Actors" columns={columns} height="max(320px, 100dvh - 220px)" keyOf={({ actor }) => idOf(actor)} />
      <Outcome of={action} />
    </>
  );
}
