import type { LatLng } from "leaflet";

import { path } from "../node/api";
import { useSession } from "../node/session";
import { useAction } from "../node/use-action";
import { usePoll } from "../node/use-poll";
import { amendRoute, useParameter } from "../route";
import { Choice } from "../ui/form";
import { Icon } from "../ui/icon";
import { Problem } from "../ui/notice";
import { OutlineForm } from "../ui/outline-form";
import type { Fence } from "./types";

const mostChips = 20;

/** The fences of the chosen set. There are no sets for a token that may not see them. */
export function useFences() {
  const sets = usePoll<{ sets: string[] }>("admin/fences", 10_000);
  const set = useParameter("fences") ?? sets.data?.sets[0] ?? "sites";
  const fences = usePoll<{ features: Fence[] }>(sets.data?.sets.includes(set) && path`admin/fences/${set}`, 10_000);
  const refresh = () => [sets, fences].forEach((polled) => polled.refresh());
  return { sets: sets.data?.sets, set, fences: fences.data?.features, refresh };
}

type Props = ReturnType<typeof useFences> & { draft: LatLng[] | undefined; onDraft: (draft: LatLng[] | undefined) => void };

export function FenceTools({ sets, set, fences = [], refresh, draft, onDraft }: Props) {
  const { api } = useSession();
  const action = useAction();
  if (!sets) return null;

  const change = (method: string, id: string, fence?: Fence) =>
    action.run(async () => {
      await api.send(method, path`admin/fences/${set}/${id}`, fence);
      onDraft(undefined);
      refresh();
    });
  const save = (id: string, corners: LatLng[]) => {
    const ring = [...corners, ...corners.slice(0, 1)].map(({ lat, lng }) => [lng, lat]);
    change("PUT", id, { type: "Feature", properties: {}, geometry: { type: "Polygon", coordinates: [ring] } });
  };
  const remove = (id: string) => {
    if (confirm(`Remove the fence ${id}?`)) change("DELETE", id);
  };
  return (
    <>
      {draft ? (
        <OutlineForm noun="fence" corners={draft.length} onSave={(id) => save(id, draft)} onCancel={() => onDraft(undefined)} />
      ) : (
        <div className="row">
          {sets.length > 1 && <Choice label="Set of fences" options={sets} value={set} onChange={(chosen) => amendRoute({ fences: chosen })} />}
          {fences.slice(0, mostChips).map(({ id = "" }) => (
            <span key={id} className="chip">
              {id}
              <button className="link" aria-label={`Remove ${id}`} onClick={() => remove(String(id))}><Icon name="close" /></button>
            </span>
          ))}
          <span className="muted grow">{fences.length > mostChips && `and ${fences.length - mostChips} more`}</span>
          <button onClick={() => onDraft([])}>Draw a fence</button>
        </div>
      )}
      <Problem error={action.error} />
    </>
  );
}
