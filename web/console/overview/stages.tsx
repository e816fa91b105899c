import { count, duration } from "../format";
import type { Summary } from "../node/types";
import { linkTo } from "../route";
import { Card } from "../ui/card";
import { Badge } from "../ui/notice";
import { type Column, Table } from "../ui/table";

const columns: Column<Summary>[] = [
  { title: "Name", width: 150, cell: ({ name }) => <a href={linkTo({ page: "pipelines", name })}>{name}</a> },
  { title: "Read", width: 80, numeric: true, cell: ({ read }) => count(read) },
  { title: "Lag", width: 64, numeric: true, cell: ({ lag }) => count(lag) },
  { title: "Delay", width: 76, numeric: true, cell: ({ delay_ms }) => duration(delay_ms) },
  { title: "State", width: 104, numeric: true, cell: (summary) => <StateBadge summary={summary} /> },
];

function StateBadge({ summary: { problems, input_problems = [] } }: { summary: Summary }) {
  if (problems.length > input_problems.length) return <Badge tone="bad">impaired</Badge>;
  return problems.length > 0 ? <Badge tone="warn">check input</Badge> : <Badge tone="good">running</Badge>;
}

export function Stages({ pipelines }: { pipelines: Summary[] }) {
  return (
    <Card title="Pipelines and alarms">
      <Table label="Pipelines and alarms" items={pipelines} columns={columns} empty="There are none." />
    </Card>
  );
}
