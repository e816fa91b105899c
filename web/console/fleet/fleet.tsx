import type { Feature } from "geojson";
import type { LatLng } from "leaflet";
import { useMemo, useState } from "react";

import { count, showName } from "../format";
import { path } from "../node/api";
import { useSession } from "../node/session";
import { useNow } from "../node/use-now";
import { usePoll } from "../node/use-poll";
import { useRows } from "../node/use-rows";
import { amendRoute, useParameter } from "../route";
import { Card } from "../ui/card";
import { Empty, Problem } from "../ui/notice";
import { Alarms } from "./alarms";
import { Device } from "./device";
import { FenceTools, useFences } from "./fences";
import { Machines } from "./machines";
import { FleetMap } from "./map";
import type { Alarm, Machine } from "./types";
import { Unknown } from "./unknown";

const trackMs = 3_600_000;

const select = (device: string | undefined) => amendRoute({ device });

export function Fleet() {
  const { about, views } = useSession();
  if (views.includes("devices") || views.includes("alarms")) return <Site />;
  return <Empty>{about && !about.devices ? "This node takes no devices. Add `devices` to its configuration." : "This token does not grant the view devices."}</Empty>;
}

function Site() {
  const { views } = useSession();
  const { rows: machines, stale, error } = useRows<Machine>(views.includes("devices") && "devices", 1000);
  const alarms = useRows<Alarm>(views.includes("alarms") && "alarms", 500);
  const alarmed = useMemo(() => new Set(alarms.rows.map(({ key }) => showName(key))), [alarms.rows]);
  const selected = useParameter("device");
  const from = new Date(useNow(trackMs) - trackMs).toISOString();
  const track = usePoll<Feature>(selected && path`v1/devices/${selected}/track?from=${from}`, 5000).data;
  const fences = useFences();
  const [draft, setDraft] = useState<LatLng[]>();
  const online = machines.reduce((n, machine) => n + Number(machine.online ?? false), 0);
  const find = (id: string) => machines.find(({ device }) => device === id);
  return (
    <div className="columns wide-left">
      <Card title={`${count(online)} of ${count(machines.length)} machines online`} stale={stale}>
        <Problem error={error} />
        <FleetMap
          {...{ machines, alarmed, selected, track, draft }}
          fences={fences.fences}
          onCorner={(corner) => setDraft((corners = []) => [...corners, corner])}
          onSelect={select}
        />
        <FenceTools {...fences} draft={draft} onDraft={setDraft} />
      </Card>
      <div className="stack">
        {selected && <Device key={selected} id={selected} machine={find(selected)} onClose={() => select(undefined)} />}
        {views.includes("alarms") && <Alarms alarms={alarms} find={find} onSelect={select} />}
        <Unknown />
        <Machines machines={machines} alarmed={alarmed} onSelect={select} />
      </div>
    </div>
  );
}
