package main

import (
	"fmt"
	"regexp"
	"time"
)

const sales = `{orders: count(), revenue: sum(price * qty), largest: max(price), refunds: count_if(refund)}`

// workload is one job that every engine does.
type workload struct {
	name, title string
	load        load
	round       time.Duration // of event time
	// For Troupe:
	key, window, aggregates string
	// For the peers: the query's name in their programs, and each one's settings.
	query   string
	flink   []string
	streams []string // nil if it cannot do the job
	// Streams updates each of an event's windows, so with many it gets shorter rounds.
	streamsRound time.Duration

	speedTarget, memoryTarget float64
}

var (
	twoPhase = []string{"table.optimizer.agg-phase-strategy=TWO_PHASE"}
	onePhase = []string{"table.optimizer.agg-phase-strategy=ONE_PHASE"}
	cached   = []string{
		"dsl.store.suppliers.class=org.apache.kafka.streams.state.BuiltInDslStoreSuppliers$InMemoryDslStoreSuppliers",
		"statestore.cache.max.bytes=268435456", "commit.interval.ms=2000", "producer.transaction.timeout.ms=120000",
		"producer.batch.size=262144", "producer.linger.ms=50", "max.poll.records=5000",
	}
	onRocksDB = cached[1:] // the session store in memory is 16 times slower
)

var workloads = []workload{
	{
		name: "8-keys", title: "60 s every 1 s, 8 keys", load: load{rate: 10_000, key: uniform(8)}, round: 300 * time.Second,
		key: "region", window: "size: 60s, every: 1s", aggregates: sales,
		query: "sliding", flink: twoPhase, streams: cached, streamsRound: 20 * time.Second, speedTarget: 3, memoryTarget: 0.2,
	},
	{
		name: "1000-keys", title: "60 s every 1 s, 1,000 keys", load: load{rate: 10_000, key: uniform(1000)}, round: 150 * time.Second,
		key: "region", window: "size: 60s, every: 1s", aggregates: sales,
		query: "sliding", flink: twoPhase, streams: cached, streamsRound: 10 * time.Second, speedTarget: 3, memoryTarget: 0.2,
	},
	{
		name: "million-keys", title: "10 s, 1,000,000 skewed keys", load: load{rate: 100_000, key: skewed(1e6)}, round: 20 * time.Second,
		key: "region", window: "size: 10s", aggregates: sales,
		query: "tumbling", flink: onePhase, streams: cached, streamsRound: 10 * time.Second, speedTarget: 2, memoryTarget: 0.5,
	},
	{
		name: "auctions", title: "Bids per auction, 10 s every 2 s", load: load{rate: 10_000, key: auctions}, round: 200 * time.Second,
		key: "region", window: "size: 10s, every: 2s", aggregates: "{orders: count()}",
		query: "bids", flink: twoPhase, streams: cached, streamsRound: 50 * time.Second, speedTarget: 2, memoryTarget: 0.2,
	},
	{
		name: "sessions", title: "Gap windows of 10 s", load: load{rate: 10_000, key: drifting(100, 2000)}, round: 150 * time.Second,
		key: "region", window: "gap: 10s", aggregates: sales,
		query: "sessions", flink: onePhase, streams: onRocksDB, streamsRound: 50 * time.Second, speedTarget: 2, memoryTarget: 0.2,
	},
	{
		name: "sets", title: "distinct and percentile, 10 s", load: load{rate: 10_000, key: uniform(100)}, round: 150 * time.Second,
		key: "region", window: "size: 10s", aggregates: `{orders: distinct(customer), p99: "percentile(price, 0.99)"}`,
		query: "sets", flink: append([]string{"taskmanager.memory.managed.size=256m"}, twoPhase...), speedTarget: 2, memoryTarget: 0.2,
	},
	{
		name: "nested", title: "2 KB nested events, 10 s", load: load{rate: 10_000, key: uniform(8), nested: true}, round: 40 * time.Second,
		key: "sale.region", window: "size: 10s", aggregates: regexp.MustCompile(`\b(price|qty|refund)\b`).ReplaceAllString(sales, "sale.$1"),
		query: "nested", flink: twoPhase, streams: cached, streamsRound: 40 * time.Second, speedTarget: 2, memoryTarget: 0.2,
	},
}

// pipeline returns the YAML of one pipeline, which reads the topic `name` and writes `name`.windows.
func (w workload) pipeline(name string, windowSettings string) string {
	return fmt.Sprintf("  %s: {from: %[1]s, time: ts, key: %s, window: {%s%s}, aggregate: %s}\n", name, w.key, w.window, windowSettings, w.aggregates)
}

func (w workload) config(name string) string { return "pipelines:\n" + w.pipeline(name, "") }
