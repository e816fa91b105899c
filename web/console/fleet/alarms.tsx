import { ago, count, showName, words } from "../format";
import { path } from "../node/api";
import { useSession } from "../node/session";
import { useAction } from "../node/use-action";
import { useNow } from "../node/use-now";
import type { Rows } from "../node/use-rows";
import { Card } from "../ui/card";
import { Badge, Problem } from "../ui/notice";
import { type Alarm, type Machine, nameOf } from "./types";

const mostShown = 30;

interface Props {
  alarms: Rows<Alarm>;
  find: (device: string) => Machine | undefined;
  onSelect: (device: string) => void;
}

export function Alarms({ alarms: { rows: alarms, stale, loading }, find, onSelect }: Props) {
  const { api } = useSession();
  const [action, now] = [useAction(), useNow()];
  const newest = alarms.toSorted((a, b) => Number(a.since < b.since) - Number(a.since > b.since));
  const open = newest.filter(({ acknowledged }) => !acknowledged);
  return (
    <Card title="Alarms" stale={stale} tools={<Badge tone={open.length > 0 ? "bad" : "good"}>{count(open.length)} open</Badge>}>
      <Problem error={action.error} />
      {alarms.length === 0 && <p className="muted">{loading || stale ? "Waiting for the node…" : "No alarm is raised."}</p>}
      <ul className="list short">
        {[...open, ...newest.filter(({ acknowledged }) => acknowledged)].slice(0, mostShown).map(({ id, alarm, key, since, acknowledged }) => {
          const device = showName(key);
          return (
            <li key={id} className="row">
              <span className="grow">
                <button className="link" onClick={() => onSelect(device)}><b>{nameOf(find(device) ?? { device })}</b></button>
                <br />
                <span className="muted">{words(alarm)}, {ago(since, now)}</span>
              </span>
              {acknowledged ? (
                <span title={`By ${acknowledged.by}, ${ago(acknowledged.at, now)}`}><Badge tone="plain">Acknowledged</Badge></span>
              ) : (
                <button className="small" onClick={() => action.run(() => api.send("POST", path`admin/alarms/${id}/ack`, {}))}>Acknowledge</button>
              )}
            </li>
          );
        })}
      </ul>
    </Card>
  );
}
