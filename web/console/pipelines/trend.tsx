import { useMemo } from "react";
import type { Key, Row } from "troupe-client";

import { type Sample, useHistory } from "../node/use-history";
import { useNow } from "../node/use-now";
import { useRows } from "../node/use-rows";
import { amendRoute, useParameter } from "../route";
import { Card } from "../ui/card";
import { Chart, mostSeries } from "../ui/chart";
import { Choice } from "../ui/form";
import { Empty } from "../ui/notice";
import { type Entry, keyOf, labelOf, type Shape, sortBy } from "./shape";

const leastBuckets = 3;

/** Leaves out a bucket that is still filling, which would look like a fall. */
function byBucket(buckets: Row[], now: number): Sample<Row[]>[] {
  const groups = new Map<number, Row[]>();
  for (const row of buckets.filter(({ window_end }) => Date.parse(String(window_end)) <= now)) {
    const time = Date.parse(String(row.window_start)) / 1000;
    const next = Date.parse(String(row.window_end)) / 1000;
    groups.set(time, [...(groups.get(time) ?? []), row]).set(next, groups.get(next) ?? []); // an empty bucket breaks the lines
  }
  return [...groups].map(([time, value]) => ({ time, value })).sort((a, b) => a.time - b.time).slice(0, -1);
}

function plot(samples: Sample<Row[]>[], labels: string[], shape: Shape, measure: string) {
  const amounts = samples.map(({ value }) => new Map(value.map((row) => [labelOf(row, shape), row[measure] as number | null])));
  return { times: samples.map(({ time }) => time), series: labels.map((label) => ({ label, values: amounts.map((at) => at.get(label) ?? null) })) };
}

/** Follows the buckets of the leading keys only, since those of all could be millions. */
export function Trend({ name, entries, shape }: { name: string; entries: Entry[]; shape: Shape }) {
  const [asked, now] = [useParameter("measure"), useNow()];
  const measure = shape.measures.find((field) => field === asked) ?? shape.measures[0] ?? "";
  const leaders = useMemo(
    () => sortBy(entries, measure, true).slice(0, mostSeries).sort((a, b) => a.id.localeCompare(b.id)),
    [measure, Math.min(entries.length, mostSeries), useNow(30_000)], // seldom, so that the lines stay put
  );
  const keys = shape.keys.length > 0 ? leaders.map(({ id }) => keyOf(id).map((part) => JSON.parse(part) as unknown) as Key) : undefined;
  const { rows, stale, error } = useRows(leaders.length > 0 && `${name}/buckets`, 1000, keys);
  const buckets = useMemo(() => byBucket(rows, now), [rows]);

  // A tumbling window is a single bucket, so its line is made of what this page has seen.
  const seen = useHistory(useMemo(() => entries.filter(({ id }) => leaders.some((leader) => leader.id === id)).map(({ row }) => row), [now]));
  const samples = buckets.length >= leastBuckets ? buckets : seen;
  const plotted = useMemo(() => plot(samples, leaders.map(({ row }) => labelOf(row, shape)), shape, measure), [samples, leaders, measure]);
  return (
    <Card
      title={`${samples === buckets ? "By bucket" : "The window so far"}${entries.length > mostSeries ? `, for the top ${mostSeries}` : ""}`}
      stale={stale && !error}
      tools={measure && <Choice label="Measure" options={shape.measures} value={measure} onChange={(chosen) => amendRoute({ measure: chosen })} />}
    >
      {measure ? <Chart {...plotted} height={220} /> : <Empty>There are no numbers to draw yet.</Empty>}
    </Card>
  );
}
