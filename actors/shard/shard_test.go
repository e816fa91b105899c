package shard_test

import (
	"encoding/json"
	"fmt"
	"sync"
	"testing"
	"time"

	"troupe/actors/shard"
	"troupe/actors/source"
	"troupe/actors/tree"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
	"troupe/engine/plan"
	"troupe/internal/actortest"
	"troupe/storage/log"
	"troupe/storage/statedb"
)

const shardCount, memoryLimit = 3, 64 << 10

// harness runs one source and the shards of an upsert pipeline. It is their log.Owner.
type harness struct {
	*actortest.Harness
	plan    *plan.Plan
	stateDB *statedb.DB
	aligner source.WatermarkAligner
	shards  []*tree.Ref
	source  *tree.Ref

	mu       sync.Mutex
	statuses [shardCount]*shard.Status
}

func newHarness(t *testing.T) *harness {
	stateDB := statedb.New(t.TempDir(), memoryLimit)
	t.Cleanup(func() { _ = stateDB.Close() }) // after the actors have stopped
	h := &harness{Harness: actortest.New(t), stateDB: stateDB}
	window := definition.DefaultWindow
	window.Size, window.Idle = time.Minute, 50*time.Millisecond
	var err error
	h.plan, err = plan.Compile(definition.Pipeline{
		Name: "p", From: "in", Time: "ts", Upsert: []string{"id"}, Key: []string{"k"}, Window: window,
		Aggregates: []definition.Aggregate{{Name: "high", Formula: "max(x)"}},
	})
	h.Must(err)
	for name, partitionCount := range map[string]int{"in": 1, "batches": shardCount, h.plan.To: 1, h.plan.Rejects(): 1} {
		_, err := h.Log.Ensure(t.Context(), log.Topic{Name: name, Partitions: partitionCount})
		h.Must(err)
	}
	return h
}

func (h *harness) join() (leave func()) {
	leave, err := h.Log.Join(h.Context(), log.Group{Name: "group", Stateless: "in", Stateful: "batches"}, h)
	h.Must(err)
	return leave
}

func (h *harness) Assigned(lease log.Lease) {
	if lease.Topic() == "in" {
		spec := source.Spec(source.Config{
			Plan: h.plan, Log: h.Log, Lease: lease, RepartitionTopic: "batches", Shards: shardCount,
			Aligner: &h.aligner, Backpressure: source.NewBackpressure(shardCount),
		})
		spec.Name = "source"
		h.source = h.spawn(spec)
		return
	}
	h.shards = append(h.shards, h.spawn(shard.Spec(shard.Config{
		Plan: h.plan, Log: h.Log, Lease: lease, ShardCount: shardCount, WholeFrom: eventtime.Never, Results: 1, Rejects: 1,
		Memory: func() int { return memoryLimit }, StateDB: h.stateDB, Align: func(int64) {},
		Report: func(status *shard.Status) {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.statuses[lease.Partition()] = status
		},
	})))
}

func (h *harness) spawn(spec tree.Spec) *tree.Ref {
	ref, err := h.Tree.Root.Spawn(spec)
	h.Must(err)
	return ref
}

// Revoked drains nothing, as in a crash.
func (h *harness) Revoked([]log.Lease, bool) {
	for _, ref := range append(h.shards, h.source) {
		ref.Stop()
		<-ref.Done()
	}
	h.shards, h.statuses = nil, [shardCount]*shard.Status{}
}

// countCommitted tells the shards where the input ends, and returns how many records their commits have counted.
func (h *harness) countCommitted() (count int64) {
	ends := shard.Ends{Asked: time.Now(), Final: eventtime.Never}
	var err error
	ends.Offsets, err = h.Log.Ends(h.Context(), "in")
	h.Must(err)
	for _, ref := range h.shards {
		ref.Offer(ends)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, status := range h.statuses {
		if status != nil {
			count += status.Metadata.Counts.Counted
		}
	}
	return count
}

// countRowsByValue returns how many keys' last revisions have each value. Revisions must run 0, 1, 2…
func (h *harness) countRowsByValue() map[int]int {
	type row struct{ K, Revision, High int }
	last, counts := map[int]row{}, map[int]int{}
	for _, value := range h.ListValues(h.plan.To) {
		var r row
		h.Must(json.Unmarshal([]byte(value), &r))
		if previous, found := last[r.K]; (found && r.Revision != previous.Revision+1) || (!found && r.Revision != 0) {
			h.Fatalf("%+v follows %+v", r, previous)
		}
		last[r.K] = r
	}
	for _, r := range last {
		counts[r.High]++
	}
	return counts
}

func TestRowsCrossShardsExactlyOnceThroughCrashes(t *testing.T) {
	const rowCount, roundCount = 3000, 3
	h := newHarness(t)
	leave := h.join()
	for round := range roundCount {
		records := make([]string, rowCount)
		for id := range records { // each row moves to another key, with a lower value
			records[id] = fmt.Sprintf(`{"id":%d,"ts":1700000000,"k":%d,"x":%d}`, id, (id+round)%rowCount, roundCount-round)
		}
		h.Append("in", records...)
		h.WaitUntil(func() any { return h.countCommitted() > int64(round*rowCount) }, true)
		leave()
		leave = h.join()
	}
	h.WaitUntil(func() any { return fmt.Sprint(h.countCommitted(), h.countRowsByValue()) }, fmt.Sprint(roundCount*rowCount, map[int]int{1: rowCount}))
	leave()
}
