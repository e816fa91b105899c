import type { Gathered } from "../node/types";

export const kinds = { publish: "Events", connect: "Connections", video: "Video frames", ocr: "OCR" };
export type Kind = keyof typeof kinds;
export const kindNames = Object.keys(kinds) as Kind[];

export interface Rate {
  per_second: number;
  burst: number;
}

export type Limits = Record<Kind, Record<"node" | "address" | "tenant", Rate> & { tenants: Record<string, Rate | null> | null }> & {
  degrade_after_ms: number;
  priority_queue: number;
  wait_ms: number;
  breaker: { error_share: number; min_count: number; open_seconds: number };
};

export interface Queue {
  mode: string;
  breaker: string;
  workers: number;
  running: number;
  waiting: number;
  mean_delay_ms: number;
}

export interface NodeLoad {
  node: string;
  pressure: string;
  work: Record<Kind, { refused: Record<string, number>; allowed_rate: number | null; actual_rate: number }>;
  ocr: Record<string, Queue>;
}

export interface Admission extends Gathered {
  limits: Limits;
  nodes: NodeLoad[];
}
