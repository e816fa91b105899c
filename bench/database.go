package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"troupe/client"
	"troupe/internal/testutil"
)

const ordersTable = `create table orders (id bigint generated always as identity primary key, region text, customer text, price numeric(10, 2), qty int,
	refund boolean default false, created_at timestamptz default now(), updated_at timestamptz default now()); create index on orders (updated_at)`

const insertOrders = `insert into orders (region, customer, price, qty, created_at, updated_at) select 'k' || n %% 8, 'c' || n, 1 + n %% 20000 / 100.0, 1 + n %% 5,
	now() - random() * interval '%d seconds', now() - n * interval '%d microseconds' from generate_series(1, %d) n`

// polling loads a table, and then follows it while it takes 5,000 rows a second in transactions of ten.
func polling(b *bench) error {
	const loaded, commits, each, every = 1_000_000, 10_000, 10, 2 * time.Millisecond
	db, err := testutil.StartDatabase("postgres")
	if err != nil {
		return err
	}
	defer db.Remove()
	for _, statement := range append(strings.Split(ordersTable, ";"), fmt.Sprintf(insertOrders, 86_400, 50_000, loaded), "vacuum analyze orders", "checkpoint") {
		if _, err := db.Exec(statement); err != nil {
			return err
		}
	}
	began := time.Now()
	n, err := b.node(`sources: {orders: {database: "` + db.URL + `", table: orders, cursor: updated_at}}
pipelines: {sales: {from: orders, time: created_at, key: region, window: {size: 3d, every: 1d, keep: 3d}, aggregate: ` + sales + `}}`)
	if err != nil {
		return err
	}
	defer n.Kill()
	if err := testutil.Await(2*time.Minute, func() error { return accounted(n, "sales", loaded, time.Time{}) }); err != nil {
		return err
	}
	b.report("first load, rows a second, from the node's start until committed", loaded/time.Since(began).Seconds(), "≥", 100_000)

	var mu sync.Mutex
	var seen []time.Time // when each commit was whole on the screen
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_ = n.Follow(ctx, "sales", func(view *client.View) { // if it gives up, commits go unseen
			total, now := 0, time.Now()
			for _, row := range view.Rows {
				var r struct{ Orders int }
				_ = json.Unmarshal(row, &r)
				total += r.Orders
			}
			mu.Lock()
			defer mu.Unlock()
			for len(seen) < (total-loaded)/each {
				seen = append(seen, now)
			}
		})
	}()
	time.Sleep(time.Second)
	var committed []time.Time
	began = time.Now()
	for i := range commits {
		time.Sleep(time.Until(began.Add(time.Duration(i) * every)))
		if _, err := db.Exec(fmt.Sprintf(insertOrders, 0, 0, each)); err != nil {
			return err
		}
		committed = append(committed, time.Now())
	}
	b.report("rows a second", commits*each/time.Since(began).Seconds(), "", 0)
	time.Sleep(3 * time.Second)
	mu.Lock()
	defer mu.Unlock()
	if len(seen) != commits {
		return fmt.Errorf("%d of %d commits were seen", len(seen), commits)
	}
	var delays []float64
	for i := range seen {
		delays = append(delays, seen[i].Sub(committed[i]).Seconds()*1000)
	}
	_, peak := n.Memory()
	b.report("commit to subscriber, p50 ms", rank(delays, 0.5), "", 0)
	b.report("commit to subscriber, p99 ms", rank(delays, 0.99), "≤", 300)
	b.report("peak MB", peak, "", 0)
	return nil
}

// changes is a table of orders, and its stream of Debezium events: half inserts, and the rest updates and deletes of recent rows.
type changes struct {
	random *rand.Rand
	rows   []order
}

type order struct {
	region, cents, qty int
	refund, gone       bool
}

func orderTime(id int) time.Time { return history.Add(time.Duration(id) * time.Millisecond) }

func (o order) appendTo(buf []byte, id int) []byte {
	return fmt.Appendf(buf, `{"id":%d,"ts":%d,"region":"k%d","customer":"c%d","price":%d.%02d,"qty":%d,"refund":%t}`, id, orderTime(id).UnixMilli(), o.region, id%100_000, o.cents/100, o.cents%100, o.qty, o.refund)
}

func (c *changes) next() *kgo.Record {
	id, turn, op := len(c.rows)-1-c.random.IntN(200_000), c.random.IntN(10), "u"
	fresh, event := order{region: c.random.IntN(1000), cents: 100 + c.random.IntN(20_000), qty: 1 + c.random.IntN(5)}, []byte(`{"before":null`)
	if turn < 5 || id < 0 || c.rows[id].gone {
		id, op, c.rows = len(c.rows), "c", append(c.rows, fresh)
	} else {
		event = c.rows[id].appendTo(event[:len(`{"before":`)], id)
	}
	switch row := &c.rows[id]; {
	case op == "c":
	case turn < 8:
		row.refund, row.cents = true, fresh.cents
	case turn < 9:
		row.region = fresh.region
	default:
		row.gone, op = true, "d"
	}
	if event = append(event, `,"after":`...); op == "d" {
		event = append(event, "null"...)
	} else {
		event = c.rows[id].appendTo(event, id)
	}
	event = fmt.Appendf(event, `,"source":{"connector":"postgresql","db":"shop","schema":"public","table":"orders","lsn":%d},"op":%q,"ts_ms":%d}`, 1e9+len(c.rows), op, orderTime(len(c.rows)).UnixMilli())
	return &kgo.Record{Key: fmt.Appendf(nil, `{"id":%d}`, id), Value: event, Partition: int32(id % partitions)}
}

