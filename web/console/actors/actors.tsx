import { count, plural } from "../format";
import { path } from "../node/api";
import type { Found } from "../node/types";
import { usePoll } from "../node/use-poll";
import { amendRoute, useParameter } from "../route";
import { Card } from "../ui/card";
import { Problem, Unanswered } from "../ui/notice";
import { ActorTable } from "./actor-table";
import { root } from "./branches";
import { Tree } from "./tree";

export function Actors() {
  const [text = "", order = ""] = [useParameter("text"), useParameter("order")];
  const searching = Boolean(text || order);
  const { data, error } = usePoll<Found>(searching && path`admin/actors/search?limit=500&text=${text}&order=${order}`, 1500);
  const found = data && (data.count > data.actors.length ? `The first ${count(data.actors.length)} of ${count(data.count)} actors` : plural(data.count, "actor"));
  const tools = (
    <>
      <input type="search" aria-label="Search actors" placeholder="Search by path, kind or note" value={text} onChange={({ target }) => amendRoute({ text: target.value })} />
      <button aria-pressed={Boolean(order)} onClick={() => amendRoute({ order: order ? undefined : "busiest" })}>Busiest first</button>
    </>
  );
  return (
    <Card title={searching ? (found ?? "Searching…") : "Supervision tree"} tools={tools}>
      <Problem error={error} />
      <Unanswered nodes={data?.unanswered} />
      {searching ? (
        <ActorTable
          items={data?.actors.map((actor) => ({ actor })) ?? []}
          name={({ actor }) => <span title={actor.path}>{actor.path.replace(`${root}/`, "")}</span>}
          empty={data ? "No actor matches." : "Searching…"}
        />
      ) : (
        <Tree />
      )}
    </Card>
  );
}
