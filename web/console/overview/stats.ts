import { sum } from "../format";
import type { Gathered } from "../node/types";

export interface NodeStats {
  node: string;
  at: number;
  metrics: Record<string, number>;
  /** For each bound in seconds, the clients' reports that were within it. */
  delays: [number, number][];
}

export interface Stats extends Gathered {
  nodes: NodeStats[];
}

export const records = "pipeline_records_total:";
export const drops = ["refusals_total", "device_dropped_total", "video_refused_frames_total", "video_frames_total:skipped", "video_unstored_events_total"];

const valueOf = ({ metrics }: NodeStats, prefixes: string[]) =>
  sum(Object.entries(metrics).flatMap(([name, value]) => (prefixes.some((prefix) => name === prefix || (prefix.endsWith(":") && name.startsWith(prefix))) ? value : [])));

/** Sums metrics over the nodes. A name that ends in a colon stands for all its outcomes. */
export const total = (nodes: NodeStats[], ...names: string[]) => sum(nodes.map((node) => valueOf(node, names)));

/** The growth a second. A counter that fell, as when its node restarted, adds nothing. */
export function growth(before: NodeStats[], after: NodeStats[], ...names: string[]): number {
  return sum(
    after.map((now) => {
      const then = before.find(({ node }) => node === now.node);
      return then && now.at > then.at ? (1000 * Math.max(valueOf(now, names) - valueOf(then, names), 0)) / (now.at - then.at) : 0;
    }),
  );
}

/** The ms within which 95% of the clients' reports fell: the recent ones if there are any, or else all. */
export function screenDelay(before: NodeStats[], after: NodeStats[]): number | undefined {
  const within = (nodes: NodeStats[]) => (after[0]?.delays ?? []).map((_, bin) => sum(nodes.map(({ delays }) => delays[bin]?.[1] ?? 0)));
  const [old, all] = [within(before), within(after)];
  const recent = all.map((n, bin) => n - (old[bin] ?? 0));
  const counts = (recent.at(-1) ?? 0) > 0 ? recent : all;
  const reports = counts.at(-1) ?? 0;
  const bound = after[0]?.delays[counts.findIndex((n) => n >= 0.95 * reports)]?.[0];
  return reports > 0 && bound ? 1000 * bound : undefined;
}
