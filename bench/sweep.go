package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"troupe"
	"troupe/client"
	"troupe/codecs/jt808"
	"troupe/internal/sim"
	"troupe/internal/testutil"
)

// step is one use of a node, with n items.
type step struct {
	title string
	run   func(n int) error
}

const sweepConfig = `
pipelines:
  plain: {from: orders, time: ts, key: customer, window: {size: 1d, keep: 1d}, aggregate: {n: count(), revenue: sum(price)}}
  rows: {from: rows, time: ts, upsert: id, key: region, window: {size: 1h, keep: 1d}, aggregate: {top: max(price), buyers: distinct(customer)}}
  rolled: {from: rows.windows, window: {size: 1d}, aggregate: {top: max(top)}}
sinks:
  archive: {database: "%s", archive: archived}
devices: {jt808: {listen: "%s"}}
alarms:
  dear: {from: priced, key: customer, time: ts, when: price > 190}
  away: {from: nowhere, key: id, outside: sites}
ocr: {}
`

// sweep times each feature through each interface, on an input and on ten times as much. None of these inputs was tuned to.
func sweep(b *bench) error {
	db, err := testutil.StartDatabase("postgres")
	if err != nil {
		return err
	}
	defer db.Remove()
	var titles []string
	took := map[string][]float64{}
	for _, size := range []int{20_000, 200_000} {
		address := testutil.FreeAddress()
		n, err := b.node(fmt.Sprintf(sweepConfig, db.URL, address))
		if err != nil {
			return err
		}
		steps, err := b.sweepSteps(n, db, address, size)
		onKafka, stop, failure := b.kafkaSteps()
		steps, err = append(steps, onKafka...), cmp.Or(err, failure)
		for i := 0; i < len(steps) && err == nil; i++ {
			began, s := time.Now(), steps[i]
			if err = s.run(size); err != nil {
				err = fmt.Errorf("%s: %w", s.title, err)
			}
			if took[s.title] = append(took[s.title], time.Since(began).Seconds()*1000); len(took[s.title]) == 1 {
				titles = append(titles, s.title)
			}
		}
		n.Kill()
		if stop(); err != nil {
			return err
		}
	}
	fmt.Fprintln(b.table, "  ms for\tn = 20,000\tn = 200,000\ttimes as long")
	for _, title := range titles {
		fmt.Fprintf(b.table, "  %s\t%.0f\t%.0f\t%.1f\n", title, took[title][0], took[title][1], took[title][1]/took[title][0])
	}
	return nil
}

func (b *bench) sweepSteps(node *testutil.Node, db *testutil.Database, address string, n int) ([]step, error) {
	ctx, now := context.Background(), time.Now().UTC()
	orders, devices, fences := []byte("id;ts;customer;region;price\r\n"), []byte("Device ID,Auth code,Site\n"), []byte(`{"features":[`)
	for i := range n {
		orders = fmt.Appendf(orders, "%d;%s;c%d;r%d;%d,%02d\r\n", i%(n/2), now.Add(-time.Duration(i%600)*time.Second).Format("2.1.2006 15:04:05"), i%(n/4), i%7, i*7%200, i%100)
		if i < n/2 {
			devices = fmt.Appendf(devices, "%s,code,site %d\n", trackerID(i), i%50)
		}
		if i < n/10 {
			fences = fmt.Appendf(fences, `{"id":%d,"properties":{"radius_m":90},"geometry":{"type":"Point","coordinates":[%f,%f]}},`, i, float64(i%300)/100, float64(i/300)/100)
		}
	}
	fences = append(fences[:len(fences)-1], "]}"...)
	cli := func(line string) func(int) error {
		return func(int) error {
			command := exec.Command(b.binary, strings.Fields(line)...)
			command.Dir, command.Env = node.Dir, append(os.Environ(), "TROUPE_URL="+node.Address)
			_, err := command.Output()
			return err
		}
	}
	request := func(method, path string, body []byte) func(int) error {
		return func(int) error {
			answer, err := node.Do(ctx, method, path, body)
			if err == nil {
				_, err = io.Copy(io.Discard, answer)
				_ = answer.Close()
			}
			return err
		}
	}
	then := func(first func(int) error, done func() error) func(int) error {
		return func(n int) error { return cmp.Or(first(n), testutil.Await(time.Minute, done)) }
	}
	counted := func(name string) func() error {
		return func() error { return accounted(node, name, int64(n), time.Time{}) }
	}
	page := sim.Page(sim.Card(1, n/20_000)...)
	return []step{
		{"CLI: replay of a CSV of n orders", cli("replay --config config.yaml --pipeline plain orders.csv")},
		{"CLI: the same, with upsert", cli("replay --config config.yaml --pipeline rows orders.csv")},
		{"CLI: the same, for an alarm", cli("replay --config config.yaml --alarm dear orders.csv")},
		{"CLI: send, until counted", then(cli("send orders orders.csv"), counted("plain"))},
		{"HTTP: upserts, until counted", then(request("POST", "/v1/topics/rows", orders), counted("rows"))},
		{"HTTP: to an alarm, until counted", then(request("POST", "/v1/topics/priced", orders), counted("alarm.dear"))},
		{"HTTP: to PostgreSQL, until archived", then(request("POST", "/v1/topics/archived", orders), func() (err error) {
			var rows int
			if err = db.QueryRow("select count(*) from archive").Scan(&rows); err == nil && rows < n {
				time.Sleep(100 * time.Millisecond)
				return fmt.Errorf("%d rows are archived", rows)
			}
			_, failure := db.Exec("truncate archive")
			return cmp.Or(err, failure)
		})},
		{"HTTP: reading the topic", request("GET", "/v1/topics/orders", nil)},
		{"HTTP: a view of n/4 keys", request("GET", "/v1/views/plain", nil)},
		{"WebSocket: its snapshot", func(int) error {
			limit, stop := context.WithTimeout(ctx, time.Minute)
			defer stop()
			_ = node.Follow(limit, "plain", func(*client.View) { stop() })
			return nil
		}},
		{"CLI: verify", cli("verify plain")},
		{"CLI: explain", cli("explain rows --key r1")},
		{"CLI: importing n/2 devices", cli("devices import devices.csv")},
		{"Admin: a page of devices", request("GET", "/admin/devices", nil)},
		{"Admin: importing n/10 fences", request("POST", "/admin/fences/sites", fences)},
		{"TCP: one device's backlog of n/2 reports", func(n int) error { return sendBacklog(address, now, n/2) }},
		{"HTTP: its track", request("GET", "/v1/devices/"+trackerID(0)+"/track?from="+now.Add(-48*time.Hour).Format(time.RFC3339), nil)},
		{"HTTP: OCR of n/4000 lines", request("POST", "/v1/ocr?profile=table", page)},
		{"CLI: backup", cli("backup backup.tar.gz")},
		{"Go: n orders through a keyed actor", func(n int) error { return b.throughActor(orders, n) }},
	}, errors.Join(os.WriteFile(node.Dir+"/orders.csv", orders, 0o600), os.WriteFile(node.Dir+"/devices.csv", devices, 0o600))
}

