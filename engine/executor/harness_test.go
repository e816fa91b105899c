package executor_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"

	"troupe/codecs/stored"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
	"troupe/engine/exchange"
	"troupe/engine/executor"
	"troupe/engine/plan"
	"troupe/engine/state"
)

var epoch = time.Date(2027, 1, 2, 8, 0, 0, 0, time.UTC)

type record struct {
	value       []byte
	arrival     time.Time
	key, sender []byte
}

// options are the shards' surroundings. With no Memory, or one of zero, state has no limit.
type options struct {
	WholeFrom int64
	InputFrom []int64
	Memory    func() int
}

// harness is a pipeline with a log in memory and a clock of its own. Tests say what is read and when.
type harness struct {
	t       rapid.TB
	plan    *plan.Plan
	options options
	now     time.Time

	input   [][]record
	routers []*exchange.Router
	read    []int64 // by partition
	acked   []int64 // where a source would start again

	batches   [][][]byte // by shard
	shards    []*executor.Shard
	applied   []int
	committed []int
	state     []map[string][]byte

	results []string
	rejects []exchange.Reject
}

func spec(w definition.Window, aggregates ...string) definition.Pipeline {
	d := definition.DefaultWindow
	d.Size, d.Every, d.Gap, d.Calendar = w.Size, w.Every, w.Gap, w.Calendar
	d.DefaultKeep = w.DefaultKeep
	s := definition.Pipeline{Name: "p", From: "in", Time: "ts", Window: d, Aggregates: []definition.Aggregate{{Name: "n", Formula: "count()"}}}
	for pair := range slices.Chunk(aggregates, 2) {
		s.Aggregates = append(s.Aggregates, definition.Aggregate{Name: pair[0], Formula: pair[1]})
	}
	return s
}

func newHarness(t rapid.TB, s definition.Pipeline, partitions, shards int, options options) *harness {
	plan, err := plan.Compile(s)
	if err != nil {
		t.Fatal(err)
	}
	if options.WholeFrom == 0 {
		options.WholeFrom = eventtime.Never
	}
	w := &harness{
		t: t, plan: plan, options: options, now: epoch,
		input: make([][]record, partitions), routers: make([]*exchange.Router, partitions), read: make([]int64, partitions), acked: make([]int64, partitions),
		batches: make([][][]byte, shards), shards: make([]*executor.Shard, shards), applied: make([]int, shards), committed: make([]int, shards),
	}
	for p := range partitions {
		w.restartSource(p)
	}
	for s := range shards {
		w.state = append(w.state, map[string][]byte{})
		w.restartShard(s)
	}
	return w
}

func (w *harness) must(err error) {
	if err != nil {
		w.t.Helper()
		w.t.Fatal(err)
	}
}

func (w *harness) write(partition int, value string) {
	w.input[partition] = append(w.input[partition], record{value: []byte(value), arrival: w.now})
}

// event writes an event at an offset from the epoch.
func (w *harness) event(partition int, at time.Duration, fields ...string) {
	w.write(partition, fmt.Sprintf(`{"ts":%q%s}`, epoch.Add(at).Format(time.RFC3339Nano), strings.Join(append([]string{""}, fields...), ",")))
}

func (w *harness) restartSource(p int) {
	w.routers[p], w.read[p] = exchange.NewRouter(w.plan, len(w.shards), int32(p), w.acked[p], false), w.acked[p]
}

func (w *harness) restartShard(s int) {
	resources := state.Options{Memory: w.options.Memory}
	if w.options.Memory != nil && w.options.Memory() > 0 {
		resources.Disk = memoryDisk{}
	}
	store := state.NewStore(resources)
	for key, value := range w.state[s] {
		store.Restore(stored.Entry{Key: []byte(key), Value: value})
	}
	config := executor.Config{Plan: w.plan, Index: s, Count: len(w.shards), WholeFrom: w.options.WholeFrom, InputFrom: w.options.InputFrom}
	var err error
	w.shards[s], err = executor.NewShard(config, store, w.now)
	w.must(err)
	w.applied[s] = w.committed[s]
}

