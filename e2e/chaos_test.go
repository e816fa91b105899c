package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"troupe/client"
	"troupe/internal/naive"
	"troupe/internal/testutil"
)

var (
	long       = flag.Bool("long", false, "run 200 faults instead of a few, and the other long tests")
	seed       = flag.Uint64("seed", 1, "the seed of the faults")
	faultCount = flag.Int("faults", 0, "with -long, stop after this many faults")
)

const (
	pastSession = 7500 * time.Millisecond // the consumer group's time-out is 6 s
	// The second pipeline has every event in its live view, for subscribers to follow.
	viewConfig = "  view: {from: $P.in, time: ts, key: k, window: {size: 7d, every: 1d, keep: 7d}, aggregate: {n: count()}}\n"

	// extraPrefix starts the names of the pipelines that the long run adds.
	extraPrefix = "extra-"
	// A row's versions share a partition, since the topic takes the first field of the id for its key.
	upsertConfig = "  extra-rows: {from: $P.in, time: ts, upsert: [user, qty], key: k, window: {size: 20s, idle: 500ms}, " +
		"aggregate: {n: count(), qty: sum(qty)}}\n"
	// replacedMinQuantity is the filter of the version that replaces extra-sums in mid-run.
	replacedMinQuantity = 100
)

// newChaosConfig has, in a long run, an upsert pipeline and one with two levels of roll-ups, whose filter is minQuantity.
func newChaosConfig(minQuantity int) string {
	extra := ""
	if *long {
		extra = upsertConfig + newRollUpConfig("extra-sums", minQuantity)
	}
	return crashConfig + viewConfig + extra + chaosFleet
}

// replaceSums reloads one node, and leaves the others, and their restarts, with the old file.
func (l *testCluster) replaceSums() {
	n := l.nodes[1]
	n.configure(newChaosConfig(replacedMinQuantity))
	waitUntil(l.t, func() error { // the last fault may not be over
		return contains(n.request(http.MethodPost, "/admin/reload?replace=true", ""), "200 ")
	})
	l.minQuantity = replacedMinQuantity
}

// checkExtraPipelines takes the events in the order of each partition.
func (l *testCluster) checkExtraPipelines(events []naive.Event) error {
	if !*long {
		return nil
	}
	rows := map[string]naive.Event{}
	for _, e := range events {
		rows[fmt.Sprint(e.User, " ", e.Qty)] = e
	}
	n := l.nodes[0]
	err := compareTotals(n.topic("extra-rows.windows"), slices.Collect(maps.Values(rows)), 20*time.Second)
	if err != nil {
		return fmt.Errorf("extra-rows: %w", err)
	}
	return n.checkRollUps("extra-sums", l.minQuantity, events)
}

// screen is a subscriber that reconnects, and resumes where it can.
type screen struct {
	mu    sync.Mutex
	rows  client.Rows
	stale bool
	fault error
}

func (s *screen) see(view *client.View) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rows, s.stale = maps.Clone(view.Rows), view.Stale; errors.Is(view.Err, client.ErrGap) {
		s.fault = view.Err
	}
}

func (s *screen) shows(want map[string]int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	got := map[string]int{}
	for _, row := range s.rows {
		var r struct {
			K string
			N int
		}
		s.fault = errors.Join(s.fault, json.Unmarshal(row, &r))
		got[r.K] = r.N
	}
	if fmt.Sprint(got) != fmt.Sprint(want) || s.stale {
		return fmt.Errorf("a screen shows %v (stale: %v), not %v", got, s.stale, want)
	}
	return s.fault
}

// endure runs load and subscribers through some faults, and returns what is wrong afterwards.
func endure(t *testing.T, program string, faults func(*testCluster)) error {
	l := newTestCluster(t, newChaosConfig(0), program)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var screens []*screen
	var clients []*client.Client
	for _, n := range l.nodes {
		s := &screen{}
		screens, clients = append(screens, s), append(clients, n.Client)
		go func() { _ = n.Follow(ctx, "view", s.see) }() // if it gives up, the screen ends wrong
	}
	load := startLoad("lab.in", time.Now().Add(-24*time.Hour), 6, clients...)
	checkFleet := driveFleet(t, l.nodes, labTrackers)
	faults(l)
	n := l.nodes[0]
	err := n.settles(24, "n0", "n1", "n2")
	load.stop()
	if err = errors.Join(err, checkFleet()); err != nil {
		return err
	}
	var events []naive.Event
	waitUntil(t, func() error { // a request that timed out may yet be stored
		events = load.finish(n)
		return n.accountsFor(len(events))
	})
	counts := map[string]int{}
	for _, e := range events {
		counts[e.Key]++
	}
	if _, err := naive.LastRevisions(n.topic("$P.windows")); err != nil { // waiting would not mend this
		return err
	}
	want := naive.GroupBy(events, crashShape)
	return testutil.Await(testTimeout, func() error {
		err := errors.Join(naive.Compare(n.topic("$P.windows"), want), l.checkExtraPipelines(events))
		for _, s := range screens {
			err = errors.Join(err, s.shows(counts))
		}
		return err
	})
}

