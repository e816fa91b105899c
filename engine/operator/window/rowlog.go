package window

import (
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"

	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/engine/accumulator"
	"troupe/engine/eventtime"
	"troupe/engine/state"
)

const (
	// A cell's newest entries are in its header, until they pass maxTailBytes and become a segment.
	maxTailBytes, maxSegmentBytes = 128, 64 << 10
	// A scan holds about this many bytes of a cell's entries at a time, and reads a larger one in several passes.
	scanPassBytes = 4 << 20
	// A commit starts early at this many bytes of pending rows, which the store does not count until they are flushed.
	maxPendingBytes = 1 << 20
)

// cellKey names one key in one bucket: the bucket's index, and then the key.
type cellKey []byte

func (c cellKey) getBucket() int64 { return int64(binary.BigEndian.Uint64(c)) }
func (c cellKey) getKey() []byte   { return c[8:] }

// rowLog has each cell's rows as a multiset, reduced to what the non-invertible aggregates read.
//
// A cell's log is entries of a row and a signed count, so a change reads nothing but the cell's header. The whole log
// is read only to compute the cell again or to compact it, which cancels each insert against its delete.
type rowLog struct {
	*Operator
	entries    *state.Map
	inputs     []int
	needsOrder bool

	// Since the last flush: the cells that have changed, and their rows, each after its cell's number.
	cells        accumulator.Keys
	pending      multiset
	pendingBytes int

	event               accumulator.Event
	buffer, key, header []byte
}

// multiset counts byte strings.
type multiset struct {
	items  accumulator.Keys
	counts []int64
}

func (m *multiset) add(item []byte, count int64) {
	index, added := m.items.Add(item)
	if added {
		m.counts = append(m.counts, 0)
	}
	m.counts[index] += count
}

func (m *multiset) clear() {
	m.items.Clear()
	m.counts = m.counts[:0]
}

// cellLog is a cell's header. It has the segments [firstSegment, nextSegment).
type cellLog struct {
	cell                      cellKey
	firstSegment, nextSegment int64
	// bytes is the size of all entries, and compactedBytes what it would be if inserts and deletes were cancelled.
	bytes, compactedBytes int64
	tail                  []byte
}

func newRowLog(o *Operator) *rowLog {
	inputs, needsOrder := o.Plan.Layout.NonInvertibleInputs()
	if len(inputs) == 0 {
		return nil
	}
	l := &rowLog{Operator: o, entries: o.State.OpenMap(rowLogTag), inputs: inputs, needsOrder: needsOrder}
	l.event.Inputs = make([]value.Word, o.Plan.IDInput)
	l.entries.CompactionFilter = func(key, entry []byte) []byte {
		if l.buckets.Find(cellKey(key).getBucket()) == nil { // it has expired
			return nil
		}
		return entry
	}
	return l
}

func (l *rowLog) hasPendingRows() bool { return l != nil && l.cells.Len() > 0 }

func (l *rowLog) add(bucket int64, key []byte, e *accumulator.Event, count int64) {
	if l == nil || !slices.ContainsFunc(l.inputs, func(input int) bool { return e.Inputs[input] != 0 }) {
		return
	}
	l.buffer = append(binary.BigEndian.AppendUint64(l.buffer[:0], uint64(bucket)), key...)
	cell, _ := l.cells.Add(l.buffer)
	l.buffer = binary.BigEndian.AppendUint32(l.buffer[:0], uint32(cell))
	if l.needsOrder {
		l.buffer = binary.AppendVarint(binary.AppendVarint(l.buffer, e.Time), e.Origin)
	}
	l.buffer = e.AppendInputs(l.buffer, l.inputs)
	l.pending.add(l.buffer, count)
	l.pendingBytes += len(l.buffer)
}

func (l *rowLog) decodeRow(row []byte) *accumulator.Event {
	next := 0
	if l.needsOrder {
		l.event.Time, next = stored.Varint(row, next)
		l.event.Origin, next = stored.Varint(row, next)
	}
	l.event.ReadInputs(row[next:], l.inputs)
	return &l.event
}