// route reads up to n records, and loses the batch for the shard `lose`.
func (w *harness) route(p, n int, all bool, lose int) {
	for ; n > 0 && w.read[p] < int64(len(w.input[p])); n-- {
		r := w.input[p][w.read[p]]
		w.routers[p].Route(w.read[p], r.arrival.UnixNano(), stored.Entry{Key: r.key, Value: r.value}, r.sender)
		w.read[p]++
	}
	w.routers[p].Drain(all, func(shard int, b *stored.Batch) {
		if shard != lose {
			w.batches[shard] = append(w.batches[shard], stored.Append(nil, b))
		}
	})
}

func (w *harness) apply(s int) {
	for w.shards[s].IsBlocked() {
		w.commitOnce(s)
	}
	for ; w.applied[s] < len(w.batches[s]); w.applied[s]++ {
		b, err := stored.DecodeBatch(w.batches[s][w.applied[s]])
		w.must(err)
		w.must(w.shards[s].Apply(b, w.now))
	}
	var ends []int64
	for _, records := range w.input {
		ends = append(ends, int64(len(records)))
	}
	w.shards[s].Observe(executor.EndOffsets{Offsets: ends, Asked: w.now, Final: eventtime.Never}, w.now)
}

func (w *harness) commit(s int) {
	for w.committed[s] = w.applied[s]; w.shards[s].IsDirty(w.now); {
		w.commitOnce(s)
	}
}

func (w *harness) commitOnce(s int) {
	w.committed[s] = w.applied[s]
	c, more, err := w.shards[s].PrepareCommit(w.now)
	if w.must(err); more && !w.shards[s].IsDirty(w.now) {
		w.t.Fatal("the shard waits for a commit that has nothing to store")
	}
	for _, entry := range c.State {
		if w.state[s][string(entry.Key)] = entry.Value; entry.Value == nil {
			delete(w.state[s], string(entry.Key))
		}
	}
	for shard, batches := range c.Batches {
		for _, batch := range batches {
			w.batches[shard] = append(w.batches[shard], batch.Value)
		}
	}
	for _, entry := range c.Results {
		w.results = append(w.results, string(entry.Value))
	}
	for _, entry := range c.Rejects {
		w.rejects = append(w.rejects, exchange.Reject{})
		w.must(json.Unmarshal(entry.Value, &w.rejects[len(w.rejects)-1]))
	}
	w.shards[s].NotifyCommitted()
}

// countStateBytes returns the size of what the first shard has in the log.
func (w *harness) countStateBytes() (bytes int) {
	for _, value := range w.state[0] {
		bytes += len(value)
	}
	return bytes
}

// run lets time pass, with all partitions read but the stalled ones.
func (w *harness) run(d time.Duration, stalled ...int) {
	for end := w.now.Add(d); ; w.now = w.now.Add(min(max(d/50, 500*time.Millisecond), end.Sub(w.now))) {
		for p := range w.input {
			if !slices.Contains(stalled, p) {
				w.route(p, len(w.input[p]), true, -1)
			}
		}
		for s := range w.shards {
			w.apply(s)
			w.commit(s)
		}
		if !w.now.Before(end) {
			return
		}
	}
}

// expect compares the rows written since the last call, with the day and the field names of the window left out.
func (w *harness) expect(want ...string) {
	w.t.Helper()
	short := strings.NewReplacer(`{"window_start":"`, "", `","window_end":"`, " ", `","revision":`, " r", "2027-01-02T", "", "Z", "", `"`, "", "}", "", ",", " ")
	var got []string
	for _, row := range w.results {
		got = append(got, short.Replace(row))
	}
	if w.results = nil; !slices.Equal(got, want) {
		w.t.Fatalf("got rows\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func (w *harness) expectRejects(want ...string) {
	w.t.Helper()
	var got []string
	for _, r := range w.rejects {
		got = append(got, fmt.Sprintf("%s %s/%d/%d", r.Reason, r.Topic, r.Partition, r.Offset))
	}
	if !slices.Equal(got, want) {
		w.t.Fatalf("got rejects %v, want %v", w.rejects, want)
	}
}

func (w *harness) view() string {
	watch := w.shards[0].Watch(false)
	defer watch.Close()
	rows, _, err := watch.Read(w.now)
	w.must(err)
	var text string
	for _, row := range rows {
		text += string(row.Value)
	}
	return text
}

func (w *harness) expectView(want string) {
	w.t.Helper()
	if got := w.view(); got != want {
		w.t.Fatalf("the view is %s, want %s", got, want)
	}
}

func always(n int) func() int { return func() int { return n } }
