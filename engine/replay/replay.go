// Package replay runs a plan on a finite input, with no log: for `troupe replay`, `verify` and `explain`, and for tests.
// It uses the executor and the operators of a node, with one shard.
package replay

import (
	"cmp"
	"time"

	"troupe/codecs/stored"
	"troupe/engine/eventtime"
	"troupe/engine/exchange"
	"troupe/engine/executor"
	"troupe/engine/operator/normalize"
	"troupe/engine/plan"
	"troupe/engine/state"
)

// Options are a Replay's settings.
type Options struct {
	State state.Options
	// WholeFrom is as in executor.Config.
	WholeFrom int64
	// Exclude is as in exchange.Router.
	Exclude func(exchange.Position) bool
	// Reject, if set, is shown each record of the rejects topic.
	Reject func(stored.Entry)
}

// Replay computes a pipeline over events in any order of time. Nothing is late in it.
type Replay struct {
	plan    *plan.Plan
	options Options
	shard   *executor.Shard
	routers []*exchange.Router // by partition
	err     error
}

// New returns a replay that has had no input.
func New(p *plan.Plan, options Options) *Replay {
	options.State.Ephemeral = true
	// Only stored state can be at fault.
	shard, _ := executor.NewShard(executor.Config{Plan: p, WholeFrom: options.WholeFrom}, state.NewStore(options.State), time.Time{})
	return &Replay{plan: p, options: options, shard: shard}
}

// Add takes a record, as Router.Route does. Offsets must rise within a partition.
func (r *Replay) Add(partition int32, offset, arrival int64, record stored.Entry, sender []byte) {
	const batchBytes = 64 << 10
	for len(r.routers) <= int(partition) {
		router := exchange.NewRouter(r.plan, 1, int32(len(r.routers)), 0, true)
		router.Exclude = r.options.Exclude
		r.routers = append(r.routers, router)
	}
	router := r.routers[partition]
	router.Route(offset, arrival, record, sender)
	if router.Bytes() > batchBytes {
		r.drain(router)
	}
}

func (r *Replay) drain(router *exchange.Router) {
	router.Drain(false, func(_ int, b *stored.Batch) { r.apply(b) })
}

func (r *Replay) drainAll() {
	for _, router := range r.routers {
		r.drain(router)
	}
}

func (r *Replay) apply(b *stored.Batch) {
	if r.err != nil {
		return
	}
	r.shard.SetReplayLimit(eventtime.Never, false)
	r.err = r.shard.Apply(b, time.Time{})
	if r.shard.IsFull() {
		r.flush()
	}
}

func (r *Replay) flush() (results []stored.Entry, more bool) {
	commit, more, err := r.shard.PrepareCommit(time.Time{})
	r.err = cmp.Or(r.err, err)
	for i := 0; i < len(commit.Rejects) && r.options.Reject != nil; i++ {
		r.options.Reject(commit.Rejects[i])
	}
	return commit.Results, more
}

// Finish gives each row to emit, in order of time, and returns the accounting. A row is valid until emit returns.
func (r *Replay) Finish(emit func(stored.Entry) error) (*stored.CheckpointMetadata, error) {
	r.drainAll()
	r.shard.SetReplayLimit(eventtime.Forever, true)
	for more := true; more && r.err == nil; {
		var rows []stored.Entry
		rows, more = r.flush()
		for i := 0; i < len(rows) && r.err == nil; i++ {
			r.err = emit(rows[i])
		}
	}
	return r.shard.Metadata(), r.err
}

// getNormalize returns the first operator of an upsert pipeline.
func (r *Replay) getNormalize() *normalize.Operator {
	return r.shard.GetOperator(0).(*normalize.Operator)
}
