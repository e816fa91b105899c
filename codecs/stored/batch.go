package stored

import (
	"encoding/binary"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
)

const eventsField = 1

// ExtendedBatchVersion is the version of a batch that has RowChanges or a Stage, which the first release must refuse.
const ExtendedBatchVersion = 2

var errDamagedBatch = errors.New("a stored batch is damaged")

// Event is one event of a Batch.
type Event struct {
	Offset, Time     int64
	KeyStart, KeyEnd uint32 // in Batch.Events
	Index            uint32 // among all of the batch's events
}

// BatchWriter fills a Batch.
type BatchWriter struct {
	Batch
	offset, time int64 // of the last event
	// EventCount is the number of events so far, and so the index of the next.
	EventCount uint32
}

// Add appends an event.
func (w *BatchWriter) Add(offset, time int64, key []byte, inputs []int64) {
	buf := binary.AppendVarint(binary.AppendVarint(w.Events, offset-w.offset), time-w.time)
	buf = append(binary.AppendVarint(buf, int64(len(key))), key...)
	for _, input := range inputs {
		buf = binary.AppendVarint(buf, input)
	}
	w.Events, w.offset, w.time = buf, offset, time
	w.EventCount++
}

// SetElement notes that the last event added is this element, counted from 1, of a record that is an array.
func (w *BatchWriter) SetElement(element uint32) {
	w.Elements = append(w.Elements, make([]uint32, int(w.EventCount)-len(w.Elements))...)
	w.Elements[w.EventCount-1] = element
}

// GetElement returns what SetElement was given for the event with this index, or 0.
func (b *Batch) GetElement(index uint32) uint32 {
	if int(index) < len(b.Elements) {
		return b.Elements[index]
	}
	return 0
}

// Clear empties the batch and keeps its memory.
func (w *BatchWriter) Clear() {
	*w = BatchWriter{Batch: Batch{Events: w.Events[:0], Texts: w.Texts[:0], Filtered: w.Filtered[:0]}}
}

// DecodeBatch is Decode, except that the events point into data instead of being copied.
func DecodeBatch(data []byte) (*Batch, error) {
	b := &Batch{}
	if number, _, n := protowire.ConsumeTag(data); number == eventsField {
		events, length := protowire.ConsumeBytes(data[n:])
		if length < 0 {
			return nil, errDamagedBatch
		}
		b.Events, data = events, data[n+length:]
	}
	err := Decode(data, b)
	if b.Version == ExtendedBatchVersion && errors.Is(err, errUnknownVersion) {
		return b, nil
	}
	return b, err
}

// ReadEvents appends the events from an offset on to one list, and their inputs, `width` each, to another.
func (b *Batch) ReadEvents(from int64, width int, events []Event, inputs []int64) ([]Event, []int64, error) {
	var e Event
	var n int64
	data := b.Events
	for at := 0; at < len(data); e.Index++ {
		n, at = Varint(data, at)
		e.Offset += n
		n, at = Varint(data, at)
		e.Time += n
		if n, at = Varint(data, at); uint64(n) > uint64(len(data)) {
			return nil, nil, errDamagedBatch
		}
		e.KeyStart, e.KeyEnd, at = uint32(at), uint32(at)+uint32(n), at+int(n)
		for range width {
			n, at = Varint(data, at)
			inputs = append(inputs, n)
		}
		if at > len(data) {
			return nil, nil, errDamagedBatch
		} else if e.Offset < from {
			inputs = inputs[:len(inputs)-width]
		} else {
			events = append(events, e)
		}
	}
	return events, inputs, nil
}

// Varint reads a zigzag varint, and returns the place after it, which is past the data if that is cut short.
// Unlike the standard library's, it is inlined.
func Varint(data []byte, at int) (int64, int) {
	var n uint64
	for shift := uint(0); at < len(data); at, shift = at+1, shift+7 {
		if n |= uint64(data[at]&0x7f) << (shift & 63); data[at] < 0x80 {
			return int64(n>>1) ^ -int64(n&1), at + 1
		}
	}
	return 0, len(data) + 1
}
