package window

import (
	"slices"
	"time"

	"troupe/codecs/stored"
	"troupe/engine/eventtime"
	"troupe/engine/operator"
	"troupe/engine/state"
)

// This file decides when window state is discarded, and so which events are late.
//
// With an explicit `keep`, Progress.CleanupTime trails the watermark. Everything before it is discarded, and late.
//
// Without one, that stays where it is. An upsert discards nothing. Any other pipeline discards a bucket once
// the watermark is Plan.Keep past its windows and none of them has changed for wallClockHold. The shard records which
// buckets it has discarded, and only an event that shares a window with one of those is late.

const (
	wallClockHold = 5 * time.Minute

	// maxDiscardedRanges bounds the record of discarded buckets. Past it, the narrowest gaps count as discarded too.
	// At about three bytes each, they fit one state entry.
	maxDiscardedRanges = 100_000
	sweepInterval      = 10 * time.Second
	// maxDiscardsPerCommit bounds the deletions of state in one commit.
	maxDiscardsPerCommit = 10_000
)

// retention is a shard's state for the default `keep`.
type retention struct {
	discarded rangeSet // of buckets
	unsaved   bool
	nextSweep time.Time
}

func (r *retention) restore(store *state.Store) {
	encoded := store.Local.Get([]byte{discardedTag})
	if encoded == nil {
		return
	}
	var saved stored.Discarded
	store.Fail(stored.Decode(encoded, &saved))
	var bound int64
	for _, delta := range saved.Deltas {
		bound += delta
		r.discarded = append(r.discarded, bound)
	}
	store.Local.Put([]byte{discardedTag}, nil)
}

func (r *retention) save(store *state.Store) {
	if !r.unsaved {
		return
	}
	r.unsaved = false
	saved := &stored.Discarded{Version: stored.Version}
	var previous int64
	for _, bound := range r.discarded {
		saved.Deltas = append(saved.Deltas, bound-previous)
		previous = bound
	}
	store.Save([]byte{discardedTag}, stored.Append(nil, saved))
}

// expire discards the state that is past its retention.
func (o *Operator) expire() {
	if o.progress.CleanupTime > eventtime.Never {
		o.strategy.expire(o.progress.CleanupTime)
	}
	if o.needsSweep(o.progress) {
		o.sweep()
	}
}

// findSweepEnd returns the first bucket that event time keeps under the default `keep`.
func (o *Operator) findSweepEnd(progress operator.Progress) int64 {
	cleanupTime := progress.Passed - int64(o.Plan.Window.Lateness+o.Plan.Keep())
	if cleanupTime <= eventtime.Never {
		return eventtime.Never
	}
	return o.strategy.expiredBefore(cleanupTime)
}

// needsSweep reports whether it is time to look at buckets that event time no longer keeps.
func (o *Operator) needsSweep(progress operator.Progress) bool {
	if !o.Plan.Window.DefaultKeep || o.Plan.Upserts() || progress.Now.Before(o.retention.nextSweep) || progress.CaughtUpAt.IsZero() {
		return false
	}
	buckets := o.buckets.All()
	return len(buckets) > 0 && buckets[0].Index < o.findSweepEnd(progress)
}

// sweep discards the buckets that the default `keep` allows.
func (o *Operator) sweep() {
	now := o.progress.Now
	o.retention.nextSweep = now.Add(sweepInterval)
	// The hold is measured back from the last time that the input was read to its end, so a backlog discards nothing.
	heldSince := o.progress.CaughtUpAt.Add(-wallClockHold).UnixNano()
	end := o.findSweepEnd(o.progress)
	_, reach := o.strategy.findAffectedBuckets(end)
	var held, discarded rangeSet
	for _, bucket := range o.buckets.Between(eventtime.Never, reach) {
		if bucket.ChangedAt == 0 { // it was restored, and the time of its last change is not stored
			bucket.ChangedAt = now.UnixNano()
		}
		if bucket.ChangedAt >= heldSince {
			held = held.add(o.strategy.findAffectedBuckets(bucket.Index))
		}
	}
	count := 0
	for _, bucket := range slices.Clone(o.buckets.Between(eventtime.Never, end)) {
		if count == maxDiscardsPerCommit || o.isCommitFull() {
			o.retention.nextSweep = now
			break
		}
		if !held.overlaps(bucket.Index, bucket.Index+1) && o.strategy.discard(bucket) {
			discarded = discarded.add(bucket.Index, bucket.Index+1)
			count++
		}
	}
	if count > 0 {
		o.retention.discarded = o.retention.discarded.union(discarded).coarsen(maxDiscardedRanges)
		o.retention.unsaved = true
	}
}

// findOldestTime returns the event time before which every event is late.
func (o *Operator) findOldestTime() int64 {
	return o.Plan.FindOldestTime(o.progress.CleanupTime, o.WholeFrom)
}

// isDiscarded reports whether an event in this bucket would need state that the default `keep` has discarded.
func (o *Operator) isDiscarded(bucket int64) bool {
	return len(o.retention.discarded) > 0 && o.retention.discarded.overlaps(o.strategy.findAffectedBuckets(bucket))
}
