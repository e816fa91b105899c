import { useEffect, useRef, useState } from "react";

import { count, timeOfDay } from "../format";
import { useSession } from "../node/session";
import { Card } from "../ui/card";
import { Badge } from "../ui/notice";
import { type Column, Table } from "../ui/table";

const kept = 500;

interface Arrival {
  at: number;
  record: unknown;
}

const columns: Column<Arrival>[] = [
  { title: "Arrived", width: 84, cell: ({ at }) => <span className="muted">{timeOfDay(at)}</span> },
  { title: "Event", width: 1200, cell: ({ record }) => <code>{JSON.stringify(record)}</code> },
];

/** The newest are on top. Once the user scrolls, the list holds still. */
export function Feed({ topic }: { topic: string }) {
  const { client } = useSession();
  const scroller = useRef<HTMLDivElement>(null);
  const [latest, setLatest] = useState({ arrivals: [] as Arrival[], seen: 0 });
  const [held, setHeld] = useState<typeof latest>();
  const [error, setError] = useState<Error>();
  useEffect(() => {
    let feed = { arrivals: [] as Arrival[], seen: 0 };
    const take = (records: unknown[], skipped: number) => {
      const at = client.clock.now();
      const fresh = records.slice(-kept).reverse().map((record) => ({ at, record }));
      feed = { arrivals: fresh.concat(feed.arrivals).slice(0, kept), seen: feed.seen + records.length + skipped };
    };
    const stop = client.feed(topic, take, { failed: setError });
    const timer = setInterval(() => setLatest(feed), 500);
    return () => {
      stop();
      clearInterval(timer);
    };
  }, [client, topic]);

  const tools = held ? (
    <button className="small" onClick={() => scroller.current?.scrollTo({ top: 0 })}>Paused: show {count(latest.seen - held.seen)} newer</button>
  ) : (
    <Badge tone="plain">Following</Badge>
  );
  return (
    <Card title={`Events on ${topic}`} tools={tools}>
      <Table
        label="Events"
        items={(held ?? latest).arrivals}
        columns={columns}
        height="240px"
        empty={error?.message ?? "Waiting for the next event…"}
        scroller={scroller}
        onScroll={(top) => setHeld(top > 0 ? (held ?? latest) : undefined)}
      />
    </Card>
  );
}
