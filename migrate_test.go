package troupe_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"troupe"
	"troupe/codecs/stored"
	"troupe/internal/testutil"
	"troupe/storage/log"
	embeddedlog "troupe/storage/log/embedded"
)

func TestAMoveToKafkaKeepsActorsAndTheOrderOfVersions(t *testing.T) {
	t.Parallel()
	broker := testutil.NewKafka(t.TempDir(), testutil.QuickJVM)
	defer broker.Kill()
	must(t, broker.Run())
	tally := troupe.Actor[int, any]{Name: "tally", From: "clicks", OnEvent: func(turn *troupe.Turn[int], _ any) error {
		*turn.State++
		turn.Emit(*turn.State)
		return nil
	}}
	const text = `
topics: {clicks: {partitions: 1}, rows: {partitions: 2}}
pipelines:
  minutes: {from: clicks, time: ts, window: {size: 1m, idle: 50ms}, aggregate: {n: count()}}
  stock: {from: rows, time: ts, upsert: id, window: {size: 1m, idle: 50ms}, aggregate: {qty: sum(qty)}}`
	data, past := t.TempDir(), time.Now().Add(-time.Hour).Unix()
	node := embed(t, data, text, tally)
	node.publish("clicks", `{"ts":%d} {"ts":%[1]d} {"ts":%[1]d}`, past)
	node.await("/v1/topics/tally.out", "3")
	node.stop()

	// Retention takes two clicks, one comes that the actor has not read, and a row's older version lies in the later partition.
	options := optionsFor(data)
	l, err := embeddedlog.Open(filepath.Join(data, "log"), options.Logger)
	must(t, err)
	must(t, l.Trim(t.Context(), "clicks", 0, 2))
	for qty, w := range []log.Write{{Topic: "clicks"}, {Topic: "rows", Partition: 1}, {Topic: "rows"}} {
		w.Entries = []stored.Entry{{Value: fmt.Appendf(nil, `{"ts":%d,"id":1,"qty":%d}`, past+int64(qty/2*60), qty)}}
		must(t, l.Append(t.Context(), w))
	}
	must(t, l.Close())

	options.Kafka.Brokers = []string{broker.Address}
	if err := troupe.Migrate(t.Context(), parse(t, text), options, nil); err == nil || !strings.Contains(err.Error(), "the actor tally") {
		t.Fatal(err)
	}
	must(t, troupe.Migrate(t.Context(), parse(t, text, tally), options, func(string, int) {}))
	moved, err := troupe.New(parse(t, text, tally), options)
	must(t, err)
	node = serve(t, moved)
	node.publish("clicks", `{"ts":%d}`, past)
	if output := node.await("/v1/topics/tally.out", "5"); output != "1\n2\n3\n4\n5\n" {
		t.Error(output)
	}
	node.await("/admin/pipelines/minutes", `"read":3,"counted":0`) // their window is not whole
	node.await("/admin/pipelines/stock", `"read":2,`)
	node.await("/v1/topics/stock.windows", `"qty":2`)
	node.await(fmt.Sprintf("/admin/pipelines/stock/explain?window=%d", past), `"count":0,`)
	node.await(fmt.Sprintf("/admin/pipelines/stock/explain?window=%d", past+60), `"count":1,`, `"partition":0`)
	must(t, testutil.Await(time.Minute, func() error {
		report, err := node.call(http.MethodGet, "/admin/pipelines/stock/verify", "")
		if !strings.Contains(report, `"compared":1,"skipped":0,"differences":0`) {
			return fmt.Errorf("%s: %w", report, err)
		}
		return nil
	}))
}
