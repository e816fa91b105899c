import L from "leaflet";

import { colorOf } from "../theme";
import { hasPosition, type Machine, nameOf } from "./types";

/** Past this many in sight, machines are plain dots, which cost far less to draw. */
const mostArrows = 500;
const reachPx = 16;

export interface Scene {
  machines: readonly Machine[];
  alarmed: ReadonlySet<string>;
  selected: string | undefined;
}

interface Placed {
  machine: Machine;
  x: number;
  y: number;
}

/** All the machines on one canvas, since an element or a Leaflet layer for each would not keep up with thousands. */
export class MachineLayer {
  private readonly canvas: HTMLCanvasElement;
  private scene: Scene = { machines: [], alarmed: new Set(), selected: undefined };
  private placed: Placed[] = [];
  private frame: number | undefined;

  constructor(private readonly map: L.Map) {
    this.canvas = L.DomUtil.create("canvas", "machines", map.getPane("markerPane"));
    map.on("move resize", () => this.show(this.scene));
    map.on("unload", () => cancelAnimationFrame(this.frame ?? 0));
  }

  show(scene: Scene): void {
    this.scene = scene;
    this.frame ??= requestAnimationFrame(() => {
      this.frame = undefined;
      this.draw();
    });
  }

  at(point: L.Point): Machine | undefined {
    const distance = ({ x, y }: Placed) => Math.hypot(x - point.x, y - point.y);
    return this.placed.filter((one) => distance(one) < reachPx).sort((a, b) => distance(a) - distance(b))[0]?.machine;
  }

  private draw(): void {
    const { map, canvas, scene } = this;
    const [size, pen] = [map.getSize(), canvas.getContext("2d")];
    if (!pen) return;
    Object.assign(canvas, { width: size.x * devicePixelRatio, height: size.y * devicePixelRatio });
    canvas.style.width = `${size.x}px`;
    L.DomUtil.setPosition(canvas, map.containerPointToLayerPoint([0, 0]));
    pen.scale(devicePixelRatio, devicePixelRatio);

    this.placed = this.inSight(size);
    const colors = { online: colorOf("accent"), offline: colorOf("muted"), alarmed: colorOf("bad") };
    const groups: Record<keyof typeof colors, Placed[]> = { offline: [], online: [], alarmed: [] };
    for (const one of this.placed) groups[scene.alarmed.has(one.machine.device) ? "alarmed" : one.machine.online ? "online" : "offline"].push(one);
    Object.assign(pen, { strokeStyle: colorOf("card"), lineWidth: 3, lineJoin: "round" });
    for (const state of ["offline", "online", "alarmed"] as const) {
      pen.fillStyle = colors[state];
      for (const one of groups[state]) {
        if (this.placed.length > mostArrows) pen.fillRect(Math.round(one.x) - 1, Math.round(one.y) - 1, 3, 3);
        else drawArrow(pen, one);
      }
    }
    const selected = this.placed.find(({ machine }) => machine.device === scene.selected);
    if (selected) drawSelection(pen, selected);
  }

  /** Web Mercator, written out, since Leaflet's makes several objects for each point. */
  private inSight(size: L.Point): Placed[] {
    const [world, origin] = [256 * 2 ** this.map.getZoom(), this.map.getPixelBounds().getTopLeft()];
    const placed: Placed[] = [];
    for (const machine of this.scene.machines) {
      if (!hasPosition(machine)) continue;
      const x = world * (0.5 + machine.lon / 360) - origin.x;
      const y = world * (0.5 - Math.atanh(Math.sin((machine.lat * Math.PI) / 180)) / (2 * Math.PI)) - origin.y;
      if (x > -reachPx && y > -reachPx && x < size.x + reachPx && y < size.y + reachPx) placed.push({ machine, x, y });
    }
    return placed;
  }
}

function drawArrow(pen: CanvasRenderingContext2D, { machine: { heading, speed_kmh }, x, y }: Placed): void {
  const corner = (degrees: number, length: number) => {
    const angle = (((heading ?? 0) + degrees) * Math.PI) / 180;
    pen.lineTo(x + length * Math.sin(angle), y - length * Math.cos(angle));
  };
  pen.beginPath();
  if (speed_kmh) for (const [degrees, length] of [[0, 9], [140, 8], [180, 3], [220, 8]] as const) corner(degrees, length);
  else pen.arc(x, y, 5, 0, 2 * Math.PI);
  pen.closePath();
  pen.stroke();
  pen.fill();
}

function drawSelection(pen: CanvasRenderingContext2D, { machine, x, y }: Placed): void {
  Object.assign(pen, { font: "600 12px Inter, sans-serif", fillStyle: colorOf("text"), lineWidth: 4 });
  pen.strokeText(nameOf(machine), x + 19, y + 4);
  pen.fillText(nameOf(machine), x + 19, y + 4);
  Object.assign(pen, { strokeStyle: colorOf("text"), lineWidth: 1.5 });
  pen.beginPath();
  pen.arc(x, y, 14, 0, 2 * Math.PI);
  pen.stroke();
}
