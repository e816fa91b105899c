import { useEffect, useState } from "react";

import { duration, plural } from "../format";
import { path } from "../node/api";
import { useSession } from "../node/session";
import { useAction } from "../node/use-action";
import { Card } from "../ui/card";
import { Choice, FileButton } from "../ui/form";
import { Problem } from "../ui/notice";

interface Reading {
  text: string;
  words: { box: [left: number, top: number, right: number, bottom: number] }[] | null;
  degraded: boolean;
  wait_ms: number;
}

export function Ocr({ profiles }: { profiles: string[] }) {
  const { api } = useSession();
  const action = useAction();
  const [profile, setProfile] = useState(profiles[0] ?? "");
  const [result, setResult] = useState<{ file: File; reading: Reading }>();
  const read = (file: File) =>
    action.run(async () => {
      setResult(undefined);
      setResult({ file, reading: await api.send<Reading>("POST", path`v1/ocr?profile=${profile}`, file) });
    });
  return (
    <Card title="Try OCR" tools={<Choice label="Profile" options={profiles} value={profile} onChange={setProfile} />}>
      <div
        className="drop"
        onDragOver={(event) => event.preventDefault()}
        onDrop={(event) => {
          event.preventDefault();
          if (event.dataTransfer.files[0]) read(event.dataTransfer.files[0]);
        }}
      >
        <b>{action.busy ? "Reading…" : "Drop a picture here"}</b>
        <FileButton accept="image/*" onFile={read}>Choose a picture</FileButton>
      </div>
      <Problem error={action.error} />
      {result && <Result {...result} />}
    </Card>
  );
}

function Result({ file, reading: { text, words, degraded, wait_ms } }: { file: File; reading: Reading }) {
  const [address, setAddress] = useState<string>();
  const [viewBox, setViewBox] = useState<string>();
  useEffect(() => {
    const made = URL.createObjectURL(file);
    setAddress(made);
    return () => URL.revokeObjectURL(made);
  }, [file]);
  return (
    <>
      <div className="scan">
        <img src={address} alt={file.name} onLoad={({ currentTarget }) => setViewBox(`0 0 ${currentTarget.naturalWidth} ${currentTarget.naturalHeight}`)} />
        <svg viewBox={viewBox} aria-hidden>
          {viewBox && words?.map(({ box: [left, top, right, bottom] }, index) => <rect key={index} x={left} y={top} width={right - left} height={bottom - top} />)}
        </svg>
      </div>
      <pre>{text || "No text was found."}</pre>
      <p className="muted">{plural(words?.length ?? 0, "word")}, after a wait of {duration(wait_ms)}.{degraded && " It was read the cheaper way, because of load."}</p>
    </>
  );
}