// kafkaSteps use a node as another Kafka program would, with a client's defaults.
func (b *bench) kafkaSteps() (steps []step, stop func(), err error) {
	ctx, name := context.Background(), b.name()
	broker, err := b.kafka()
	if err != nil {
		return nil, func() {}, err
	}
	node, err := b.node(fmt.Sprintf("pipelines: {%s: {from: %[1]s, time: ts, key: customer, window: {size: 1m}, aggregate: {revenue: sum(price)}}}", name), "--kafka", broker.Address)
	if err != nil {
		return nil, func() {}, err
	}
	other, err := kgo.NewClient(kgo.SeedBrokers(broker.Address), kgo.DefaultProduceTopic(name), kgo.ConsumeTopics(name+".windows"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return nil, node.Kill, err
	}
	produce := func(n int, at time.Time) error {
		records := make([]*kgo.Record, n)
		for i := range records {
			customer := fmt.Sprint("c", i/4)
			records[i] = kgo.KeyStringRecord(customer, fmt.Sprintf(`{"ts":%d,"customer":%q,"price":%d.5}`, at.Unix(), customer, i%200))
		}
		return other.ProduceSync(ctx, records...).FirstErr()
	}
	return []step{
		{"Kafka: n orders, until counted", func(n int) error {
			return cmp.Or(produce(n, history), testutil.Await(time.Minute, func() error { return accounted(node, name, int64(n), time.Time{}) }))
		}},
		{"Kafka: closing their window, until its n/4 rows are read", func(n int) error {
			limit, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			err := produce(400, history.Add(90*time.Second)) // enough keys to reach every partition
			for rows := 0; rows < n/4 && err == nil; {
				fetches := other.PollFetches(limit)
				rows, err = rows+fetches.NumRecords(), fetches.Err()
			}
			return err
		}},
	}, func() { other.Close(); node.Kill() }, nil
}

// sendBacklog waits for each batch's answer, as a device does.
func sendBacklog(address string, until time.Time, reports int) error {
	const each = 25
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	t := sim.NewTracker(conn, trackerID(0))
	err = t.Call(jt808.Authenticate, []byte("code"))
	for ; reports > 0 && err == nil; reports -= each {
		body := []byte{0, each, 1}
		for i := range each {
			body = append(append(body, 0, 28), sim.Location(until.Add(time.Duration(i-reports)*time.Second), 34, 117, 5, i)...)
		}
		err = t.Call(jt808.Batch, body)
	}
	return err
}

func (b *bench) throughActor(orders []byte, n int) error {
	var seen atomic.Int64
	config, err := troupe.ParseConfig("none", nil, troupe.Actor[float64, struct{ Price float64 }]{
		Name: "spent", From: "orders", Key: []string{"customer"},
		OnEvent: func(turn *troupe.Turn[float64], order struct{ Price float64 }) error {
			*turn.State += order.Price
			seen.Add(1)
			return nil
		},
	})
	dir, failure := b.directory()
	if err = cmp.Or(err, failure); err != nil {
		return err
	}
	node, err := troupe.New(config, troupe.Options{Listen: "127.0.0.1:0", Data: dir, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	stopped := make(chan error)
	go func() { stopped <- node.Run(ctx) }()
	for _, err = node.Publish(ctx, "orders", orders); err == nil && seen.Load() < int64(n); err = ctx.Err() {
		time.Sleep(5 * time.Millisecond)
	}
	stop()
	return cmp.Or(err, <-stopped)
}
