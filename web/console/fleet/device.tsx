import { useState } from "react";

import { ago, show, showName, words } from "../format";
import { path } from "../node/api";
import { useSession } from "../node/session";
import { useAction } from "../node/use-action";
import { useNow } from "../node/use-now";
import { usePoll } from "../node/use-poll";
import { Card, Facts } from "../ui/card";
import { Choice, Form } from "../ui/form";
import { Icon } from "../ui/icon";
import { Notice, Problem } from "../ui/notice";
import { hasPosition, type Machine, nameOf } from "./types";

export function Device({ id, machine = { device: id }, onClose }: { id: string; machine: Machine | undefined; onClose: () => void }) {
  const entry = usePoll<{ protocol: string; node?: string }>(path`admin/devices/${id}`, 5000).data;
  const now = useNow();
  const { speed_kmh, last_report, online, attributes, signals } = machine;
  return (
    <Card title={nameOf(machine)} tools={<button className="quiet" aria-label="Close" onClick={onClose}><Icon name="close" /></button>}>
      <div className="short">
        <Facts
          facts={[
            ["Device", id],
            ["Link", online ? `online${entry?.node ? ` on ${entry.node}` : ""}` : "offline"],
            ["Last report", last_report ? ago(last_report, now) : "never"],
            ["Position", hasPosition(machine) ? `${machine.lat.toFixed(5)}, ${machine.lon.toFixed(5)}` : "–"],
            ["Speed", `${show(speed_kmh)} km/h`],
            ...Object.entries({ ...attributes, ...signals }).filter(([name]) => name !== "name").map(([name, value]): [string, string] => [words(name), showName(value)]),
          ]}
        />
      </div>
      {entry && <Commands id={id} types={entry.protocol === "teltonika" ? ["locate", "codec12"] : ["locate", "text", "set_parameters"]} />}
    </Card>
  );
}

function Commands({ id, types }: { id: string; types: string[] }) {
  const { api } = useSession();
  const action = useAction();
  const [type, setType] = useState("locate");
  const [answer, setAnswer] = useState<{ result: string; text?: string }>();
  const send = (text: string) =>
    action.run(async () => {
      setAnswer(undefined);
      const command = type === "set_parameters" ? { type, parameters: JSON.parse(text) as unknown } : { type, text };
      setAnswer(await api.send("POST", path`admin/devices/${id}/commands`, command));
    });
  return (
    <>
      <Form className="row" onSubmit={(field) => send(field("text"))}>
        <Choice label="Command" options={types} value={type} onChange={setType} />
        {type !== "locate" && <input name="text" className="grow" aria-label="The command's text" placeholder={type === "set_parameters" ? '{"0x0029": 10}' : "Text"} required />}
        <button disabled={action.busy}>Send</button>
      </Form>
      <Problem error={action.error} />
      {answer && <Notice tone={answer.result === "ok" ? "good" : "warn"}>The device answered: {answer.result}. {answer.text}</Notice>}
    </>
  );
}
