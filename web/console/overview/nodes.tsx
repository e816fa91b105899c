import { count, plural } from "../format";
import type { Cluster, Shard } from "../node/types";
import { Card } from "../ui/card";
import { Badge } from "../ui/notice";
import { growth, type NodeStats, total } from "./stats";

const muchLag = 10_000;

export function Nodes({ cluster, earlier, nodes }: { cluster: Cluster | undefined; earlier: NodeStats[]; nodes: NodeStats[] }) {
  return (
    <Card title="Nodes and their shards" tools={<span className="key muted"><i className="shard source" />source<i className="shard" />window<i className="shard behind" />behind</span>}>
      {cluster?.members.map(({ name, address, roles, drained }) => {
        const own = nodes.filter(({ node }) => node === name);
        return (
          <article key={name} className="node">
            <div className="row">
              <strong>{name}</strong>
              <span className="muted grow">{address} · {roles.join(", ")}</span>
              {own.length === 0 ? <Badge tone="bad">silent</Badge> : <Badge tone={drained ? "warn" : "good"}>{drained ? "drained" : "up"}</Badge>}
            </div>
            <div className="figures">
              <span><b>{count(100 * growth(earlier, own, "process_cpu_seconds_total"))}%</b> of a core</span>
              <span><b>{count(total(own, "process_resident_memory_bytes") / 1e6)} MB</b> of memory</span>
              <span><b>{count(total(own, "actors"))}</b> actors</span>
            </div>
            <Shards shards={cluster.shards?.filter(({ node }) => node === name) ?? []} />
          </article>
        );
      })}
    </Card>
  );
}

function Shards({ shards }: { shards: Shard[] }) {
  return [...new Set(shards.map(({ pipeline }) => pipeline))].map((name) => (
    <div key={name} className="shards">
      <span>{name}</span>
      <div>
        {shards.filter(({ pipeline }) => pipeline === name).map(({ stage, partition, lag }) => (
          <span key={`${stage} ${partition}`} className={`shard ${lag > muchLag ? "behind" : stage}`} title={`${stage} ${partition}: ${plural(lag, "record")} behind`}>
            {partition}
          </span>
        ))}
      </div>
    </div>
  ));
}
