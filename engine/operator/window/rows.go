package window

import (
	"bytes"
	"slices"
	"strconv"

	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/engine/accumulator"
	"troupe/engine/eventtime"
	"troupe/engine/plan"
	"troupe/engine/rowkey"
)

const largestBlock = 64 << 10

// rowWriter encodes results into large blocks, so that a row is not an allocation.
type rowWriter struct {
	plan     *plan.Plan
	measures []value.Value
	blocks   [][]byte // the first `used` have rows
	used     int
	block    []byte // what is left of the last of those
	entries  []stored.Entry
	bytes    int

	// The rows of one window share their start.
	start, end int64
	opening    []byte
}

func newRowWriter(plan *plan.Plan) *rowWriter {
	return &rowWriter{plan: plan, measures: make([]value.Value, len(plan.Measures))}
}

// result adds a revision of a window's row. With no table, it retracts the row.
func (w *rowWriter) result(start, end, revision int64, key []byte, table *accumulator.Table, row int) {
	buf := strconv.AppendInt(append(append(w.begin(key), w.open(start, end)...), `,"revision":`...), revision, 10)
	if table == nil {
		buf = append(buf, `,"retracted":true`...)
	}
	w.finish(w.appendFields(buf, key, table, row), len(key))
}

func (w *rowWriter) open(start, end int64) []byte {
	if start != w.start || end != w.end {
		w.start, w.end = start, end
		w.opening = eventtime.Append(append(w.opening[:0], `{"window_start":"`...), start)
		w.opening = append(eventtime.Append(append(w.opening, `","window_end":"`...), end), '"')
	}
	return w.opening
}

// liveCell adds a row of the live view by bucket.
func (w *rowWriter) liveCell(id []byte, start, end int64, table *accumulator.Table, row int) {
	if w.plan.IsEmpty(table, row) {
		w.finish(w.begin(id), len(id))
		return
	}
	w.finish(w.appendFields(append(w.begin(id), w.open(start, end)...), table.Keys().Key(row), table, row), len(id))
}

// live adds a row of the live view.
func (w *rowWriter) live(table *accumulator.Table, row int) {
	key := table.Keys().Key(row)
	if w.plan.IsEmpty(table, row) {
		w.finish(w.begin(key), len(key))
		return
	}
	buf := w.appendFields(w.begin(key), key, table, row)
	buf[len(key)] = '{' // in place of the first comma
	w.finish(buf, len(key))
}

// addRemovals adds a row with no value for each of ids that has no row yet.
func (w *rowWriter) addRemovals(ids *accumulator.Keys) {
	var written accumulator.Keys
	for _, entry := range w.entries {
		written.Add(entry.Key)
	}
	for i := range ids.Len() {
		if id := ids.Key(i); written.Find(id) < 0 {
			w.finish(w.begin(id), len(id))
		}
	}
}

func (w *rowWriter) begin(key []byte) []byte {
	const usualRow = 512
	if cap(w.block) < usualRow {
		if w.used == len(w.blocks) {
			w.blocks = append(w.blocks, make([]byte, 0, min(4*usualRow+w.bytes, largestBlock)))
		}
		w.block = w.blocks[w.used]
		w.used++
	}
	return append(w.block, key...)
}

func (w *rowWriter) finish(buf []byte, keyLength int) {
	w.entries = append(w.entries, stored.Entry{Key: buf[:keyLength:keyLength], Value: buf[keyLength:len(buf):len(buf)]})
	w.block = buf[len(buf):]
	w.bytes += len(buf)
}

func (w *rowWriter) appendFields(buf, key []byte, table *accumulator.Table, row int) []byte {
	labels := w.plan.Labels
	for range w.plan.KeyParts {
		var part []byte
		part, key, _ = bytes.Cut(key, []byte{rowkey.Separator})
		buf, labels = append(append(buf, labels[0]...), part...), labels[1:]
	}
	for i := 0; i < len(w.measures) && table != nil; i++ {
		m := &w.plan.Measures[i]
		w.measures[i] = table.Value(row, m.Column, m.Rank)
	}
	for i, output := range w.plan.Outputs {
		if buf = append(buf, labels[i]...); table == nil {
			buf = append(buf, "null"...)
		} else {
			buf = output(w.measures).AppendJSON(buf)
		}
	}
	return append(buf, '}')
}

// undo takes the last row back. Its bytes still count, so that a commit's work stays bounded.
func (w *rowWriter) undo() { w.entries = w.entries[:len(w.entries)-1] }

func (w *rowWriter) full() bool { return w.bytes >= commitBytes }

// clear forgets the rows, and keeps the memory that they took unless that was unusually much.
func (w *rowWriter) clear() {
	if w.blocks = slices.Delete(w.blocks, w.used, len(w.blocks)); w.bytes == 0 || w.bytes > 2*commitBytes {
		w.blocks, w.entries = nil, nil
	}
	w.entries, w.block, w.used, w.bytes = w.entries[:0], nil, 0, 0
}

// FormatCell returns the JSON of a row's aggregates for the time [start, end), with no revision.
func FormatCell(p *plan.Plan, start, end int64, key []byte, table *accumulator.Table, row int) []byte {
	w := newRowWriter(p)
	return w.appendFields(w.open(start, end), key, table, row)
}
