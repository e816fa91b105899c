package accumulator

import (
	"encoding/binary"

	"github.com/axiomhq/hyperloglog"
	"github.com/cespare/xxhash/v2"

	"troupe/codecs/stored"
	"troupe/codecs/value"
)

// accumulator is a partial aggregate that does not fit in a word.
type accumulator interface {
	size() int
	encode() *stored.Box
	decode(*stored.Box) error
}

// collection is a box that grows with its inputs.
type collection interface {
	accumulator
	add(e *Event, input value.Word)
	merge(other collection)
	result(rank value.Value) value.Value
}

func newAccumulator(c *Column) accumulator {
	switch c.Op {
	case Custom:
		return custom{c.function.New()}
	case Distinct:
		return &exactSet{}
	case ApproxDistinct:
		return &approxSet{}
	case Percentile:
		return &histogram{counts: map[int32]int64{}}
	}
	return &scalar{}
}

// scalar is text or a long number.
type scalar struct{ value.Value }

func (s *scalar) size() int           { return 100 + len(s.Text()) }
func (s *scalar) encode() *stored.Box { return &stored.Box{Data: s.AppendJSON(nil)} }

func (s *scalar) decode(b *stored.Box) error {
	s.Value = value.ParseStored(string(b.Data))
	return nil
}

type exactSet struct{ items Keys }

func (s *exactSet) add(e *Event, input value.Word) { s.items.Add(e.Text(input)) }
func (s *exactSet) merge(other collection)         { s.items.AddAll(&other.(*exactSet).items) }
func (s *exactSet) result(value.Value) value.Value { return value.OfInt(int64(s.items.Len())) }
func (s *exactSet) size() int                      { return 100 + s.items.Size() }

func (s *exactSet) encode() *stored.Box {
	lengths := make([]int64, s.items.Len())
	for i := range lengths {
		lengths[i] = int64(len(s.items.Key(i)))
	}
	return &stored.Box{Data: s.items.data, Numbers: lengths}
}

func (s *exactSet) decode(b *stored.Box) error {
	s.items = Keys{data: b.Data, ends: make([]uint32, len(b.Numbers))}
	end := uint32(0)
	for i, length := range b.Numbers {
		end += uint32(length)
		s.items.ends[i] = end
	}
	return nil
}

// approxSet counts hashes exactly until a HyperLogLog is smaller. The library's own sparse form is
// not used, because its estimate depends on the order of merging, and results must be reproducible.
type approxSet struct {
	hashes exactSet
	sketch *hyperloglog.Sketch
}

const (
	mostExactHashes = 512
	sketchBytes     = 1 << 14
)

func (s *approxSet) add(e *Event, input value.Word) { s.addHash(xxhash.Sum64(e.Text(input))) }

func (s *approxSet) addHash(hash uint64) {
	if s.sketch != nil {
		s.sketch.InsertHash(hash)
	} else if i, _ := s.hashes.items.Add(binary.LittleEndian.AppendUint64(make([]byte, 0, 8), hash)); i >= mostExactHashes {
		s.becomeSketch()
	}
}

func (s *approxSet) becomeSketch() {
	before := *s
	*s = approxSet{sketch: hyperloglog.NewNoSparse()}
	s.merge(&before)
}

func (s *approxSet) merge(c collection) {
	other := c.(*approxSet)
	for i := range other.hashes.items.Len() {
		s.addHash(binary.LittleEndian.Uint64(other.hashes.items.Key(i)))
	}
	if other.sketch != nil {
		if s.sketch == nil {
			s.becomeSketch()
		}
		_ = s.sketch.Merge(other.sketch) // fails only on different precisions
	}
}

func (s *approxSet) result(rank value.Value) value.Value {
	if s.sketch == nil {
		return s.hashes.result(rank)
	}
	return value.OfInt(int64(s.sketch.Estimate()))
}

func (s *approxSet) size() int {
	if s.sketch == nil {
		return s.hashes.size()
	}
	return sketchBytes
}

func (s *approxSet) encode() *stored.Box {
	if s.sketch == nil {
		return s.hashes.encode()
	}
	data, _ := s.sketch.MarshalBinary() // the dense form cannot fail
	return &stored.Box{Data: data}
}

func (s *approxSet) decode(b *stored.Box) error {
	if len(b.Numbers) > 0 {
		return s.hashes.decode(b)
	}
	s.sketch = hyperloglog.NewNoSparse()
	return s.sketch.UnmarshalBinary(b.Data)
}
