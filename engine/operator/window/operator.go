// Package window is the operator for tumbling, sliding and session windows, over events or over inserts and deletes.
//
// Invariants:
//   - A row touches one bucket. A bucket's table merges to the same result in any order, and a window is a merge of buckets.
//   - A row's revisions run 0, 1, 2…, and its last equals the GROUP BY over the counted events.
//   - A window is never written again once any of its state is discarded. Events for it are late.
//   - A large window is written one key range at a time, over several commits, with no input in between.
package window

import (
	"time"

	"troupe/engine/accumulator"
	"troupe/engine/eventtime"
	"troupe/engine/exchange"
	"troupe/engine/operator"
	"troupe/engine/state"
)

// The first byte of a state entry's key.
const (
	bucketsTag       = 'b'
	writtenTag       = 'w'
	discardedTag     = 'c'
	seenIDsTag       = 's'
	legacySeenIDsTag = 'd'
	rowLogTag        = 'g'
)

const (
	// A commit takes no further windows once it has this many bytes of results, or has read this many back into memory.
	commitBytes, maxLoadedBytes = 256 << 10, 16 << 20
	// In a backlog, writing may read this many bytes back into memory for each row of input. Without that bound,
	// each commit would read all of a large window again to revise it.
	loadedBytesPerRow = 200
)

// strategy is what differs between windows of a fixed size and session windows.
type strategy interface {
	// findFirstOpenBucket returns the first bucket that is in a window which ends after t.
	findFirstOpenBucket(t int64) int64
	// findAffectedBuckets returns the buckets [from, to) whose state an event in this bucket may need.
	findAffectedBuckets(bucket int64) (from, to int64)
	// changed is told of a bucket's delta before it is merged, in the order of the buckets, and deltasMerged after the last.
	changed(bucket *state.Table, delta *accumulator.Table)
	deltasMerged()
	// isDue reports whether write may have something to do.
	isDue(limit int64) bool
	// write adds the changed rows of windows that end by limit to the results, until the commit is full.
	write(limit int64)
	// expire drops what no event can change and no row needs.
	expire(cleanupTime int64)
	// expiredBefore returns the first bucket that a window which ends after cleanupTime may need.
	expiredBefore(cleanupTime int64) int64
	// discard drops one bucket unless a row still needs it, and reports whether it did.
	discard(bucket *state.Table) bool
	// view shows visit the current rows, of all keys or of some, and returns until when they hold.
	view(now int64, keys *accumulator.Keys, visit func(rows *accumulator.Table)) (until int64)
}

// input is what differs between a stream of events and one of inserts and deletes.
type input interface {
	// selectRows lists each row of the batch that counts in its bucket's part.
	selectRows(batch *exchange.Batch, out operator.Collector)
	// fold adds some rows of a batch to their bucket's delta.
	fold(batch *exchange.Batch, rows []int32, bucket *state.Table)
	// mergeDeltas completes the deltas, and calls mergeBuckets.
	mergeDeltas()
	// needsCommit reports whether it buffers too much outside the deltas.
	needsCommit() bool
}

// Operator implements operator.View.
type Operator struct {
	operator.Context
	progress  operator.Progress // as of the last call
	buckets   *state.Series
	strategy  strategy
	input     input
	ids       *seenIDs // nil without dedupe
	retention retention
	results   *rowWriter
	watches   []*watch
	workers   bucketWorkers

	// isBootstrapping means that the deltas in hand have rows which the results already reflect.
	isBootstrapping bool
	// loadedBefore is State.LoadedBytes at the start of the commit in hand.
	loadedBefore int
	// excessLoadedBytes is by how many bytes writing has exceeded loadedBytesPerRow in this backlog.
	excessLoadedBytes int
	// hasNewRows means that input has come since the last AdvanceTime, so the debt is being paid.
	hasNewRows bool
}

// New restores the operator. startWorker gives a bucket its worker; if it is nil, buckets fold on the caller's goroutine.
func New(context operator.Context, startWorker func(start time.Time) Worker) *Operator {
	o := &Operator{Context: context, results: newRowWriter(context.Plan), workers: bucketWorkers{start: startWorker}}
	o.retention.restore(o.State)
	o.buckets = o.State.OpenSeries(bucketsTag, &o.Plan.Layout)
	if o.Plan.Window.Gap != 0 {
		o.strategy = newSessions(o)
	} else {
		o.strategy = newAlignedWindows(o)
	}
	if o.Plan.Upserts() {
		o.input = newChangeInput(o)
	} else {
		o.input = eventInput{o}
	}
	if o.Plan.Dedupe != "" && !o.Plan.Upserts() {
		o.ids = newSeenIDs(o)
	}
	return o
}

// ProcessBatch implements operator.Operator.
func (o *Operator) ProcessBatch(batch *exchange.Batch, progress operator.Progress, out operator.Collector) error {
	o.progress = progress
	o.excessLoadedBytes = max(o.excessLoadedBytes-loadedBytesPerRow*len(batch.Rows), 0)
	o.hasNewRows = o.hasNewRows || len(batch.Rows) > 0
	o.input.selectRows(batch, out)
	return o.foldBuckets(batch)
}

func (o *Operator) mergeBuckets() {
	o.buckets.MergeDeltas(func(bucket *state.Table, delta *accumulator.Table) {
		o.strategy.changed(bucket, delta)
		for _, w := range o.watches {
			w.note(bucket.Index, delta)
		}
	})
	o.strategy.deltasMerged()
}

func (o *Operator) isMidWindow() bool { return o.Metadata.WrittenBelowHash != 0 }

// GetCommitPriority implements operator.Operator.
func (o *Operator) GetCommitPriority(progress operator.Progress) operator.CommitPriority {
	switch {
	case o.isMidWindow() || o.ids.isMigrating():
		return operator.Blocked
	case o.input.needsCommit():
		return operator.Urgent
	case o.strategy.isDue(progress.FireTime) || o.needsSweep(progress):
		return operator.Pending
	}
	return operator.NotNeeded
}

// AdvanceTime writes the windows that are due, and drops what has expired.
func (o *Operator) AdvanceTime(progress operator.Progress, out operator.Collector) (more bool) {
	o.progress = progress
	o.results.clear()
	o.input.mergeDeltas()
	o.markIdleBuckets()
	if o.ids.isMigrating() {
		o.ids.migrateTable()
		return o.ids.isMigrating()
	}
	hadRows := o.hasNewRows
	o.hasNewRows = false
	if !progress.IsBacklogged {
		o.excessLoadedBytes = 0
	} else if o.excessLoadedBytes > 0 && hadRows {
		return false
	}
	o.loadedBefore = o.State.LoadedBytes()
	if progress.FireTime > eventtime.Never || o.isMidWindow() {
		o.strategy.write(progress.FireTime)
	}
	o.mergeBuckets() // writing leaves marks
	o.expire()
	o.excessLoadedBytes += o.State.LoadedBytes() - o.loadedBefore
	out.Write(o.results.entries...)
	return o.isCommitFull() && o.strategy.isDue(progress.FireTime)
}

// isCommitFull reports whether the commit in hand should take no further windows.
func (o *Operator) isCommitFull() bool {
	return o.results.full() || o.State.LoadedBytes()-o.loadedBefore > maxLoadedBytes
}

// Checkpoint implements operator.Operator.
func (o *Operator) Checkpoint() {
	o.input.mergeDeltas()
	o.retention.save(o.State)
}

// GetUsage implements operator.View.
func (o *Operator) GetUsage() (usage operator.Usage) {
	usage.Buckets, usage.Spilled, usage.Keys = o.buckets.Usage()
	return usage
}
