import { useRef, useState } from "react";

import { path } from "../node/api";
import { useSession } from "../node/session";
import { useAction } from "../node/use-action";
import { usePoll } from "../node/use-poll";
import { Card } from "../ui/card";
import { Problem } from "../ui/notice";
import { OutlineForm } from "../ui/outline-form";
import { Screen } from "./screen";
import { Sender } from "./sender";
import type { Stream } from "./stream";
import { type Corner, ZoneOverlay, type Zones } from "./zones";

/** One stream, large, with what can be done to it. */
export function Studio({ name, detectors }: { name: string; detectors: string[] }) {
  const { about, api } = useSession();
  const link = useRef<Stream>(null);
  const route = path`admin/streams/${name}/zones`;
  const { data: zones, refresh } = usePoll<Zones>(about && route, 5000);
  const [draft, setDraft] = useState<Corner[]>();
  const action = useAction();
  const store = (changed: Zones) =>
    action.run(async () => {
      await api.send("PUT", route, changed);
      setDraft(undefined);
      refresh();
    });
  const entries = Object.entries(zones ?? {});
  return (
    <div className="columns wide-left">
      <Screen name={name} detectors={detectors} link={link}>
        <ZoneOverlay zones={zones ?? {}} draft={draft} onCorner={(corner) => setDraft((corners = []) => [...corners, corner])} />
      </Screen>
      <div className="stack">
        <Card title={`Send to ${name}`}>
          <p className="muted">Frames go to the node at the rate that it asks for, and come back with their boxes.</p>
          <Sender link={link} />
        </Card>
        {zones && (
          <Card title="Zones" tools={!draft && <button onClick={() => setDraft([])}>Draw a zone</button>}>
            {draft && <OutlineForm noun="zone" corners={draft.length} onSave={(zone) => store({ ...zones, [zone]: draft })} onCancel={() => setDraft(undefined)} />}
            <Problem error={action.error} />
            {entries.length === 0 && !draft && <p className="muted">None yet. What is found in a zone is tagged with its name, for pipelines to count.</p>}
            <ul className="list">
              {entries.map(([zone]) => (
                <li key={zone} className="row">
                  <span className="grow">{zone}</span>
                  <button className="small" aria-label={`Remove ${zone}`} onClick={() => store(Object.fromEntries(entries.filter(([other]) => other !== zone)))}>Remove</button>
                </li>
              ))}
            </ul>
          </Card>
        )}
      </div>
    </div>
  );
}
