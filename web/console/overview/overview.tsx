import { count, duration, plural, rate, sum } from "../format";
import type { Cluster, Summary } from "../node/types";
import { useHistory } from "../node/use-history";
import { usePoll } from "../node/use-poll";
import { Card, Tile } from "../ui/card";
import { Chart } from "../ui/chart";
import { Empty, Problem, Unanswered } from "../ui/notice";
import { Crash } from "./crash";
import { Nodes } from "./nodes";
import { Stages } from "./stages";
import { drops, growth, records, screenDelay, type Stats, total } from "./stats";

/** Counters move at each commit, so a rate over one second would jump about. */
const samplesInRate = 5;

export function Overview() {
  const stats = usePoll<Stats>("admin/stats");
  const cluster = usePoll<Cluster>("admin/cluster", 2000).data;
  const pipelines = usePoll<{ pipelines: Summary[] | null }>("admin/pipelines", 2000).data?.pipelines ?? [];
  const history = useHistory(stats.data?.nodes);
  if (!stats.data) return stats.error ? <Problem error={stats.error} /> : <Empty>Loading…</Empty>;

  const { nodes, unanswered } = stats.data;
  const before = (index: number) => history[Math.max(index - samplesInRate, 0)]?.value ?? [];
  const earlier = before(history.length - 1);
  const plotted = history.slice(1);
  const rates = (label: string, ...names: string[]) => ({ label, values: plotted.map(({ value }, index) => growth(before(index + 1), value, ...names)) });
  const times = plotted.map(({ time }) => time);
  const windowed = pipelines.filter(({ kind }) => kind === "pipeline");
  const toShard = Math.max(0, ...(windowed.length > 0 ? windowed : pipelines).map(({ delay_ms }) => delay_ms));
  const toScreen = screenDelay(history[0]?.value ?? [], nodes);
  const taken = ["events_accepted_total", "device_reports_total:stored"];
  const stale = Boolean(stats.error);

  return (
    <>
      <Problem error={stats.error} />
      <Unanswered nodes={unanswered} />
      <div className={stale ? "tiles stale" : "tiles"}>
        <Tile label="Events in" value={plotted.length > 0 ? `${rate(growth(earlier, nodes, ...taken))}/s` : "…"} hint={`${count(total(nodes, ...taken))} so far`} />
        <Tile label="Event to screen" value={duration(toShard + (toScreen ?? 0))} hint={toScreen ? `${duration(toShard)} + ${duration(toScreen)} to push` : "to the shard, so far"} />
        <Tile label="Lag" value={count(sum(pipelines.map(({ lag }) => lag)))} hint="records to commit" />
        <Tile label="Actors" value={count(total(nodes, "actors"))} hint={plural(total(nodes, "actor_restarts_total"), "restart")} />
        <Tile label="Connections" value={count(total(nodes, "connections", "device_sessions"))} hint={plural(total(nodes, "client_reconnects_total"), "reconnect")} />
        <Tile label="Dropped" value={count(total(nodes, ...drops))} hint="requests and frames" />
      </div>
      <div className="columns">
        <Card title="Throughput, a second" stale={stale}>
          <Chart times={times} series={[rates("Records processed", records), rates("Events in", ...taken)]} />
        </Card>
        <Card title="Drops and reconnects, a second" stale={stale}>
          <Chart times={times} series={[rates("Refused", "refusals_total"), rates("Frames dropped", ...drops.slice(1)), rates("Reconnects", "client_reconnects_total")]} />
        </Card>
      </div>
      <div className="columns">
        <Nodes cluster={cluster} earlier={earlier} nodes={nodes} />
        <div className="stack">
          <Stages pipelines={pipelines} />
          <Crash shard={cluster?.shards?.find(({ pipeline, stage }) => pipeline === windowed[0]?.name && stage === "window")} />
        </div>
      </div>
    </>
  );
}
