// Package operator is the contract between the executor and the computations that it runs.
// Each package below this one is one operator.
//
// Invariants:
//   - An operator only computes. Offsets, watermarks, accounting and commits belong to package executor.
//   - It keeps what it must remember in Context.State, and is told the time: it reads no clock and does no I/O.
//   - The first stage accounts for each row that it is given, exactly once. Later stages account for none.
//   - After an error, the operator is discarded, and its shard is restored from the last commit.
package operator

import (
	"time"

	"troupe/codecs/stored"
	"troupe/engine/accumulator"
	"troupe/engine/exchange"
	"troupe/engine/plan"
	"troupe/engine/state"
)

// Operator is one shard of one stage.
type Operator interface {
	// ProcessBatch takes rows that it has not had before. They are valid until it returns.
	ProcessBatch(batch *exchange.Batch, progress Progress, out Collector) error
	// AdvanceTime does what is due, up to about one commit's worth, and reports whether it has left more.
	AdvanceTime(progress Progress, out Collector) (more bool)
	// Checkpoint leaves all that has changed in Context.State, just before a commit.
	Checkpoint()
	// GetCommitPriority says how soon the operator needs AdvanceTime and a commit, apart from the size of its changes to state.
	GetCommitPriority(progress Progress) CommitPriority
}

// CommitPriority is how soon an operator needs a commit.
type CommitPriority uint8

// The priorities, in rising order.
const (
	// NotNeeded means that all output for the input so far has been collected.
	NotNeeded CommitPriority = iota
	// Pending can wait for the next periodic commit.
	Pending
	// Urgent should have a commit before further input.
	Urgent
	// Blocked must: the operator can take no input until then.
	Blocked
)

// Observer is an Operator that also acts between batches and commits.
type Observer interface {
	// ObserveProgress follows each batch, and each look at the end of the input.
	ObserveProgress(progress Progress, out Collector)
	// NotifyCommitted tells that the last Checkpoint is durable.
	NotifyCommitted()
}

// View is the Operator of a plan's last stage.
type View interface {
	Operator
	// Watch starts to follow the live view. By bucket, that has a row for each key in each bucket.
	Watch(byBucket bool) Watcher
	// GetUsage fills in the counts, and leaves the sizes to the executor.
	GetUsage() Usage
}

// Watcher follows a shard's part of a live view.
type Watcher interface {
	// Changed reports whether there may be something to read.
	Changed(now time.Time) bool
	// Until returns when the view changes even if no event comes.
	Until() time.Time
	// Read returns the rows that may have changed since the last reading, with no value for one that has gone.
	// If isSnapshot, there are no others. The first reading is a snapshot.
	Read(now time.Time) (rows []stored.Entry, isSnapshot bool, err error)
	Close()
}

// Usage is how much state a shard has.
type Usage struct {
	Buckets int `json:"buckets"`
	// Keys is the most in any one bucket that is in use.
	Keys      int `json:"keys"`
	Bytes     int `json:"memory_bytes"`
	DiskBytes int `json:"disk_bytes"`
	Spilled   int `json:"spilled_buckets"`
}

// Collector takes an operator's output. All of it is stored in the next commit, together with the state.
type Collector interface {
	// Emit sends a row to the shard of the next stage that owns key. It keeps neither argument.
	Emit(kind exchange.Kind, key []byte, row *accumulator.Event)
	// Write adds records to the result topic. They must stay valid until the next AdvanceTime after the commit.
	Write(results ...stored.Entry)
	// Account adds input rows that were used, and that a filter left out.
	Account(counted, filtered int)
	// Reject accounts for a row of an input partition that cannot be used.
	Reject(partition int32, reject *stored.Reject)
}

// Progress is how far a stage's input has come. The event times are in epoch ns, and start at eventtime.Never.
type Progress struct {
	Now time.Time
	// Watermark is the event time that every active partition has passed, less the allowed lateness.
	Watermark int64
	// FireTime is the time up to which windows are written and timers fire: Watermark or, on an idle input, about Now.
	// Unlike Watermark it can move back.
	FireTime int64
	// CleanupTime moves under an explicit `keep`. Windows that end by then take no more events.
	CleanupTime int64
	// Passed is the event time before which no partition has an unread event.
	Passed int64
	// CaughtUpAt is the last time as of which the stage has had all of its input, or zero.
	CaughtUpAt time.Time
	// IsBacklogged means that CaughtUpAt is more than a moment ago.
	IsBacklogged bool
	// IsReplay means that the caller sets FireTime, and IsFinished that its input has ended.
	IsReplay, IsFinished bool
}

// Context is what an operator is made with.
type Context struct {
	Plan  *plan.Plan
	State *state.Store
	// Metadata is rewritten by every commit. An operator may keep a few small fields of its own there.
	Metadata *stored.CheckpointMetadata
	// WholeFrom is the event time from which retention has deleted none of the input, or eventtime.Never.
	WholeFrom  int64
	ShardCount int
}
