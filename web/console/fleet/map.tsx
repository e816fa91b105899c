import type { GeoJsonObject } from "geojson";
import L from "leaflet";
import { useEffect, useEffectEvent, useMemo, useRef, useState } from "react";

import { useSession } from "../node/session";
import { useTheme } from "../theme";
import { Graticule } from "./graticule";
import { MachineLayer, type Scene } from "./machine-layer";
import { type Fence, hasPosition } from "./types";

interface Props extends Scene {
  fences: Fence[] | undefined;
  track: GeoJsonObject | undefined;
  draft: L.LatLng[] | undefined;
  onCorner: (corner: L.LatLng) => void;
  onSelect: (device: string | undefined) => void;
}

function outline(fence: Fence): L.Layer[] {
  const style = { className: "fence", interactive: false };
  // Leaflet takes a string for markup, and an element as it is.
  const label = Object.assign(document.createElement("span"), { textContent: String(fence.id ?? "") });
  const radius = fence.properties?.radius_m ?? 0;
  const corners = L.geoJSON(fence).getBounds();
  const bounds = fence.geometry.type === "Point" ? corners.getCenter().toBounds(2 * radius) : corners;
  return [
    L.geoJSON(fence, { style, pointToLayer: (_, centre) => L.circle(centre, { ...style, radius }) }),
    L.tooltip([bounds.getNorth(), bounds.getCenter().lng], { permanent: true, direction: "bottom", className: "fence-name" }).setContent(label),
  ];
}

/** Keeps on the map the layers made from a value, and makes them anew when its content changes. */
function useLayers<T>(map: L.Map | undefined, value: T | undefined, make: (value: T) => L.Layer[]): void {
  useEffect(() => {
    if (!map || !value) return;
    const group = L.layerGroup(make(value)).addTo(map);
    return () => void group.remove();
  }, [map, useMemo(() => JSON.stringify(value), [value])]);
}

export function FleetMap({ machines, alarmed, selected, fences, track, draft, onCorner, onSelect }: Props) {
  const tiles = useSession().about?.map_tiles;
  const box = useRef<HTMLDivElement>(null);
  const [{ map, layer }, setParts] = useState<{ map?: L.Map; layer?: MachineLayer }>({});
  const theme = useTheme();
  const pick = useEffectEvent((point: L.Point) => {
    if (draft && map) onCorner(map.containerPointToLatLng(point).wrap());
    else onSelect(layer?.at(point)?.device);
  });

  useEffect(() => {
    if (!box.current) return;
    const made = L.map(box.current, { attributionControl: false, doubleClickZoom: false, zoomAnimation: false, zoomSnap: 0.25, minZoom: 1, maxZoom: 19 }).setView([25, 10], 2);
    (tiles ? L.tileLayer(tiles, { maxZoom: 19 }) : new Graticule()).addTo(made);
    L.control.scale({ imperial: false }).addTo(made);
    made.on("click", ({ containerPoint }) => pick(containerPoint));
    made.on("keypress", ({ originalEvent }) => {
      if (originalEvent.key === "Enter" && originalEvent.target === made.getContainer()) pick(made.getSize().divideBy(2));
    });
    const resizing = new ResizeObserver(() => made.invalidateSize());
    resizing.observe(box.current);
    setParts({ map: made, layer: new MachineLayer(made) });
    return () => {
      resizing.disconnect();
      made.remove();
    };
  }, [tiles]);

  const fit = () => {
    const points = machines.filter(hasPosition).map(({ lat, lon }) => L.latLng(lat, lon));
    if (points.length > 0) map?.fitBounds(L.latLngBounds(points), { padding: [56, 56], maxZoom: 15, animate: false });
  };
  useEffect(fit, [map, machines.some(hasPosition)]);
  useEffect(() => {
    const machine = machines.find(({ device }) => device === selected);
    if (machine && hasPosition(machine)) map?.panInside([machine.lat, machine.lon], { padding: [56, 56] });
  }, [map, selected]);
  useEffect(() => layer?.show({ machines, alarmed, selected }), [layer, machines, alarmed, selected, theme]);
  useLayers(map, fences, (all) => all.flatMap(outline));
  useLayers(map, track, (line) => [L.geoJSON(line, { style: { className: "track", interactive: false }, pointToLayer: () => L.layerGroup() })]);
  useLayers(map, draft, (corners) => [L.polygon(corners, { className: "draft" }), ...corners.map((corner) => L.circleMarker(corner, { radius: 4, className: "draft" }))]);

  return (
    <div className={draft ? "map drawing" : "map"}>
      <div ref={box} role="application" aria-label="Map. Arrow keys move it, and Enter clicks its centre." />
      <button className="small" onClick={fit}>Show all</button>
    </div>
  );
}
