package window

import (
	"time"

	"troupe/engine/eventtime"
	"troupe/engine/exchange"
	"troupe/engine/state"
)

// Worker runs a bucket, which has the cells of all of a shard's keys for one slice of time. On a node it is an actor.
type Worker interface {
	// ProcessBatch calls Fold, and returns when that has.
	ProcessBatch(BucketBatch) error
	// Close tells that the bucket has expired, or only waits for late events.
	Close()
}

// BucketBatch is the rows of one batch that belong in one bucket.
type BucketBatch struct {
	input  input
	batch  *exchange.Batch
	rows   []int32
	bucket *state.Table
}

// Fold adds the rows to their bucket.
func (b BucketBatch) Fold() { b.input.fold(b.batch, b.rows, b.bucket) }

// bucketWorkers hands each bucket its part of a batch. One that only waits for late events has no worker.
type bucketWorkers struct {
	start   func(time.Time) Worker
	running map[int64]Worker
	// parts is the batch in hand by bucket, and positions indexes it.
	parts     []BucketBatch
	positions map[int64]int
}

// openPart returns the list of the rows in hand for a bucket. It is valid until the next call.
func (o *Operator) openPart(index int64) *[]int32 {
	w := &o.workers
	position, found := w.positions[index]
	if !found {
		if w.positions == nil {
			w.positions, w.running = map[int64]int{}, map[int64]Worker{}
		}
		position = len(w.parts)
		w.positions[index] = position
		if position < cap(w.parts) {
			w.parts = w.parts[:position+1]
		} else {
			w.parts = append(w.parts, BucketBatch{})
		}
		w.parts[position].bucket = o.buckets.Open(index)
	}
	return &w.parts[position].rows
}

func (o *Operator) foldBuckets(batch *exchange.Batch) error {
	w := &o.workers
	for i, part := range w.parts {
		part.input, part.batch = o.input, batch
		part.bucket.ChangedAt = o.progress.Now.UnixNano()
		if worker := o.findWorker(part.bucket.Index); worker == nil {
			part.Fold()
		} else if err := worker.ProcessBatch(part); err != nil {
			return err
		}
		w.parts[i] = BucketBatch{rows: part.rows[:0]}
	}
	w.parts = w.parts[:0]
	clear(w.positions)
	return nil
}

func (o *Operator) findWorker(index int64) Worker {
	w := &o.workers
	if w.running[index] == nil && w.start != nil && index >= o.buckets.IdleBelow {
		w.running[index] = w.start(time.Unix(0, o.Plan.Grid.BucketStart(index)).UTC())
	}
	return w.running[index]
}

// markIdleBuckets stops the workers of the buckets that the watermark has passed, and lets those leave memory.
func (o *Operator) markIdleBuckets() {
	if o.progress.Watermark <= eventtime.Never {
		return
	}
	idleBelow := o.strategy.findFirstOpenBucket(o.progress.Watermark)
	if idleBelow == o.buckets.IdleBelow {
		return
	}
	o.buckets.IdleBelow = idleBelow
	for index, worker := range o.workers.running {
		if index < idleBelow {
			worker.Close()
			delete(o.workers.running, index)
		}
	}
}
