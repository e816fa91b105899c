import { count, duration, rate, sum, words } from "../format";
import { useSession } from "../node/session";
import { useHistory } from "../node/use-history";
import { usePoll } from "../node/use-poll";
import { Card, Tile } from "../ui/card";
import { Chart } from "../ui/chart";
import { Badge, Empty, Problem, Unanswered } from "../ui/notice";
import { type Column, Table } from "../ui/table";
import { LimitsForm } from "./limits-form";
import { Ocr } from "./ocr";
import { type Admission, type Kind, kindNames, kinds, type NodeLoad, type Queue } from "./types";

const refusals = (nodes: NodeLoad[], kind: Kind) => sum(nodes.flatMap(({ work }) => Object.values(work[kind].refused)));
const state = (now: string, usual: string) => <Badge tone={now === usual ? "good" : "warn"}>{words(now)}</Badge>;

const queueColumns: Column<Queue & { profile: string; node: string }>[] = [
  { title: "Profile", width: 104, cell: ({ profile }) => <b>{profile}</b> },
  { title: "Node", width: 90, cell: ({ node }) => <span className="muted">{node}</span> },
  { title: "Mode", width: 100, cell: ({ mode }) => state(mode, "normal") },
  { title: "Breaker", width: 96, cell: ({ breaker }) => state(breaker, "closed") },
  { title: "Waiting", width: 68, numeric: true, cell: ({ waiting }) => count(waiting) },
  { title: "Delay", width: 72, numeric: true, cell: ({ mean_delay_ms }) => duration(mean_delay_ms) },
];

export function Load() {
  const profiles = useSession().about?.profiles.map(({ name }) => name) ?? [];
  const { data, error, refresh } = usePoll<Admission>("admin/limits");
  const history = useHistory(data?.nodes);
  if (!data) return error ? <Problem error={error} /> : <Empty>Loading…</Empty>;

  const { limits, nodes, unanswered } = data;
  const pressed = nodes.filter(({ pressure }) => pressure !== "easy");
  const refused = (kind: Kind) =>
    history.map(({ time, value }, index) => {
      const before = history[index - 1];
      return before ? Math.max(refusals(value, kind) - refusals(before.value, kind), 0) / (time - before.time) : 0;
    });
  return (
    <>
      <Problem error={error} />
      <Unanswered nodes={unanswered} />
      <div className={error ? "tiles stale" : "tiles"}>
        <Tile label="CPU pressure" value={pressed[0]?.pressure ?? "easy"} hint={`on ${pressed.map(({ node }) => node).join(", ") || "every node"}`} />
        {kindNames.map((kind) => {
          const allowed = sum(nodes.map(({ work }) => work[kind].allowed_rate ?? Infinity));
          const hint = `${allowed < Infinity ? `of ${rate(allowed)}/s` : "no limit"} · ${count(refusals(nodes, kind))} refused`;
          return <Tile key={kind} label={kinds[kind]} value={`${rate(sum(nodes.map(({ work }) => work[kind].actual_rate)))}/s`} hint={hint} />;
        })}
      </div>
      <div className="columns">
        <div className="stack">
          <Card title="Refusals, a second" stale={Boolean(error)}>
            <Chart height={150} times={history.map(({ time }) => time)} series={kindNames.map((kind) => ({ label: kinds[kind], values: refused(kind) }))} />
          </Card>
          <LimitsForm limits={limits} onSaved={refresh} />
        </div>
        <div className="stack">
          <Card title="OCR queues" stale={Boolean(error)}>
            <Table
              label="OCR queues"
              items={nodes.flatMap(({ node, ocr }) => Object.entries(ocr).map(([profile, queue]) => ({ ...queue, profile, node })))}
              columns={queueColumns}
              empty="No node has OCR. Add `ocr: {}` to the configuration."
            />
          </Card>
          {profiles.length > 0 && <Ocr profiles={profiles} />}
        </div>
      </div>
    </>
  );
}
