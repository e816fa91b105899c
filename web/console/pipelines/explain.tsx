import type { Row } from "troupe-client";

import { count, plural, show, timeOfDay, words } from "../format";
import { path } from "../node/api";
import { usePoll } from "../node/use-poll";
import { Facts } from "../ui/card";
import { Dialog } from "../ui/dialog";
import { Empty, Notice, Problem } from "../ui/notice";
import { type Column, Table } from "../ui/table";
import { keyOf } from "./shape";

interface Traced {
  partition: number;
  offset: number;
  time: string;
  record: unknown;
}

interface Explanation {
  row: Row | null;
  count: number;
  records: Traced[] | null;
  whole: boolean;
}

const columns: Column<Traced>[] = [
  { title: "Time", width: 84, cell: ({ time }) => timeOfDay(time) },
  { title: "Partition", width: 80, numeric: true, cell: ({ partition }) => partition },
  { title: "Offset", width: 90, numeric: true, cell: ({ offset }) => offset },
  { title: "Record", width: 1200, cell: ({ record }) => <code>{JSON.stringify(record)}</code> },
];

export function Explain({ name, id, onClose }: { name: string; id: string; onClose: () => void }) {
  const key = keyOf(id).map((part) => path`key=${part}`);
  const { data, error } = usePoll<Explanation>(path`admin/pipelines/${name}/explain?` + key.join("&"), Infinity);
  const records = data?.records ?? [];
  return (
    <Dialog title={data ? `The ${plural(data.count, "record")} behind this row` : "The records behind this row"} onClose={onClose}>
      <Problem error={error} />
      {!data && !error && <Empty>Reading the log…</Empty>}
      {data && (
        <>
          {!data.whole && <Notice tone="warn">Retention may have deleted some of them.</Notice>}
          <Facts facts={Object.entries(data.row ?? {}).map(([field, value]) => [words(field), show(value)])} />
          <Table label="Records" items={records} columns={columns} empty="The window has no records for this key." />
          {data.count > records.length && <p className="muted">These are the first {count(records.length)}.</p>}
        </>
      )}
    </Dialog>
  );
}
