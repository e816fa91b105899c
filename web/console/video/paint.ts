import type { Detection } from "./stream";

const [outside, inZone] = ["#3ddc97", "#ffc53d"];

export async function decode(frameBase64: string): Promise<HTMLImageElement> {
  const picture = new Image();
  picture.src = `data:image/jpeg;base64,${frameBase64}`;
  await picture.decode();
  return picture;
}

/** Draws boxes on the frame that came with them, so they never trail the picture. */
export function paint(canvas: HTMLCanvasElement, picture: HTMLImageElement, detections: Detection[]): void {
  const pen = canvas.getContext("2d");
  if (!pen) return;
  const unit = Math.min(devicePixelRatio, 2);
  const width = Math.round(canvas.clientWidth * unit);
  const scale = width / picture.width;
  Object.assign(canvas, { width, height: Math.round(picture.height * scale) });
  pen.drawImage(picture, 0, 0, canvas.width, canvas.height);
  Object.assign(pen, { lineWidth: 2 * unit, font: `600 ${11 * unit}px Inter, sans-serif`, textBaseline: "middle" });
  for (const { objectType, confidence, boundingBox, zones = [] } of detections) {
    const [left, top, right, bottom] = boundingBox.map((n) => n * scale) as typeof boundingBox;
    const label = [`${objectType} ${Math.round(100 * confidence)}%`, ...zones].join(" · ");
    const labelTop = Math.max(top - 17 * unit, 0);
    const labelWidth = pen.measureText(label).width + 10 * unit;
    const labelLeft = Math.min(left - unit, canvas.width - labelWidth);
    pen.strokeStyle = pen.fillStyle = zones.length > 0 ? inZone : outside;
    pen.strokeRect(left, top, right - left, bottom - top);
    pen.fillRect(labelLeft, labelTop, labelWidth, 17 * unit);
    pen.fillStyle = "#10131a";
    pen.fillText(label, labelLeft + 5 * unit, labelTop + 9 * unit);
  }
}
