import { useStatus } from "troupe-client/react";

import { count, duration, plural } from "../format";
import { path } from "../node/api";
import { useSession } from "../node/session";
import type { Actor, Cluster, Found, Gathered, Partition, Shard, Summary } from "../node/types";
import { useNow } from "../node/use-now";
import { usePoll } from "../node/use-poll";
import { Card } from "../ui/card";
import { Badge } from "../ui/notice";

const longDelayMs = 5000;
const longSilenceMs = 60_000;
const longMailbox = 50;

const place = ({ topic, partition, node }: Partition) => `partition ${partition} of ${topic}${node ? ` on ${node}` : ""}`;

function slowParts(shards: Shard[], busiest: Actor | undefined): string[] {
  const slowest = shards.toSorted((a, b) => b.lag - a.lag).find(({ stage }) => stage === "source");
  return [
    ...(slowest?.lag ? [`The furthest behind is ${place(slowest)}, by ${plural(slowest.lag, "record")}.`] : []),
    ...(busiest && busiest.mailbox >= longMailbox ? [`The mailbox of ${busiest.path} on ${busiest.node} holds ${count(busiest.mailbox)} messages.`] : []),
  ];
}

/** Answers "why is this number stale?" with the node, partition or mailbox at fault. */
export function Freshness({ stale, summary }: { stale: boolean; summary: (Summary & Gathered) | undefined }) {
  const { about, client } = useSession();
  const [{ state }, now] = [useStatus(client), useNow()];
  const behind = summary && (stale || (summary.lag > 0 && summary.delay_ms > longDelayMs));
  const shards = usePoll<Cluster>(about && behind && "admin/cluster", 2000).data?.shards ?? [];
  const busiest = usePoll<Found>(about && behind && path`admin/actors/search?order=busiest&limit=1&text=/${summary.name.replace(/^alarm\./, "")}/`, 2000).data?.actors[0];

  const offline = state === "connecting" || state === "closed";
  const silent = summary?.unanswered.map((node) => `The node ${node} does not answer.`) ?? [];
  const reasons = offline
    ? ["This page has no link to the node, so it shows the last numbers that it had."]
    : [
        ...(summary?.complete ? [] : silent),
        ...(summary?.problems.filter((problem) => !summary.input_problems?.includes(problem)) ?? []),
        ...(behind && summary.delay_ms > longDelayMs ? [`Events take ${duration(summary.delay_ms)} to reach their shard.`] : []),
        ...slowParts(shards.filter(({ pipeline }) => pipeline === summary?.name), busiest),
      ];
  if (stale && reasons.length === 0) reasons.push("A shard is missing or catching up.");
  const waited = summary?.watermark ? now - Date.parse(summary.watermark) : 0;
  const fresh = reasons.length === 0;
  return (
    <Card title={fresh ? "Are these numbers fresh?" : "Why are these numbers stale?"} tools={<Badge tone={fresh ? "good" : "warn"}>{fresh ? "Fresh" : "Stale"}</Badge>}>
      {fresh && <p>Yes. Every shard is running{summary?.read ? `, and events reach them in ${duration(summary.delay_ms)}` : ""}.</p>}
      {summary?.complete && silent.length > 0 && <p className="muted">{silent.join(" ")} The others have all the shards.</p>}
      {reasons.map((reason) => <p key={reason}>{reason}</p>)}
      {!offline && summary?.held_by && waited > 0 && (
        <p className={waited > longSilenceMs ? undefined : "muted"}>
          Windows have closed up to {duration(waited)} ago. Later ones are waiting for {place(summary.held_by)}.
        </p>
      )}
    </Card>
  );
}
