import { useVirtualizer } from "@tanstack/react-virtual";
import { type ReactNode, type RefObject, useEffect, useRef } from "react";

import { Empty } from "./notice";

const rowHeight = 34;

export interface Column<T> {
  title: string;
  cell: (item: T) => ReactNode;
  /** The least width in pixels. Spare room is shared in proportion. */
  width: number;
  numeric?: boolean;
  onSort?: () => void;
  sorted?: "ascending" | "descending" | undefined;
}

interface Props<T> {
  label: string;
  items: readonly T[];
  columns: Column<T>[];
  empty: ReactNode;
  /** In CSS. Without it, the table is as tall as its rows, up to ten. */
  height?: string;
  keyOf?: (item: T) => string;
  onRange?: (first: number, last: number) => void;
  onScroll?: (top: number) => void;
  scroller?: RefObject<HTMLDivElement | null>;
}

/** Only the rows in sight exist, so the number of items does not matter. */
export function Table<T>({ label, items, columns, empty, height, keyOf, onRange, onScroll, scroller }: Props<T>) {
  const own = useRef<HTMLDivElement>(null);
  const box = scroller ?? own;
  const list = useVirtualizer({ count: items.length, getScrollElement: () => box.current, estimateSize: () => rowHeight, overscan: 4, useFlushSync: false });
  const shown = list.getVirtualItems();
  const [first, last] = [shown[0]?.index ?? 0, shown.at(-1)?.index ?? 0];
  useEffect(() => onRange?.(first, last), [first, last]);

  const gridTemplateColumns = columns.map(({ width }) => `minmax(${width}px, ${width}fr)`).join(" ");
  const minWidth = columns.reduce((total, { width }) => total + width, 0);
  return (
    <div
      ref={box}
      className="table"
      role="table"
      aria-label={label}
      aria-rowcount={items.length + 1}
      tabIndex={0}
      style={height ? { height } : { maxHeight: 11 * rowHeight }}
      onScroll={(event) => onScroll?.(event.currentTarget.scrollTop)}
    >
      <div role="row" className="head" style={{ gridTemplateColumns, minWidth, height: rowHeight }}>
        {columns.map(({ title, numeric, onSort, sorted }, index) => (
          <div key={index} role="columnheader" className={numeric ? "numeric" : undefined} aria-sort={sorted}>
            {onSort ? <button className="link" onClick={onSort}>{title}</button> : title}
          </div>
        ))}
      </div>
      {items.length === 0 && <Empty>{empty}</Empty>}
      <div role="rowgroup" style={{ height: list.getTotalSize(), minWidth }}>
        {shown.map(({ index, start }) => {
          const item = items[index] as T;
          return (
            <div key={keyOf?.(item) ?? index} role="row" aria-rowindex={index + 2} style={{ gridTemplateColumns, height: rowHeight, top: start }}>
              {columns.map(({ cell, numeric }, column) => (
                <div key={column} role="cell" className={numeric ? "numeric" : undefined}>
                  {cell(item)}
                </div>
              ))}
            </div>
          );
        })}
      </div>
    </div>
  );
}