type totals struct{ Orders, Revenue, Largest, Refunds float64 }

func (c *changes) groupBy() map[string]totals {
	groups := map[string]totals{}
	for id, o := range c.rows {
		if name := fmt.Sprint(id/60_000, " k", o.region); !o.gone {
			t := groups[name]
			groups[name] = totals{t.Orders + 1, t.Revenue + float64(o.cents*o.qty), max(t.Largest, float64(o.cents)), t.Refunds + map[bool]float64{true: 1}[o.refund]}
		}
	}
	return groups
}

// upsertSpeed returns an engine's changes per CPU-second, in two rounds after two to warm up. A round ends when its committed rows equal the table's.
func (b *bench) upsertSpeed(start func(t *trial) ([]*testutil.Process, error)) (speed, memory float64, err error) {
	const round = 600_000
	t, err := b.newTrial(workload{key: "region"})
	if err != nil {
		return 0, 0, err
	}
	defer t.close()
	t.results.client.Close()
	reader, err := kgo.NewClient(kgo.SeedBrokers(t.broker.Address), kgo.ConsumeTopics(t.output()), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return 0, 0, err
	}
	defer reader.Close()
	processes, err := start(t)
	for _, process := range processes {
		defer process.Kill()
	}
	if err != nil {
		return 0, 0, err
	}
	engine := processes[0]
	table, got, ctx := &changes{random: rand.New(rand.NewPCG(9, 9))}, map[string]totals{}, context.Background()
	var cpu time.Duration
	for i := 0; i < 4 && err == nil; i++ {
		err = t.producer.BeginTransaction()
		for range round {
			t.producer.Produce(ctx, table.next(), nil)
		}
		want := table.groupBy()
		err = cmp.Or(err, t.producer.Flush(ctx))
		before := sumCPU(processes)
		err = cmp.Or(err, t.producer.EndTransaction(ctx, kgo.TryCommit))
		timeout, cancel := context.WithTimeout(ctx, 2*time.Minute)
		for ; err == nil && !maps.Equal(got, want); err = timeout.Err() {
			reader.PollFetches(timeout).EachRecord(func(r *kgo.Record) { takeTotals(got, r) })
		}
		if cancel(); i >= 2 {
			cpu += sumCPU(processes) - before
		}
	}
	if _, memory = engine.Memory(); err != nil {
		err = fmt.Errorf("the results never equalled the table: %w\n%.2000s", err, engine.Output())
	}
	return 2 * round / cpu.Seconds(), memory, err
}

func takeTotals(into map[string]totals, r *kgo.Record) {
	var row struct {
		totals
		Region string
		Start  time.Time `json:"window_start"`
		Minute int64     `json:"minute_number"`
	}
	_, _ = json.Unmarshal(r.Key, &row), json.Unmarshal(r.Value, &row) // Flink deletes with a key alone
	if row.Minute == 0 {
		row.Minute = row.Start.Unix() / 60
	}
	name := fmt.Sprint(row.Minute-history.Unix()/60, " ", row.Region)
	if into[name] = (totals{row.Orders, math.Round(100 * row.Revenue), math.Round(100 * row.Largest), row.Refunds}); row.Orders == 0 {
		delete(into, name)
	}
}

// troupeUpsertSpeed is upsertSpeed for the nodes that `start` makes from a configuration.
func (b *bench) troupeUpsertSpeed(start func(config string, flags ...string) ([]*testutil.Node, error)) (speed, memory float64, err error) {
	return b.upsertSpeed(func(t *trial) (processes []*testutil.Process, err error) {
		const config = "topics: {%s: {format: debezium}}\npipelines: {%[1]s: {from: %[1]s, time: ts, key: region, window: {size: 1m, keep: 1h, idle: 1s}, aggregate: %s}}"
		nodes, err := start(fmt.Sprintf(config, t.name, sales), "--kafka", t.broker.Address)
		for _, n := range nodes {
			processes = append(processes, &n.Process)
		}
		return processes, err
	})
}

func upserts(b *bench) error {
	ours, memory, err := b.troupeUpsertSpeed(b.oneNode)
	if err != nil {
		return err
	}
	fmt.Fprintf(b.table, "  \tchanges per CPU-second\tpeak MB\n  Troupe\t%.0f\t%.0f\n", ours, memory)
	best := 0.0
	for _, phases := range [][]string{onePhase, twoPhase} {
		speed, memory, err := b.upsertSpeed(func(t *trial) ([]*testutil.Process, error) {
			process, err := b.java("flink", ampleHeap, append([]string{"changes", t.broker.Address, t.name, t.output(),
				"table.exec.mini-batch.enabled=true", "table.exec.mini-batch.allow-latency=1s", "table.exec.mini-batch.size=50000"}, phases...)...)
			if err != nil {
				return nil, err
			}
			return []*testutil.Process{process}, process.Start()
		})
		if err != nil {
			return err
		}
		fmt.Fprintf(b.table, "  Flink, %s\t%.0f\t%.0f\n", phases[0], speed, memory)
		best = max(best, speed)
	}
	b.report("speed, times Flink's", ours/best, "≥", 2)
	return nil
}
