package window

import (
	"fmt"

	"troupe/codecs/stored"
	"troupe/engine/accumulator"
	"troupe/engine/exchange"
	"troupe/engine/operator"
	"troupe/engine/state"
)

// eventInput takes events, which only add. It is a first stage, so it rejects those that are late or repeated.
type eventInput struct{ *Operator }

func (in eventInput) selectRows(batch *exchange.Batch, out operator.Collector) {
	grid, oldest, counted := &in.Plan.Grid, in.findOldestTime(), 0
	var index, start, end int64 // of the last event's bucket
	var part *[]int32
	var isDiscarded bool
	var e accumulator.Event
	for i := range batch.Rows {
		t := batch.Rows[i].Time
		if t < start || t >= end {
			index = grid.FindBucket(t)
			start, end = grid.BucketStart(index), grid.BucketStart(index+1)
			part, isDiscarded = nil, in.isDiscarded(index)
		}
		if t < oldest || isDiscarded {
			out.Reject(batch.Source, batch.NewReject(i, stored.Reason_late, in.Plan.DescribeLate(t, in.progress.CleanupTime, in.WholeFrom)))
			continue
		}
		if in.ids != nil {
			key := batch.Read(i, &e)
			if id := e.Inputs[in.Plan.IDInput]; id != 0 && in.ids.isDuplicate(key, e.Text(id), t) {
				detail := fmt.Sprintf("%s %s was already counted", in.Plan.Dedupe, e.Text(id))
				out.Reject(batch.Source, batch.NewReject(i, stored.Reason_duplicate, detail))
				continue
			}
		}
		if part == nil {
			part = in.openPart(index)
		}
		*part = append(*part, int32(i))
		counted++
	}
	out.Account(counted, 0)
}

func (in eventInput) fold(batch *exchange.Batch, rows []int32, bucket *state.Table) {
	delta, marks, commit, isSession := bucket.Delta(), &in.Plan.Marks, in.State.CheckpointID, in.Plan.Window.Gap != 0
	var e accumulator.Event
	for _, i := range rows {
		rowCount := delta.Len()
		row := delta.Row(batch.Read(int(i), &e))
		delta.Add(row, &e)
		if row == rowCount {
			delta.Mark(row, marks.Changed, commit)
		}
		if isSession {
			delta.Mark(row, marks.First, e.Time)
			delta.Mark(row, marks.Last, e.Time)
		} else if row == rowCount {
			delta.Mark(row, marks.Born, commit)
		}
	}
}

func (in eventInput) mergeDeltas() { in.mergeBuckets() }

func (eventInput) needsCommit() bool { return false }
