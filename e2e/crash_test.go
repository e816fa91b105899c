package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"troupe/client"
	"troupe/internal/naive"
)

// load sends events, each once, until it is stopped. It remembers which were acknowledged.
type load struct {
	mu     sync.Mutex
	next   int
	acked  []int
	cancel func()
	done   sync.WaitGroup
}

func startLoad(topic string, origin time.Time, batch int, nodes ...*client.Client) *load {
	ctx, cancel := context.WithCancel(context.Background())
	l := &load{cancel: cancel}
	for i, node := range nodes {
		l.done.Go(func() {
			for random := rand.New(rand.NewPCG(uint64(i), 6)); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
				l.sendBatch(node, topic, origin, random, 1+random.IntN(batch))
			}
		})
	}
	return l
}

func (l *load) sendBatch(node *client.Client, topic string, origin time.Time, random *rand.Rand, size int) {
	l.mu.Lock()
	first := l.next
	l.next += size
	l.mu.Unlock()
	var body []byte
	var ids []int
	for id := first; id < first+size; id++ {
		at := origin.Add(time.Duration(id)*2*time.Millisecond - time.Duration(random.IntN(8000))*time.Millisecond)
		body, ids = append(append(body, naive.NewEvent(random, id, at, 20).JSON()...), '\n'), append(ids, id)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if _, err := node.Publish(ctx, topic, body); err == nil {
		l.mu.Lock()
		l.acked = append(l.acked, ids...)
		l.mu.Unlock()
	}
}

func (l *load) stop() {
	l.cancel()
	l.done.Wait()
}

// finish stops the load, checks that the log has each acknowledged event once, and returns all that it has.
func (l *load) finish(n *node) (events []naive.Event) {
	l.stop()
	stored := map[int]bool{}
	for _, line := range n.topic("$P.in") {
		var e naive.Event
		if must(n.t, json.Unmarshal([]byte(line), &e)); stored[e.ID] {
			n.t.Fatalf("event %d is stored twice", e.ID)
		}
		stored[e.ID], events = true, append(events, e)
	}
	for _, id := range l.acked {
		if !stored[id] {
			n.t.Fatalf("event %d was acknowledged and is lost", id)
		}
	}
	n.t.Logf("%d events sent, %d acknowledged, %d stored", l.next, len(l.acked), len(events))
	return events
}

var (
	crashConfig = naive.Pipeline("$P", "$P.in", "{size: 6s, every: 2s, idle: 500ms, keep: 1h}")
	crashShape  = naive.Shape{Size: 6 * time.Second, Every: 2 * time.Second}
)

func TestKillingTheNodeUnderLoadChangesNoResult(t *testing.T) {
	bothLogs(t, func(t *testing.T, flags ...string) {
		n := runNode(t, crashConfig, flags...)
		l := startLoad(n.expand("$P.in"), time.Now().Add(-24*time.Hour), 40, n.Client, n.Client)
		random := rand.New(rand.NewPCG(7, 7))
		for range 20 {
			time.Sleep(time.Duration(200+random.IntN(700)) * time.Millisecond)
			n.Kill()
			must(t, n.Run())
		}
		events := l.finish(n)
		if s := n.awaitRead(len(events)); s.Counted+s.Filtered != s.Read || len(events) < 1000 {
			t.Fatalf("%+v", s)
		}
		want := naive.GroupBy(events, crashShape)
		waitUntil(t, func() error { return naive.Compare(n.topic("$P.windows"), want) })
		waitUntil(t, func() error {
			output, _ := n.cli("verify $P")
			return contains(output, fmt.Sprintf("matches its input: %d rows compared, 0 skipped", len(want)))
		})

		row := n.topic("$P.windows")[0]
		n.forge(strings.Replace(strings.Replace(row, `"n":`, `"n":1`, 1), `"revision":0`, `"revision":99`, 1))
		waitUntil(t, func() error {
			output, err := n.cli("verify $P")
			if err == nil { // just after a start, it has nothing to compare
				return fmt.Errorf("a doctored result passed: %s", output)
			}
			return contains(output, "differs at partition", "1 differences")
		})
	})
}

// forge adds results behind the pipeline's back, which a node allows only while it does not know the pipeline.
func (n *node) forge(rows string) {
	config, err := os.ReadFile(n.Dir + "/config.yaml")
	must(n.t, err)
	n.configure("{}")
	n.ok("POST", "/admin/reload", "")
	n.ok("POST", "/v1/topics/$P.windows", rows)
	n.configure(string(config))
	n.ok("POST", "/admin/reload", "")
}

func TestVerifyHoldsUnderLoadAndFindsForgeries(t *testing.T) {
	t.Parallel()
	for _, window := range []string{"size: 4s, every: 1s", "gap: 100ms"} {
		n := runNode(t, naive.Pipeline("$P", "$P.in", "{idle: 500ms, lateness: 10s, "+window+"}"))
		l := startLoad(n.expand("$P.in"), time.Now().Add(-time.Hour), 40, n.Client)
		for passed := 0; passed < 3; {
			output, err := n.cli("verify $P")
			if err != nil {
				t.Fatal(output)
			} else if !strings.Contains(output, "no rows to compare") {
				passed++
			}
		}
		n.awaitRead(len(l.finish(n)))
		rows := n.topic("$P.windows")
		n.forge(rows[0] + strings.Replace(rows[1], `"k":"k`, `"k":"forged`, 1))
		waitUntil(t, func() error {
			output, _ := n.cli("verify $P")
			return contains(output, "records for its revisions", "no such events")
		})
	}
}

func TestSIGTERMCommitsAndStopsCleanly(t *testing.T) {
	bothLogs(t, func(t *testing.T, flags ...string) {
		n := runNode(t, counting("size: 1h, every: 1m"), flags...)
		k := n.dial()
		n.send(event(time.Now()), event(time.Now()))
		if code := n.Stop(syscall.SIGTERM); code != 0 || strings.Contains(n.Output(), "WARN") {
			t.Fatalf("exit code %d", code)
		}
		k.say("", "1001")
		must(t, n.Run())
		n.awaitText("/v1/views/$P", `{"n":2}`)
	})
}