// flush appends the pending rows to their cells' logs, and shows visit those that have not cancelled each other.
func (l *rowLog) flush(visit func(cell cellKey, e *accumulator.Event, count int64)) {
	// The rows of each cell form a list: first[cell], then next[row]. Both are from 1.
	first, next := make([]int32, l.cells.Len()), make([]int32, len(l.pending.counts))
	for row, count := range l.pending.counts {
		if count != 0 {
			cell := binary.BigEndian.Uint32(l.pending.items.Key(row))
			first[cell], next[row] = int32(row+1), first[cell]
		}
	}
	for cell, link := range first {
		if link == 0 {
			continue
		}
		log := l.load(l.cells.Key(cell))
		for ; link != 0; link = next[link-1] {
			row, count := l.pending.items.Key(int(link - 1))[4:], l.pending.counts[link-1]
			visit(log.cell, l.decodeRow(row), count)
			l.appendEntry(&log, row, count)
		}
		if log.bytes > 3*log.compactedBytes+maxTailBytes {
			l.compact(&log)
		}
		l.save(&log)
	}
	l.cells.Clear()
	l.pending.clear()
	l.pendingBytes = 0
}

// getEntryKey returns the key of a segment, or with -1, of the header.
func (l *rowLog) getEntryKey(cell cellKey, segment int64) []byte {
	l.key = append(binary.AppendVarint(append(l.key[:0], cell[:8]...), segment), cell.getKey()...)
	return l.key
}

func (l *rowLog) load(cell cellKey) cellLog {
	log, header, next := cellLog{cell: cell}, l.entries.Get(l.getEntryKey(cell, -1)), 0
	if header != nil {
		for _, field := range []*int64{&log.firstSegment, &log.nextSegment, &log.bytes, &log.compactedBytes} {
			*field, next = stored.Varint(header, next)
		}
		log.tail = slices.Clone(header[next:])
	}
	return log
}

func (l *rowLog) save(log *cellLog) {
	if len(log.tail) > maxTailBytes {
		l.closeSegment(log)
	}
	l.header = l.header[:0]
	if log.bytes > 0 {
		for _, field := range []int64{log.firstSegment, log.nextSegment, log.bytes, log.compactedBytes} {
			l.header = binary.AppendVarint(l.header, field)
		}
	}
	l.entries.Put(l.getEntryKey(log.cell, -1), append(l.header, log.tail...))
}

func (l *rowLog) closeSegment(log *cellLog) {
	l.entries.Put(l.getEntryKey(log.cell, log.nextSegment), log.tail)
	log.nextSegment++
	log.tail = log.tail[:0]
}

func (l *rowLog) appendEntry(log *cellLog, row []byte, count int64) {
	start := len(log.tail)
	log.tail = append(binary.AppendVarint(binary.AppendVarint(log.tail, count), int64(len(row))), row...)
	size := int64(len(log.tail) - start)
	log.bytes += size
	if count < 0 {
		log.compactedBytes = max(log.compactedBytes-size, 0)
	} else {
		log.compactedBytes += size
	}
	if l.progress.CleanupTime > eventtime.Never {
		l.entries.NoteExpiring(int(size))
	}
	if len(log.tail) > maxSegmentBytes {
		l.closeSegment(log)
	}
}

// readRows shows visit each distinct row that a log has, with its count, and returns about their size as entries.
func (l *rowLog) readRows(log cellLog, visit func(row []byte, count int64)) (bytes int64) {
	var rows multiset
	passCount := uint64(log.bytes/scanPassBytes + 1)
	for pass := range passCount {
		rows.clear()
		for segment := log.firstSegment; segment <= log.nextSegment; segment++ {
			entries := log.tail
			if segment < log.nextSegment {
				entries = l.entries.GetUncached(l.getEntryKey(log.cell, segment))
			}
			for len(entries) > 0 {
				count, next := stored.Varint(entries, 0)
				length, next := stored.Varint(entries, next)
				if row := entries[next:][:length]; passCount == 1 || xxhash.Sum64(row)%passCount == pass {
					rows.add(row, count)
				}
				entries = entries[next+int(length):]
			}
		}
		for i, count := range rows.counts {
			if count > 0 {
				visit(rows.items.Key(i), count)
				bytes += int64(len(rows.items.Key(i)) + 2)
			}
		}
	}
	return bytes
}

func (l *rowLog) compact(log *cellLog) {
	old := *log
	*log = cellLog{cell: old.cell, firstSegment: old.nextSegment, nextSegment: old.nextSegment}
	l.readRows(old, func(row []byte, count int64) { l.appendEntry(log, row, count) })
	for segment := old.firstSegment; segment < old.nextSegment; segment++ {
		l.entries.Put(l.getEntryKey(old.cell, segment), nil)
	}
}

// scan shows visit each distinct row of a cell, with its count. It compacts a log that it finds mostly redundant.
func (l *rowLog) scan(cell cellKey, visit func(e *accumulator.Event, count int64)) {
	log := l.load(cell)
	bytes := l.readRows(log, func(row []byte, count int64) { visit(l.decodeRow(row), count) })
	if log.bytes > 2*bytes {
		l.compact(&log)
		l.save(&log)
	}
}
