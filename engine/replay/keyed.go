package replay

import (
	"cmp"
	"time"

	"troupe/codecs/stored"
	"troupe/engine/eventtime"
	"troupe/engine/exchange"
	"troupe/engine/executor"
	"troupe/engine/operator/process"
	"troupe/engine/state"
)

// Keyed runs a keyed stage on records and a clock that the caller supplies.
type Keyed struct {
	// Output and Rejects gather what the stage has written.
	Output, Rejects []stored.Entry

	function  *process.KeyedProcessFunction
	options   state.Options
	router    *exchange.Router
	shard     *executor.Shard
	committed map[string][]byte // as a log would have it
	err       error
}

// NewKeyed returns a stage with no state. Restart needs options that are not Ephemeral, and an empty Disk if any.
func NewKeyed(function *process.KeyedProcessFunction, options state.Options) *Keyed {
	k := &Keyed{function: function, options: options, router: exchange.NewRouter(function.Plan, 1, 0, 0, true), committed: map[string][]byte{}}
	k.err = k.Restart(time.Time{})
	return k
}

// Add takes a record, and fires no timer. Offsets must rise.
func (k *Keyed) Add(offset, arrival int64, record []byte) {
	k.router.Route(offset, arrival, stored.Entry{Value: record}, nil)
	k.router.Drain(false, func(_ int, b *stored.Batch) { k.err = cmp.Or(k.err, k.shard.Apply(b, time.Time{})) })
	if k.shard.IsFull() {
		k.Advance(eventtime.Never)
	}
}

// Finish applies the events that the stage holds to merge them by time, and fires the timers up to the newest.
// It returns the first failure of the state.
func (k *Keyed) Finish() error {
	k.shard.SetReplayLimit(eventtime.Never, true)
	k.Advance(k.Clock())
	return k.err
}

// Clock returns the newest event time so far.
func (k *Keyed) Clock() int64 { return k.router.Clock() }

// Advance fires the timers that are due by a time, and commits.
func (k *Keyed) Advance(to int64) {
	k.shard.SetReplayLimit(to, false)
	for more := true; more && k.err == nil; k.shard.NotifyCommitted() {
		var commit executor.Commit
		commit, more, k.err = k.shard.PrepareCommit(time.Unix(0, max(to, k.Clock())))
		k.Output, k.Rejects = append(k.Output, commit.Results...), append(k.Rejects, commit.Rejects...)
		for _, entry := range commit.State {
			k.committed[string(entry.Key)] = entry.Value
			if entry.Value == nil {
				delete(k.committed, string(entry.Key))
			}
		}
	}
}

// Restart builds the stage anew from its last commit, as a node that starts at this time would.
func (k *Keyed) Restart(now time.Time) (err error) {
	store := state.NewStore(k.options)
	for key, value := range k.committed {
		store.Restore(stored.Entry{Key: []byte(key), Value: value})
	}
	k.shard, err = executor.NewShard(executor.Config{Plan: k.function.Plan, Function: k.function}, store, now)
	if err == nil {
		k.shard.SetReplayLimit(eventtime.Never, false)
	}
	return err
}

// Rows returns the view.
func (k *Keyed) Rows() []stored.Entry {
	w := k.shard.Watch(false)
	defer w.Close()
	rows, _, _ := w.Read(time.Time{})
	return rows
}

// Metadata returns the accounting as of the last commit.
func (k *Keyed) Metadata() *stored.CheckpointMetadata { return k.shard.Metadata() }
