import { useMemo } from "react";

import { count, show, words } from "../format";
import { path } from "../node/api";
import type { Gathered, Summary } from "../node/types";
import { usePoll } from "../node/use-poll";
import { useRows } from "../node/use-rows";
import { amendRoute, useParameter } from "../route";
import { Tile } from "../ui/card";
import { Problem } from "../ui/notice";
import { Accounting } from "./accounting";
import { Explain } from "./explain";
import { Feed } from "./feed";
import { Freshness } from "./freshness";
import { RebuildNotice } from "./rebuild";
import { Results } from "./results";
import { type Entry, keySeparator, labelOf, type Shape, shapeOf } from "./shape";
import { Trend } from "./trend";

export function Pipeline({ name, hasView, builtIn }: { name: string; hasView: boolean; builtIn: boolean }) {
  // The view of alarms gathers several stages, each with accounting of its own.
  const summary = usePoll<Summary & Gathered>(name !== "alarms" && path`admin/pipelines/${name}`).data;
  const { ids, rows, loading = false, stale, error } = useRows(hasView && name, 250);
  const entries = useMemo(() => rows.map((row, index) => ({ id: ids[index] ?? "", row })), [ids, rows]);
  const shape = shapeOf(entries);
  const windowed = hasView && (summary ? summary.kind === "pipeline" : !builtIn);
  const explained = useParameter("explain");
  const explain = (id: string) => amendRoute({ explain: id || keySeparator }); // a row with no key has an empty id
  return (
    <>
      <Problem error={error} />
      {summary?.rebuild && <RebuildNotice rebuild={summary.rebuild} />}
      {windowed && entries.length > 0 && <Leaders entries={entries} shape={shape} stale={stale} />}
      <div className="columns wide-left">
        <div className="stack">
          {windowed && <Trend name={name} entries={entries} shape={shape} />}
          {hasView && <Results entries={entries} shape={shape} loading={loading} stale={stale} onExplain={summary && windowed ? explain : undefined} />}
          {summary && <Feed topic={summary.from} />}
        </div>
        <div className="stack">
          {!(hasView && loading) && <Freshness stale={stale} summary={summary} />}
          {summary && <Accounting summary={summary} />}
        </div>
      </div>
      {explained && <Explain name={name} id={explained} onClose={() => amendRoute({ explain: undefined })} />}
    </>
  );
}

/** Each measure's highest value. A total would be wrong for an average or a percentile. */
function Leaders({ entries, shape, stale }: { entries: Entry[]; shape: Shape; stale: boolean }) {
  const keyed = shape.keys.length > 0;
  return (
    <div className={stale ? "tiles stale" : "tiles"}>
      {keyed && <Tile label="Rows" value={count(entries.length)} hint={`by ${shape.keys.join(", ")}`} />}
      {shape.measures.map((measure) => {
        const amount = ({ row }: Entry) => Number(row[measure] ?? -Infinity);
        const { row } = entries.reduce((best, entry) => (amount(entry) > amount(best) ? entry : best));
        return <Tile key={measure} label={keyed ? `Top ${words(measure)}` : words(measure)} value={show(row[measure])} hint={keyed ? labelOf(row, shape) : "in the current window"} />;
      })}
    </div>
  );
}
