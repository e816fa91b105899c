// The answers of the admin routes that several pages read.

export interface Gathered {
  unanswered: string[];
}

export interface About {
  node: string;
  version: string;
  detectors: string[];
  profiles: { name: string }[];
  devices: boolean;
  alarms: boolean;
  map_tiles: string;
}

export interface Actor {
  path: string;
  kind: string;
  node: string;
  mailbox: number;
  processed: number;
  rate?: number;
  restarts: number;
  down?: boolean;
  last_failure?: string;
  failed_at?: string;
  note?: string;
  child_count: number;
  children: Actor[];
  next?: string;
}

export interface Found extends Gathered {
  actors: Actor[];
  count: number;
}

export interface Partition {
  topic: string;
  partition: number;
  node?: string;
}

export interface Shard extends Partition {
  pipeline: string;
  stage: "source" | "window";
  lag: number;
}

export interface Cluster extends Gathered {
  members: { name: string; address: string; roles: string[]; drained?: boolean }[];
  shards: Shard[] | null;
}

export interface Summary {
  name: string;
  kind: string;
  from: string;
  read: number;
  counted: number;
  filtered: number;
  set_aside: Record<string, number>;
  written: number;
  lag: number;
  delay_ms: number;
  watermark: string | null;
  held_by: Partition | null;
  complete: boolean;
  problems: string[];
  /** Those of `problems` that are about the records, and do not make results stale. An older node has none. */
  input_problems?: string[];
  rebuild?: Rebuild;
}

/** The build that is replacing a pipeline's. */
export interface Rebuild {
  state: "waiting" | "building" | "taking_over";
  waiting_for?: string;
  progress: number;
  lag: number;
  problems: string[];
}
