// Package process is the operator that runs a state machine with a timer for each key, as Flink's KeyedProcessFunction does.
//
// Invariants:
//   - Each record is counted or rejected once, in the commit that has its effect on state and output.
//   - A key has at most one timer. Timers fire by the watermark, so a backlog fires none early.
//   - A key's events come in the order of their partition or, under a merge, of their times.
//   - A key whose state saves nothing and that has no timer takes no memory.
package process

import (
	"bytes"
	"time"

	"troupe/codecs/stored"
	"troupe/engine/accumulator"
	"troupe/engine/plan"
)

// KeyedProcessFunction is a keyed stage.
type KeyedProcessFunction struct {
	// Kind is what the admin endpoint calls it.
	Kind string
	Plan *plan.Plan
	// Load returns a key's state from what Save returned, or with nil, a new one.
	Load func(saved []byte) (State, error)
	// CommitEvery is how long changes of state may gather. Output is committed at once.
	CommitEvery time.Duration
	// FromNow leaves out the records that the topic had before the stage first ran.
	FromNow bool
	// ShowCommitted makes the view wait for each commit.
	ShowCommitted bool
	// RowSuffix follows the key in a row's id, for stages that share a view.
	RowSuffix string
	// Grace holds timers back for this long after the shard has been away, since their input may have been too.
	Grace time.Duration
	// Partitioning says whether each key's events must be merged by time.
	Partitioning Partitioning
}

// State is one key's. After a panic, the shard starts again from its last commit.
type State interface {
	// Event must not keep e. If it returns an error, the record is rejected.
	Event(t *Turn, e *accumulator.Event) error
	Timer(t *Turn)
	// Save returns nil if there is nothing to remember.
	Save() []byte
	// Row returns the key's row of the view, or nil.
	Row(key []byte) []byte
}

// Turn is what a state can do while it takes an event or its timer.
type Turn struct {
	Key []byte
	// Due is when the key's timer fires, in epoch ns, or zero if it is not set.
	Due int64
	// Now is the node's clock, or zero in a replay.
	Now int64
	// NotBefore is the end of the grace, if there was one.
	NotBefore int64
	output    []stored.Entry
}

// Outdated reports whether an event is older than a key's newest. One that is of this moment is not,
// if the newest was ahead of the clock: a single wrong time must not hide the right ones that follow.
func (t *Turn) Outdated(event, newest int64) bool {
	const moment = int64(10 * time.Second)
	return event < newest && (newest < t.Now+moment || max(event-t.Now, t.Now-event) > moment)
}

// Emit writes a record, which it keeps, to the stage's topic.
func (t *Turn) Emit(record []byte) {
	t.output = append(t.output, stored.Entry{Key: bytes.Clone(t.Key), Value: record})
}
