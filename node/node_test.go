package node

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"troupe/actors/pipeline"
	"troupe/actors/tree"
	"troupe/client"
	"troupe/config"
	"troupe/internal/naive"
	"troupe/internal/testutil"
	"troupe/storage/log"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, text string) (*Node, *client.Client) {
	parsed, err := config.Parse("test", []byte(text), config.Extensions{})
	must(t, err)
	node, err := New(parsed, Options{Listen: "127.0.0.1:0", Data: t.TempDir(), Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- node.Run(ctx) }()
	t.Cleanup(func() {
		stop()
		must(t, <-stopped)
	})
	c := client.New(node.URL())
	must(t, testutil.Await(time.Minute, func() error { return c.Get(ctx, "/readyz", &struct{}{}) }))
	return node, c
}

func actorsOfKind(info tree.Info, kind string) (paths []string) {
	if info.Kind == kind {
		paths = append(paths, info.Path)
	}
	for _, child := range info.Children {
		paths = append(paths, actorsOfKind(child, kind)...)
	}
	return paths
}

// crash makes one actor panic or fail, if there is one of the kind.
func crash(node *Node, random *rand.Rand, kind string) {
	all, _ := node.tree.Describe(tree.Query{Depth: 9, Limit: 1000})
	if paths := actorsOfKind(all, kind); len(paths) > 0 {
		if ref := node.tree.Find(paths[random.IntN(len(paths))]); ref != nil && kind == "bucket" {
			ref.Send("a message that a bucket cannot read")
		} else if ref != nil {
			ref.Fail(tree.ErrRestartAsked)
		}
	}
}

func TestResultsEqualAGroupByWhileActorsPanic(t *testing.T) {
	for seed, c := range []struct {
		window string
		shape  naive.Shape
	}{
		{"size: 10s, every: 2s", naive.Shape{Size: 10 * time.Second, Every: 2 * time.Second}},
		{"size: 5s", naive.Shape{Size: 5 * time.Second, Every: 5 * time.Second}},
		{"gap: 400ms", naive.Shape{Gap: 400 * time.Millisecond}},
		{"size: 30s, every: 1s", naive.Shape{Size: 30 * time.Second, Every: time.Second}},
	} {
		t.Run(c.window, func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(uint64(seed), 4))
			topics := fmt.Sprintf("topics: {in: {partitions: %d, key: id}}\n", []int{3, 1, 2, 7}[seed])
			node, api := start(t, topics+naive.Pipeline("p", "in", "{idle: 300ms, "+c.window+"}"))
			var events []naive.Event
			at := time.Now().Add(-time.Hour)
			for range 40 {
				var body []byte
				for range 1 + random.IntN(100) {
					at = at.Add(time.Duration(random.IntN(80)) * time.Millisecond)
					events = append(events, naive.NewEvent(random, len(events), at.Add(-time.Duration(random.IntN(20_000))*time.Millisecond), 5))
					body = append(append(body, events[len(events)-1].JSON()...), '\n')
				}
				_, err := api.Publish(t.Context(), "in", body)
				must(t, err)
				if time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond); random.IntN(3) == 0 {
					crash(node, random, []string{"bucket", "bucket", "bucket", "shard", "shard", "shard", "pipeline"}[random.IntN(7)])
				}
			}
			want := naive.GroupBy(events, c.shape)
			must(t, testutil.Await(time.Minute, func() error {
				var summary pipeline.Summary
				if err := api.Get(t.Context(), "/admin/pipelines/p", &summary); err != nil || summary.Counted+summary.Filtered != int64(len(events)) {
					return fmt.Errorf("sent %d: %+v: %w", len(events), summary, err)
				}
				var results []string
				must(t, log.ScanAll(t.Context(), node.log, "p.windows", func(_ int32, r *log.Record) error {
					results = append(results, string(r.Value))
					return nil
				}))
				return naive.Compare(results, want)
			}))
			if _, restarts := node.tree.Totals(); restarts < 3 {
				t.Fatalf("only %d restarts were tried", restarts)
			}
		})
	}
}

func TestASubscriberConvergesWhileActorsPanic(t *testing.T) {
	node, api := start(t, "pipelines: {sales: {from: orders, time: ts, key: k, window: {size: 1h, every: 1s}, aggregate: {n: count()}}}")
	socket, err := api.Dial(t.Context())
	must(t, err)
	defer socket.Close()
	must(t, socket.Subscribe("sales"))
	const rounds, keys = 30, 4
	random := rand.New(rand.NewPCG(5, 5))
	for range rounds {
		var body []byte
		for k := range keys {
			body = fmt.Appendf(body, `{"ts":%d,"k":%d}`, time.Now().UnixMilli(), k)
		}
		_, err := api.Publish(t.Context(), "orders", body)
		must(t, err)
		if time.Sleep(30 * time.Millisecond); random.IntN(3) == 0 {
			crash(node, random, []string{"bucket", "shard", "channel"}[random.IntN(3)])
		}
	}
	must(t, socket.SetDeadline(time.Now().Add(time.Minute)))
	rows, seq := client.Rows{}, int64(0)
	for strings.Count(fmt.Sprintf("%s", rows), fmt.Sprintf(`"n":%d}`, rounds)) != keys {
		m, err := socket.Receive()
		if err != nil || (m.Type == "update" && m.Prev != seq) {
			t.Fatalf("%v after %d: %+v; the rows are %s", err, seq, m, rows)
		}
		rows.Apply(m)
		seq = m.Seq
	}
}
