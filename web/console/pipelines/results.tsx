import { plural, show, showName } from "../format";
import { amendRoute, useParameter } from "../route";
import { Card } from "../ui/card";
import { type Column, Table } from "../ui/table";
import { type Entry, labelOf, type Shape, sortBy } from "./shape";

interface Props {
  entries: Entry[];
  shape: Shape;
  loading: boolean;
  stale: boolean;
  onExplain: ((id: string) => void) | undefined;
}

export function Results({ entries, shape, loading, stale, onExplain }: Props) {
  const [sort, ascending, filter = ""] = [useParameter("sort"), useParameter("ascending"), useParameter("filter")];
  const matching = filter ? entries.filter(({ row }) => labelOf(row, shape).toLowerCase().includes(filter.toLowerCase())) : entries;
  const cellOf = (field: string) => ({ id, row }: Entry) => {
    if (shape.keys.includes(field)) return <b>{showName(row[field])}</b>;
    return onExplain ? <button className="link" title="Show the records behind this" onClick={() => onExplain(id)}>{show(row[field])}</button> : show(row[field]);
  };
  const columns = [...shape.keys, ...shape.values].map((field): Column<Entry> => ({
    title: field,
    width: shape.measures.includes(field) ? 108 : shape.keys.includes(field) ? 140 : 180,
    numeric: shape.measures.includes(field),
    cell: cellOf(field),
    sorted: field === sort ? (ascending ? "ascending" : "descending") : undefined,
    onSort: () => amendRoute({ sort: field, ascending: field === sort && !ascending ? "true" : undefined }),
  }));
  const tools = (
    <>
      <span className="muted">{plural(matching.length, "row")}</span>
      <input type="search" aria-label="Filter by key" placeholder="Filter by key" value={filter} onChange={({ target }) => amendRoute({ filter: target.value })} />
    </>
  );
  const empty = loading || stale ? "Waiting for the node…" : filter ? "No key matches." : "No events in the current window.";
  return (
    <Card title="Live view" tools={tools} stale={stale}>
      <Table label="Live view" items={sort ? sortBy(matching, sort, !ascending) : matching} columns={columns} keyOf={({ id }) => id} empty={empty} />
    </Card>
  );
}
