import type { MouseEvent } from "react";

/** In fractions of the picture's width and height. */
export type Corner = [x: number, y: number];
export type Zones = Record<string, Corner[]>;

export function ZoneOverlay({ zones, draft, onCorner }: { zones: Zones; draft: Corner[] | undefined; onCorner: (corner: Corner) => void }) {
  const click = ({ currentTarget, clientX, clientY }: MouseEvent) => {
    const { left, top, width, height } = currentTarget.getBoundingClientRect();
    const fraction = (n: number) => Math.min(Math.max(Number(n.toFixed(4)), 0), 1);
    onCorner([fraction((clientX - left) / width), fraction((clientY - top) / height)]);
  };
  const at = ([x, y]: Corner) => ({ left: `${100 * x}%`, top: `${100 * y}%` });
  return (
    <div className={draft ? "zones drawing" : "zones"} onClick={draft && click}>
      <svg viewBox="0 0 1 1" preserveAspectRatio="none" aria-hidden>
        {[...Object.values(zones), draft ?? []].map((corners, index) => <polygon key={index} points={corners.join(" ")} />)}
      </svg>
      {Object.entries(zones).map(([name, [corner]]) => corner && <span key={name} style={at(corner)}>{name}</span>)}
      {draft?.map((corner, index) => <i key={index} style={at(corner)} />)}
    </div>
  );
}
