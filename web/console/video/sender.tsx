import { type RefObject, useEffect, useState } from "react";

import { asError } from "../node/api";
import { FileButton } from "../ui/form";
import { Problem } from "../ui/notice";
import type { Stream } from "./stream";

const longestSide = 1280;

type Source = File | "webcam";

/** Returns what to draw frames from, which is released when the signal aborts. */
async function open(source: Source, signal: AbortSignal): Promise<HTMLVideoElement | ImageBitmap> {
  const onEnd = (release: () => void) => (signal.aborted ? release() : signal.addEventListener("abort", release));
  if (source !== "webcam" && source.type.startsWith("image/")) return createImageBitmap(source);
  const video = Object.assign(document.createElement("video"), { muted: true, loop: true, playsInline: true });
  if (source === "webcam") {
    if (!isSecureContext) throw new Error("a browser lends its webcam only to HTTPS or loopback");
    const camera = (video.srcObject = await navigator.mediaDevices.getUserMedia({ video: true }));
    onEnd(() => camera.getTracks().forEach((track) => track.stop()));
  } else {
    video.src = URL.createObjectURL(source);
    onEnd(() => URL.revokeObjectURL(video.src));
  }
  await video.play();
  onEnd(() => video.pause());
  return video;
}

async function keepSending(source: Source, link: RefObject<Stream | null>, signal: AbortSignal): Promise<void> {
  const picture = await open(source, signal);
  const [width, height] = picture instanceof ImageBitmap ? [picture.width, picture.height] : [picture.videoWidth, picture.videoHeight];
  const scale = Math.min(1, longestSide / Math.max(width, height));
  const frame = new OffscreenCanvas(width * scale, height * scale);
  while (!signal.aborted) {
    const due = new Promise((resolve) => setTimeout(resolve, 1000 / (picture instanceof ImageBitmap ? 1 : (link.current?.fps ?? 1))));
    if (link.current?.ready) {
      frame.getContext("2d")?.drawImage(picture, 0, 0, frame.width, frame.height);
      link.current.send(await frame.convertToBlob({ type: "image/jpeg", quality: 0.8 }));
    }
    await due;
  }
}

export function Sender({ link }: { link: RefObject<Stream | null> }) {
  const [{ source, error }, setState] = useState<{ source?: Source; error?: Error }>({});
  useEffect(() => {
    if (!source) return;
    const abort = new AbortController();
    keepSending(source, link, abort.signal).catch((reason: unknown) => {
      if (!abort.signal.aborted) setState({ error: asError(reason) });
    });
    return () => abort.abort();
  }, [source, link]);
  return (
    <>
      <div className="row">
        {source ? (
          <button onClick={() => setState({})}>Stop sending</button>
        ) : (
          <button className="primary" onClick={() => setState({ source: "webcam" })}>Use the webcam</button>
        )}
        <FileButton accept="image/*,video/*" onFile={(file) => setState({ source: file })}>Send a file</FileButton>
      </div>
      <Problem error={error} />
    </>
  );
}