// Each kind of fault lasts for a time between its two, and the next may come before the cluster has settled.
var faultKinds = []struct {
	name        string
	weight      int
	least, most time.Duration
	inflict     func(l *testCluster, i int) (undo func())
}{
	{"kill -9", 7, 0, time.Second, stopping(syscall.SIGKILL)},
	{"kill -9 past the session", 1, pastSession, pastSession, stopping(syscall.SIGKILL)},
	{"leave and join", 5, 0, 1500 * time.Millisecond, stopping(syscall.SIGTERM)},
	{"SIGSTOP past the session", 2, pastSession, pastSession + time.Second, freezing},
	{"cut from all", 2, time.Second, pastSession + time.Second, func(l *testCluster, i int) func() { return l.cut(i, everything) }},
	{"cut from Kafka", 1, time.Second, pastSession + time.Second, func(l *testCluster, i int) func() { return l.cut(i, bridge) }},
	{"cut from other nodes", 1, time.Second, 4 * time.Second, func(l *testCluster, i int) func() { return l.cut(i, otherNodes) }},
	{"broker restart", 1, 0, time.Second, func(l *testCluster, _ int) func() {
		l.broker.Kill()
		return func() { must(l.t, l.broker.Run()) }
	}},
}

func stopping(signal syscall.Signal) func(*testCluster, int) func() {
	return func(l *testCluster, i int) func() {
		l.nodes[i].Stop(signal)
		return func() { must(l.t, l.nodes[i].Run()) }
	}
}

func freezing(l *testCluster, i int) func() {
	l.nodes[i].Signal(syscall.SIGSTOP)
	return func() { l.nodes[i].Signal(syscall.SIGCONT) }
}

func TestChaos(t *testing.T) {
	if !isolated(t) {
		return
	}
	random := rand.New(rand.NewPCG(*seed, 8))
	var order []int // one of each kind, or 200 in proportion
	for kind, k := range faultKinds {
		for i := 0; i == 0 || (*long && i < 10*k.weight); i++ {
			order = append(order, kind)
		}
	}
	random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	if *long && *faultCount > 0 {
		order = order[:min(*faultCount, len(order))]
	}
	must(t, endure(t, binary, func(l *testCluster) {
		for i, kind := range order {
			if *long && i == len(order)/2 {
				l.replaceSums()
			}
			k := faultKinds[kind]
			time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
			undo := k.inflict(l, random.IntN(len(l.nodes)))
			time.Sleep(k.least + time.Duration(random.Int64N(int64(k.most-k.least)+1)))
			undo()
		}
		t.Logf("%d faults with seed %d", len(order), *seed)
	}))
}

func TestALongCutHeals(t *testing.T) {
	if !*long {
		t.Skip("`make chaos` runs it")
	}
	if isolated(t) {
		must(t, endure(t, binary, func(l *testCluster) {
			heal := l.cut(0, everything) // the only seed
			time.Sleep(2 * time.Minute)
			l.nodes[1].awaitOwners(24, "n1", "n2")
			must(t, contains(l.nodes[0].get("/v1/views/view"), `"stale":true`))
			heal()
		}))
	}
}

// The fault run is worth something only if it can fail, so this gives it a build in which a stale owner can commit.
func TestChaosCatchesABrokenFence(t *testing.T) {
	if !*long {
		t.Skip("`make chaos` runs it")
	}
	if !isolated(t) {
		return
	}
	dir, replaced := t.TempDir(), map[string]string{}
	for file, edits := range map[string][]string{
		// The two fences: one transactional id for a partition, and the group's generation in each commit.
		"store.go": {"m.group.Name, l.partition), topic", "m.group.Name+m.log.config.Member, l.partition), topic", "return s.commitOffset(ctx, c.Position)", "return nil"},
		// Two races that a stale owner nearly always loses, but that nothing may rest on: it hears that it is out, or finds its input deleted.
		"group.go":  {"{ m.revoke(lost, false) }", "{ time.Sleep(3 * time.Second); m.revoke(lost, false) }"},
		"topics.go": {"AddOffset(topic, partition, below, -1)", "AddOffset(topic, partition, 0, -1)"},
	} {
		original := filepath.Join(testutil.Root(), "storage/log/kafka", file)
		source, err := os.ReadFile(original)
		must(t, errors.Join(err, contains(string(source), edits[0], edits[len(edits)-2])))
		replaced[original] = filepath.Join(dir, file)
		must(t, os.WriteFile(replaced[original], []byte(strings.NewReplacer(edits...).Replace(string(source))), 0o600))
	}
	overlay, _ := json.Marshal(map[string]any{"Replace": replaced})
	must(t, os.WriteFile(dir+"/overlay.json", overlay, 0o600))
	program, err := testutil.Build(dir, "-overlay", dir+"/overlay.json")
	must(t, err)
	var nodes []*node
	err = endure(t, program, func(l *testCluster) {
		nodes = l.nodes
		for round := range 3 {
			if l.nodes[0].settles(24, "n0", "n1", "n2") != nil {
				return
			}
			time.Sleep(2 * time.Second)
			thaw := freezing(l, round%3)
			time.Sleep(pastSession + 3*time.Second)
			thaw()
		}
	})
	if err == nil {
		t.Fatal("the broken fence went unnoticed")
	} else if strings.HasPrefix(err.Error(), "the partitions are on") { // which counts only if two owners have damaged a shard's state
		var output string // a shard's status has its failure only between two attempts to restore
		for _, n := range nodes {
			output += n.Output()
		}
		must(t, contains(output, "the stored state"))
	}
	t.Logf("caught: %v", err)
}
