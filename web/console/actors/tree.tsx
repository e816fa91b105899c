import { useEffect, useMemo, useState } from "react";

import { count } from "../format";
import { asError, path } from "../node/api";
import { useSession } from "../node/session";
import type { Actor, Gathered } from "../node/types";
import { repeat } from "../node/use-poll";
import { Icon } from "../ui/icon";
import { Problem, Unanswered } from "../ui/notice";
import { ActorTable } from "./actor-table";
import { type Branches, flatten, graft, type Line, nameOf, root, stretchesFor, stride } from "./branches";

export function Tree() {
  const { api } = useSession();
  const [branches, setBranches] = useState<Branches>(new Map());
  const [open, setOpen] = useState<ReadonlySet<string>>(new Set([`${root}/pipelines`, `${root}/channels`, `${root}/streams`]));
  const [[first, last], setRange] = useState([0, 0]);
  const [{ error, unanswered }, setTrouble] = useState<{ error?: Error; unanswered?: string[] }>({});
  const lines = useMemo(() => flatten(branches, open), [branches, open]);
  const stretches = stretchesFor(lines.slice(first, last + 1), branches, open);

  useEffect(() => {
    const load = async (stretch: string, signal: AbortSignal) => {
      const [parent, after] = JSON.parse(stretch) as [string, string];
      try {
        const answer = await api.get<Actor & Gathered>(path`admin/actors?depth=1&limit=${2 * stride}&path=${parent}&after=${after}`, signal);
        const seenAt = performance.now();
        setBranches((known) => graft(known, answer, after, seenAt));
        setTrouble({ unanswered: answer.unanswered });
      } catch (reason) {
        // An actor that has ended goes with its parent's next answer.
        if (!signal.aborted && asError(reason).code !== "not_found") setTrouble({ error: asError(reason) });
      }
    };
    return repeat(1000, async (signal) => {
      await Promise.all(stretches.map((stretch) => load(stretch, signal)));
    });
  }, [api, stretches.join()]);

  const toggle = (branch: string) => {
    const next = new Set(open);
    if (next.delete(branch)) setBranches((known) => new Map([...known].filter(([parent]) => !`${parent}/`.startsWith(`${branch}/`))));
    else next.add(branch);
    setOpen(next);
  };
  const name = ({ actor, depth }: Line) => (
    <span className="branch" style={{ paddingLeft: 18 * depth }}>
      {actor.child_count > 0 ? (
        <button className="link" aria-expanded={open.has(actor.path)} onClick={() => toggle(actor.path)}>
          <Icon name="chevron" />
          {nameOf(actor)} <small>{count(actor.child_count)}</small>
        </button>
      ) : (
        <span className="leaf">{nameOf(actor)}</span>
      )}
    </span>
  );
  return (
    <>
      <Problem error={error} />
      <Unanswered nodes={unanswered} />
      <ActorTable items={lines} name={name} empty="Loading…" onRange={(from, to) => setRange([from, to])} />
    </>
  );
}
