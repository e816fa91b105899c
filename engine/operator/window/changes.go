package window

import (
	"cmp"
	"slices"

	"troupe/engine/accumulator"
	"troupe/engine/exchange"
	"troupe/engine/operator"
	"troupe/engine/state"
)

// changeInput takes inserts and deletes from an earlier stage, which has rejected what is late.
// Counts and sums are added and subtracted. Any other aggregate also needs the rows, which a rowLog has.
type changeInput struct {
	*Operator
	log *rowLog // nil if every aggregate is invertible
}

func newChangeInput(o *Operator) *changeInput {
	o.buckets.IsGarbage = func(index int64, rows *accumulator.Table, row int) bool {
		// An empty cell stays until its windows have retracted it. Their own records then have the next revision.
		return o.Plan.IsEmpty(rows, row) && !rangeSet(o.Metadata.Unwritten).overlaps(o.Plan.Grid.WindowsOf(index))
	}
	return &changeInput{Operator: o, log: newRowLog(o)}
}

func (in *changeInput) selectRows(batch *exchange.Batch, _ operator.Collector) {
	grid := &in.Plan.Grid
	var start, end int64 // of the last row's bucket
	var part *[]int32
	for i := range batch.Rows {
		if t := batch.Rows[i].Time; t < start || t >= end {
			index := grid.FindBucket(t)
			start, end, part = grid.BucketStart(index), grid.BucketStart(index+1), in.openPart(index)
		}
		*part = append(*part, int32(i))
	}
}

func (in *changeInput) fold(batch *exchange.Batch, rows []int32, bucket *state.Table) {
	delta := bucket.Delta()
	var e accumulator.Event
	for _, i := range rows {
		key, kind := batch.Read(int(i), &e), batch.GetKind(int(i))
		row := delta.Row(key)
		delta.Mark(row, in.Plan.Marks.Changed, in.State.CheckpointID)
		in.isBootstrapping = kind >= exchange.Bootstrap
		switch kind {
		case exchange.Insert, exchange.Bootstrap:
			delta.AddInvertible(row, &e)
			in.log.add(bucket.Index, key, &e, 1)
		case exchange.Delete:
			delta.SubtractInvertible(row, &e)
			in.log.add(bucket.Index, key, &e, -1)
		}
	}
}

func (in *changeInput) needsCommit() bool {
	return in.log != nil && in.log.pendingBytes > maxPendingBytes
}

func (in *changeInput) mergeDeltas() {
	if !in.log.hasPendingRows() {
		in.mergeBuckets()
		return
	}
	// deleted aggregates the rows that each cell has lost.
	deleted := accumulator.NewTable(&in.Plan.Layout)
	in.log.flush(func(cell cellKey, e *accumulator.Event, count int64) {
		if count < 0 {
			deleted.AddNonInvertible(deleted.Row(cell), e)
			return
		}
		delta := in.buckets.Open(cell.getBucket()).Delta()
		addRepeated(delta, delta.Row(cell.getKey()), e, count)
	})
	in.mergeBuckets()
	for _, deletedRow := range sortByPage(deleted.Keys()) {
		cell := cellKey(deleted.Keys().Key(deletedRow))
		bucket := in.buckets.Open(cell.getBucket())
		if rows, row := bucket.Find(cell.getKey()); rows.DependsOn(row, deleted, deletedRow) {
			in.recompute(cell, bucket.Delta())
		}
	}
	in.mergeBuckets()
}

func (in *changeInput) recompute(cell cellKey, delta *accumulator.Table) {
	row := delta.Row(cell.getKey())
	delta.MarkRecomputed(row)
	in.log.scan(cell, func(e *accumulator.Event, count int64) { addRepeated(delta, row, e, count) })
}

func addRepeated(table *accumulator.Table, row int, e *accumulator.Event, count int64) {
	for range count {
		table.AddNonInvertible(row, e)
	}
}

// sortByPage returns the numbers of cells in an order that reads each page once.
func sortByPage(cells *accumulator.Keys) []int {
	order, hashes := make([]int, cells.Len()), make([]uint32, cells.Len())
	for i := range order {
		order[i], hashes[i] = i, state.HashKey(cellKey(cells.Key(i)).getKey())
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(cmp.Compare(cellKey(cells.Key(a)).getBucket(), cellKey(cells.Key(b)).getBucket()), cmp.Compare(hashes[a], hashes[b]))
	})
	return order
}
