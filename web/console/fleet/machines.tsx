import { useState } from "react";

import { rate } from "../format";
import { Card } from "../ui/card";
import { Badge } from "../ui/notice";
import { type Column, Table } from "../ui/table";
import { type Machine, nameOf } from "./types";

export function Machines({ machines, alarmed, onSelect }: { machines: Machine[]; alarmed: ReadonlySet<string>; onSelect: (device: string) => void }) {
  const [text, setText] = useState("");
  const wanted = text.toLowerCase();
  const matching = text ? machines.filter((machine) => `${nameOf(machine)} ${machine.device}`.toLowerCase().includes(wanted)) : machines;
  const state = ({ device, online }: Machine) =>
    alarmed.has(device) ? <Badge tone="bad">alarm</Badge> : <Badge tone={online ? "good" : "plain"}>{online ? "online" : "offline"}</Badge>;
  const columns: Column<Machine>[] = [
    { title: "Name", width: 120, cell: (machine) => <button className="link" onClick={() => onSelect(machine.device)}>{nameOf(machine)}</button> },
    { title: "km/h", width: 56, numeric: true, cell: ({ speed_kmh }) => (typeof speed_kmh === "number" ? rate(speed_kmh) : "–") },
    { title: "State", width: 92, numeric: true, cell: state },
  ];
  return (
    <Card title="Machines" tools={<input type="search" aria-label="Find a machine" placeholder="Find a machine" value={text} onChange={({ target }) => setText(target.value)} />}>
      <Table label="Machines" items={matching} columns={columns} height="272px" keyOf={({ device }) => device} empty={text ? "No machine matches." : "No machine has reported yet."} />
    </Card>
  );
}
