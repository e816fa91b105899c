import { type PropsWithChildren, type RefObject, useEffect, useRef, useState } from "react";

import { count } from "../format";
import { useSession } from "../node/session";
import { decode, paint } from "./paint";
import { type Result, Stream } from "./stream";

const leadMs = 3000;
const silenceMs = 5000;

/** Detectors answer for different frames, so a screen follows one: the first that has lately found something. */
function leaderAmong(detectors: string[]): (result: Result) => boolean {
  const foundAt = new Map<string, number>();
  let leader: string | undefined;
  return ({ detector, detections }) => {
    const now = performance.now();
    if (detections?.length) foundAt.set(detector, now);
    leader = detectors.find((name) => now - (foundAt.get(name) ?? -Infinity) < leadMs) ?? leader ?? detector;
    return detector === leader;
  };
}

export function Screen({ name, detectors, link, children }: PropsWithChildren<{ name: string; detectors: string[]; link?: RefObject<Stream | null> }>) {
  const { token } = useSession().api;
  const canvas = useRef<HTMLCanvasElement>(null);
  const [status, setStatus] = useState({ text: "Connecting…", live: false });
  useEffect(() => {
    const leads = leaderAmong(detectors);
    let painting = false;
    let silence: number | undefined;
    const say = (text: string, live = false) => {
      setStatus({ text, live });
      clearTimeout(silence);
      if (live) silence = setTimeout(() => setStatus({ text: `${text} · no new frames`, live: false }), silenceMs);
    };
    const show = async (result: Result) => {
      if (result.error) say(result.error.message);
      if (!result.frameBase64 || !leads(result) || painting) return;
      painting = true;
      const picture = await decode(result.frameBase64).finally(() => (painting = false));
      if (canvas.current) paint(canvas.current, picture, result.detections ?? []);
      say(`${result.detector}: ${count(result.detections?.length ?? 0)} found`, true);
    };
    const stream = new Stream(
      { name, token, detectors: detectors.join() },
      {
        result: (result) => void show(result).catch(() => say("This browser cannot decode the frame")),
        link: (open) => say(open ? "Waiting for frames" : "Not connected. The node may be away, or the token may not grant this stream"),
      },
    );
    if (link) link.current = stream;
    return () => {
      stream.close();
      clearTimeout(silence);
    };
  }, [name, token, link, detectors.join()]);
  return (
    <figure className={status.live ? "screen live" : "screen"}>
      <canvas ref={canvas} width={640} height={360} role="img" aria-label={`The stream ${name}`} />
      {children}
      <figcaption>
        <b>{name}</b> {status.text}
      </figcaption>
    </figure>
  );
}
