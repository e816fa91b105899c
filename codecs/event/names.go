package event

import "encoding/binary"

const mostKnownNames = 512

// knownName is a name as the last event had it, from after the comma to the colon. A stream's events
// nearly always have the same names in the same order, and checking that is far cheaper than reading them.
type knownName struct {
	bytes, mask [3]uint64
	length      int // zero if it is too long to know
	parent      *field
	field       *field // nil if it is not requested
	exact       bool
}

const knownBytes = 24

func (k *knownName) set(raw []byte, parent *field, name string) {
	*k = knownName{parent: parent}
	if k.field, k.exact = parent.find(name); len(raw) > knownBytes {
		return
	}
	var padded [knownBytes]byte
	k.length = copy(padded[:], raw)
	for i := range k.bytes {
		k.bytes[i] = binary.LittleEndian.Uint64(padded[8*i:])
		k.mask[i] = 1<<(8*uint(max(k.length-8*i, 0))) - 1
	}
}

// matches may look past the end of data, into its capacity, but that part is masked off.
func (k *knownName) matches(data []byte, parent *field) bool {
	if k.parent != parent || uint(k.length-1) >= uint(len(data)) || cap(data) < knownBytes {
		return false
	}
	data = data[:knownBytes]
	return (binary.LittleEndian.Uint64(data)^k.bytes[0])&k.mask[0]|
		(binary.LittleEndian.Uint64(data[8:])^k.bytes[1])&k.mask[1]|
		(binary.LittleEndian.Uint64(data[16:])^k.bytes[2])&k.mask[2] == 0
}
