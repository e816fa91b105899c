import type { Feature, Geometry } from "geojson";

import { showName } from "../format";

export interface Machine {
  device: string;
  lat?: number | null;
  lon?: number | null;
  speed_kmh?: number | null;
  heading?: number | null;
  last_report?: string;
  online?: boolean;
  protocol?: string;
  signals?: Record<string, unknown>;
  attributes?: Record<string, unknown> | null;
}

export interface Alarm {
  id: string;
  alarm: string;
  key: unknown;
  since: string;
  acknowledged?: { by: string; at: string };
}

/** A point with a radius is a circle. */
export type Fence = Feature<Geometry, { radius_m?: number } | null>;

/** A machine may have no fix yet, and a token may not grant its position. */
export const hasPosition = (machine: Machine): machine is Machine & { lat: number; lon: number } => typeof machine.lat === "number" && typeof machine.lon === "number";

export const nameOf = ({ attributes, device }: Machine) => showName(attributes?.name ?? device);
