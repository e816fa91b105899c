import { useSession } from "../node/session";
import type { Summary } from "../node/types";
import { usePoll } from "../node/use-poll";
import { linkTo, useParameter } from "../route";
import { Empty } from "../ui/notice";
import { Pipeline } from "./pipeline";

const builtInViews = ["alarms", "devices"];

export function Pipelines() {
  const { about, views } = useSession();
  const stages = usePoll<{ pipelines: Summary[] | null }>(about && "admin/pipelines", 10_000).data?.pipelines ?? [];
  const granted = usePoll<{ views: string[] | null }>("v1/views", 10_000).data?.views ?? views;
  const names = [...new Set([...granted.filter((view) => !builtInViews.includes(view)), ...granted, ...stages.map(({ name }) => name)])];
  const asked = useParameter("name");
  const shown = names.find((name) => name === (asked ?? names[0]));
  if (names.length === 0) return <Empty>{about ? "This node has no pipelines. Start it with --config." : "This token grants no view."}</Empty>;
  return (
    <>
      <nav className="tabs" aria-label="Pipelines">
        {names.map((name) => (
          <a key={name} href={linkTo({ page: "pipelines", name })} aria-current={name === shown}>{name}</a>
        ))}
      </nav>
      {shown ? <Pipeline key={shown} name={shown} hasView={granted.includes(shown)} builtIn={builtInViews.includes(shown)} /> : <Empty>There is no pipeline named {asked}.</Empty>}
    </>
  );
}
