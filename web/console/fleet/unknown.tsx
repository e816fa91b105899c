import { plural } from "../format";
import { path } from "../node/api";
import { useSession } from "../node/session";
import { useAction } from "../node/use-action";
import { usePoll } from "../node/use-poll";
import { Card } from "../ui/card";
import { Outcome } from "../ui/notice";

const mostShown = 30;

interface Stranger {
  device: string;
  protocol: string;
  address: string;
  attempts: number;
}

export function Unknown() {
  const { api, views } = useSession();
  const action = useAction();
  const { data, refresh } = usePoll<{ devices: Stranger[] }>(views.includes("devices") && "admin/devices/unknown", 3000);
  if (!data?.devices.length && !action.done) return null;

  const admit = ({ device, protocol }: Stranger) => action.run(() => api.send("PUT", path`admin/devices/${device}`, { protocol }).then(refresh), `Admitted ${device}.`);
  return (
    <Card title="Unknown devices">
      <Outcome of={action} />
      <ul className="list short">
        {data?.devices.slice(0, mostShown).map((stranger) => (
          <li key={stranger.device} className="row">
            <span className="grow" title={`From ${stranger.address}`}>
              <b>{stranger.device}</b>
              <br />
              <span className="muted">{stranger.protocol}, {plural(stranger.attempts, "attempt")}</span>
            </span>
            <button className="small" onClick={() => admit(stranger)}>Admit</button>
          </li>
        ))}
      </ul>
    </Card>
  );
}
