// Package exchange moves rows to the shard that owns their key. A Router makes the first stage's batches from a
// partition's records, and a Writer those of a later stage from an operator's output.
//
// Invariants:
//   - A record's shard depends only on the record and its offset, so a shard drops repeats by offset range.
//   - Every offset is in exactly one shard's batch: as a row, as filtered, or as a reject.
//   - A later stage's batches are stored in their sender's commit, so they are never repeated. They are numbered.
//   - A batch fits a Kafka broker's default limit on a message.
package exchange

import (
	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/engine/accumulator"
)

// Kind is what a row from an earlier stage does.
type Kind = int64

// The kinds. Batches store them.
const (
	Insert Kind = iota
	// Delete repeats an inserted row in full.
	Delete
	// Bootstrap is an Insert that the results already reflect. It comes from a migration of stored state.
	Bootstrap
	// BootstrapEmpty likewise names a key and a time for which all rows have been deleted.
	BootstrapEmpty
)

// Batch is a stored.Batch with its rows decoded.
type Batch struct {
	*stored.Batch
	Rows   []stored.Event
	inputs []value.Word
	width  int // inputs for each row
}

// Decode takes the rows of encoded from an offset on, which have `width` inputs each. It reuses b's memory.
func (b *Batch) Decode(encoded *stored.Batch, from int64, width int) (err error) {
	b.Batch, b.width = encoded, width
	b.Rows, b.inputs, err = encoded.ReadEvents(from, width, b.Rows[:0], b.inputs[:0])
	return err
}

// Read fills in row i, and returns its key.
func (b *Batch) Read(i int, e *accumulator.Event) (key []byte) {
	row := &b.Rows[i]
	e.Time, e.Origin = row.Time, row.Offset
	if b.Stage == 0 {
		e.Origin |= int64(b.Source) << accumulator.OffsetBits
	}
	e.Inputs, e.Texts = b.inputs[i*b.width:][:b.width], b.Texts
	return b.Events[row.KeyStart:row.KeyEnd]
}

// GetKind returns the kind of row i in the batch of a later stage.
func (b *Batch) GetKind(i int) Kind { return b.inputs[(i+1)*b.width-1] }

// NewReject returns the reject for row i in a batch of the first stage.
func (b *Batch) NewReject(i int, reason stored.Reason, detail string) *stored.Reject {
	return &stored.Reject{Offset: b.Rows[i].Offset, Element: b.GetElement(b.Rows[i].Index), Reason: reason, Detail: detail}
}

// Reject is a record of the rejects topic.
type Reject struct {
	Reason    string `json:"reason"`
	Detail    string `json:"detail"`
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	// Element is the event's position, from 1, in a record that is an array.
	Element uint32 `json:"element,omitempty"`
	Excerpt string `json:"excerpt,omitempty"`
}
