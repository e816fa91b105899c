import L from "leaflet";

/** Stands in for tiles: a grid that moves with the map, with the position of each corner. */
export class Graticule extends L.GridLayer {
  protected override createTile({ x, y, z }: L.Coords): HTMLElement {
    const { lat, lng } = L.CRS.EPSG3857.pointToLatLng(L.point(256 * x, 256 * y), z);
    const digits = z > 8 ? 3 : 1;
    const tile = L.DomUtil.create("div", "graticule");
    tile.textContent = `${lat.toFixed(digits)}°, ${lng.toFixed(digits)}°`;
    return tile;
  }
}
