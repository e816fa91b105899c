import { type ReactNode, useState } from "react";

import { count } from "../format";
import { path } from "../node/api";
import type { Summary } from "../node/types";
import { usePoll } from "../node/use-poll";
import { Card, Facts } from "../ui/card";
import { Dialog } from "../ui/dialog";
import { Badge, Empty, Problem } from "../ui/notice";

const rejectsShown = 200;

interface Reject {
  reason: string;
  detail?: string;
  topic: string;
  partition: number;
  offset: number;
  excerpt?: string;
}

export function Accounting({ summary }: { summary: Summary }) {
  const [reason, setReason] = useState<string>();
  const { name, read, counted, filtered, set_aside, written, lag, complete } = summary;
  return (
    <Card title="Every record" tools={!complete && <Badge tone="warn">partial</Badge>}>
      <div className="meter" aria-hidden>
        <i className="counted" style={{ flexGrow: counted }} />
        {filtered > 0 && <i className="filtered" style={{ flexGrow: filtered }} />}
        {read > counted + filtered && <i className="rejected" style={{ flexGrow: read - counted - filtered }} />}
      </div>
      <Facts
        facts={[
          ["Read", <b>{count(read)}</b>],
          ["Counted", count(counted)],
          ["Filtered out", count(filtered)],
          ...Object.entries(set_aside).map(([why, n]): [string, ReactNode] => [
            `Rejected as ${why}`,
            n > 0 ? <button className="link failure" aria-label={`Show the ${why} records`} onClick={() => setReason(why)}>{count(n)} ›</button> : "0",
          ]),
          ["Not yet committed", count(lag)],
          ["Rows written", count(written)],
        ]}
      />
      {summary.input_problems?.map((problem) => <p key={problem} className="muted">{problem}.</p>)}
      {reason && <Rejects name={name} reason={reason} onClose={() => setReason(undefined)} />}
    </Card>
  );
}

function Rejects({ name, reason, onClose }: { name: string; reason: string; onClose: () => void }) {
  const { data, error } = usePoll<{ records: Reject[] }>(path`admin/pipelines/${name}/rejects?limit=5000`, Infinity);
  const rejects = data?.records.filter((reject) => reject.reason === reason).slice(0, rejectsShown);
  return (
    <Dialog title={`The newest ${reason} records`} onClose={onClose}>
      <Problem error={error} />
      {!error && !rejects?.length && <Empty>{rejects ? "There is none among the newest rejects." : "Loading…"}</Empty>}
      <ul className="list">
        {rejects?.map(({ detail, topic, partition, offset, excerpt }, index) => (
          <li key={index} className="stack tight">
            <span>{detail}</span>
            <code>{excerpt}</code>
            <span className="muted">{topic}, partition {partition}, offset {offset}</span>
          </li>
        ))}
      </ul>
    </Dialog>
  );
}
