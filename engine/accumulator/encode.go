package accumulator

import (
	"encoding/binary"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"troupe/codecs/stored"
	"troupe/codecs/value"
)

var errDamaged = errors.New("a stored table is damaged")

// AppendTo adds the table's encoding to buf. Encodings laid end to end decode as the tables merged.
func (t *Table) AppendTo(buf []byte) []byte {
	m := &stored.Cells{Version: stored.Version, Keys: t.keys.data, KeyEnds: t.keys.ends, Words: t.words}
	for _, b := range t.accumulators {
		if b == nil {
			b = &scalar{}
		}
		m.Boxes = append(m.Boxes, b.encode())
	}
	return stored.Append(protowire.AppendVarint(buf, uint64(proto.Size(m))), m)
}

// Decode is the reverse of AppendTo.
func Decode(layout *Layout, data []byte) (*Table, error) {
	whole := NewTable(layout)
	for len(data) > 0 {
		encoded, n := protowire.ConsumeBytes(data)
		if n < 0 {
			return nil, errDamaged
		}
		data = data[n:]
		switch part, err := decodeOne(layout, encoded); {
		case err != nil:
			return nil, err
		case whole.Len() == 0:
			whole = part
		default:
			whole.Apply(part)
		}
	}
	return whole, nil
}

func decodeOne(layout *Layout, data []byte) (*Table, error) {
	var m stored.Cells
	if err := stored.Decode(data, &m); err != nil {
		return nil, err
	}
	t := &Table{layout: layout, keys: Keys{data: m.Keys, ends: m.KeyEnds}, words: m.Words, accumulators: make([]accumulator, len(m.Boxes))}
	if len(t.words) != t.Len()*len(layout.blank) {
		return nil, errDamaged
	}
	for row := 0; row < t.Len() && len(m.Boxes) > 0; row++ {
		for _, c := range layout.columns {
			if index, ok := value.Deref(t.row(row)[c.word]); ok && c.Op > Count {
				t.accumulators[index] = newAccumulator(&c)
				if err := t.accumulators[index].decode(m.Boxes[index]); err != nil {
					return nil, err
				}
				t.accumulatorBytes += t.accumulators[index].size()
			}
		}
	}
	return t, nil
}

// AppendInputs appends some of an event's inputs in a form that ReadInputs reads, in which equal inputs are equal bytes.
func (e *Event) AppendInputs(buf []byte, inputs []int) []byte {
	for _, input := range inputs {
		word := e.Inputs[input]
		if _, isText := value.Deref(word); !isText {
			buf = binary.AppendVarint(buf, word)
			continue
		}
		text := e.Text(word)
		buf = append(binary.AppendVarint(buf, value.Ref(len(text))), text...)
	}
	return buf
}

// ReadInputs sets those of e.Inputs that AppendInputs has written to data, which becomes e.Texts.
func (e *Event) ReadInputs(data []byte, inputs []int) {
	e.Texts = data
	next := 0
	for _, input := range inputs {
		e.Inputs[input], next = stored.Varint(data, next)
		if length, isText := value.Deref(e.Inputs[input]); isText {
			e.Inputs[input] = value.Ref(next<<lengthBits | length)
			next += length
		}
	}
}
