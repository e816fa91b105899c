import { useState } from "react";

import { plural } from "../format";
import { path } from "../node/api";
import { useSession } from "../node/session";
import type { Actor, Shard } from "../node/types";
import { useAction } from "../node/use-action";
import { usePoll } from "../node/use-poll";
import { linkTo } from "../route";
import { Card } from "../ui/card";
import { Notice, Problem } from "../ui/notice";

export function Crash({ shard }: { shard: Shard | undefined }) {
  const { api } = useSession();
  const action = useAction();
  const [victim, setVictim] = useState<Actor>();
  const now = usePoll<Actor>(victim && path`admin/actors?depth=0&path=${victim.path}`, 500).data;
  if (!shard) return null;

  const target = `/node/pipelines/${shard.pipeline}/window/${shard.partition}`;
  const crash = async () => {
    const before = await api.get<Actor>(path`admin/actors?depth=0&path=${target}`);
    await api.send("POST", path`admin/actors/restart?path=${target}`);
    setVictim(before);
  };
  const recovered = victim && now && now.restarts > victim.restarts && !now.down;
  return (
    <Card title="Supervision" tools={<button disabled={action.busy} onClick={() => action.run(crash)}>Crash an actor</button>}>
      <p className="muted">
        Crash <a href={linkTo({ page: "actors", text: target })}>shard {shard.partition} of {shard.pipeline}</a> and watch it come back from its last commit.
      </p>
      <Problem error={action.error} />
      {victim && <Notice tone={recovered ? "good" : "warn"}>{recovered ? `Recovered, after ${plural(now.restarts, "restart")} in all.` : "Crashed. Its supervisor is restarting it…"}</Notice>}
    </Card>
  );
}
