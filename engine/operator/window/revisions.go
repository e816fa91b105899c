package window

import (
	"bytes"
	"math"

	"github.com/cespare/xxhash/v2"

	"troupe/engine/accumulator"
	"troupe/engine/eventtime"
	"troupe/engine/state"
)

// revisions numbers the rows of fixed windows, and leaves out those that have not changed.
//
// Each written window has a record, whose commitRow has the commit that last wrote it. Over events, the record also has
// the last revision of each row that has one above 0. Over inserts and deletes, a row can go back to what it was, or be
// emptied, so the record has each row's next revision and a hash of its values, or zero if it is retracted.
type revisions struct {
	*Operator
	records *state.Series
	number  accumulator.Column
	lowHalf accumulator.Column // of the hash
}

var commitRow = []byte{0} // no key is this

// windowWrite is one writing of one window.
type windowWrite struct {
	index, start, end int64
	// record is nil if no row of the window has been written, and writtenIn is set if isRevision.
	record     *state.Table
	isRevision bool
	writtenIn  int64
	// isRevisable is false if this is the last writing.
	isRevisable bool
}

func (r *revisions) open(o *Operator) {
	layout := &accumulator.Layout{}
	r.Operator, r.number = o, layout.Mark(accumulator.Greatest)
	if o.Plan.Upserts() {
		r.lowHalf = layout.Mark(accumulator.Greatest)
	}
	r.records = o.State.OpenSeries(writtenTag, layout)
	r.records.IdleBelow = eventtime.Forever // only a late event reads one
}

func (r *revisions) begin(index int64) *windowWrite {
	w := &windowWrite{index: index, record: r.records.Find(index)}
	w.start, w.end = r.Plan.Grid.WindowBounds(index)
	w.isRevisable = w.end > r.progress.CleanupTime && !r.State.Ephemeral
	if w.record == nil {
		return w
	}
	if rows, row := w.record.Find(commitRow); row >= 0 {
		w.isRevision, w.writtenIn = true, rows.Marked(row, r.number)
	}
	return w
}

func (r *revisions) finish(w *windowWrite) {
	if w.isRevisable {
		delta := r.records.Open(w.index).Delta()
		delta.Mark(delta.Row(commitRow), r.number, r.State.CheckpointID)
	}
}

// selectChanged returns the keys that have changed since the window was last written, or nil for all.
func (r *revisions) selectChanged(w *windowWrite, parts []*accumulator.Table) *accumulator.Keys {
	if !w.isRevision {
		return nil
	}
	changed := &accumulator.Keys{}
	for _, part := range parts {
		for row := range part.Len() {
			if part.Marked(row, r.Plan.Marks.Changed) > w.writtenIn {
				changed.Add(part.Keys().Key(row))
			}
		}
	}
	return changed
}

func (r *revisions) write(w *windowWrite, rows *accumulator.Table) {
	for row := range rows.Len() {
		if r.Plan.Upserts() {
			r.writeIfDifferent(w, rows, row)
		} else {
			r.writeNext(w, rows, row)
		}
	}
}

func (r *revisions) writeNext(w *windowWrite, rows *accumulator.Table, row int) {
	key, revision := rows.Keys().Key(row), int64(0)
	if w.isRevision && rows.Marked(row, r.Plan.Marks.Born) <= w.writtenIn {
		revision = 1
		if before, last := w.record.Find(key); last >= 0 {
			revision += before.Marked(last, r.number)
		}
		after := w.record.Delta()
		after.Mark(after.Row(key), r.number, revision)
	}
	r.results.result(w.start, w.end, revision, key, rows, row)
}

func (r *revisions) writeIfDifferent(w *windowWrite, rows *accumulator.Table, row int) {
	key := rows.Keys().Key(row)
	var revision, oldHash, newHash int64
	if w.isRevision {
		if before, last := w.record.Find(key); last >= 0 {
			high, low := before.Marked(last, r.number), before.Marked(last, r.lowHalf)
			revision, oldHash = high>>32, high<<32|low&math.MaxUint32
		}
	}
	if r.Plan.IsEmpty(rows, row) {
		r.results.result(w.start, w.end, revision, key, nil, row)
	} else {
		r.results.result(w.start, w.end, revision, key, rows, row)
		written := r.results.entries[len(r.results.entries)-1].Value
		_, values, _ := bytes.Cut(written[len(r.results.opening)+1:], []byte{','})
		newHash = int64(xxhash.Sum64(values) | 1)
	}
	if newHash == oldHash {
		r.results.undo()
	} else if w.isRevisable {
		after := r.records.Open(w.index).Delta()
		recordRow := after.Row(key)
		after.Mark(recordRow, r.number, (revision+1)<<32|newHash>>32&math.MaxUint32)
		after.Mark(recordRow, r.lowHalf, (revision+1)<<32|newHash&math.MaxUint32)
	}
}
