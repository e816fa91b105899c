package accumulator

import (
	"bytes"
	"hash/maphash"
	"math/bits"
)

// Keys numbers distinct byte strings in order of arrival. Unlike a map it holds no pointers,
// allocates nothing for each key, and is stored as it lies in memory.
type Keys struct {
	data  []byte
	ends  []uint32
	slots []uint64 // open addressing: the top half of a key's hash, then its number plus one. Built on demand
}

var seed = maphash.MakeSeed()

// Len returns the number of keys.
func (k *Keys) Len() int { return len(k.ends) }

// Key returns key i, which the caller must not change.
func (k *Keys) Key(i int) []byte {
	if i == 0 {
		return k.data[:k.ends[0]]
	}
	return k.data[k.ends[i-1]:k.ends[i]]
}

// Find returns key's number, or -1.
func (k *Keys) Find(key []byte) int {
	i, _ := k.probe(key, hash(key))
	return i
}

// Add returns key's number, and whether it is new.
func (k *Keys) Add(key []byte) (i int, added bool) {
	h := hash(key)
	i, slot := k.probe(key, h)
	if i >= 0 {
		return i, false
	}
	k.data = append(k.data, key...)
	k.ends = append(k.ends, uint32(len(k.data)))
	k.slots[slot] = h | uint64(len(k.ends))
	if len(k.ends)*4 > len(k.slots)*3 {
		old := k.slots
		k.slots = make([]uint64, 2*len(old))
		for _, entry := range old {
			if entry != 0 {
				k.insertSlot(entry)
			}
		}
	}
	return len(k.ends) - 1, true
}

// AddAll adds every key of other.
func (k *Keys) AddAll(other *Keys) {
	for i := range other.Len() {
		k.Add(other.Key(i))
	}
}

// Clear forgets the keys, and keeps the memory unless it was mostly unused.
func (k *Keys) Clear() {
	if len(k.slots) > 16*len(k.ends)+64 {
		*k = Keys{}
	}
	k.data, k.ends = k.data[:0], k.ends[:0]
	clear(k.slots)
}

// Size returns the memory in bytes.
func (k *Keys) Size() int { return cap(k.data) + 4*cap(k.ends) + 8*cap(k.slots) }

const numberMask = 1<<32 - 1

func hash(key []byte) uint64 { return maphash.Bytes(seed, key) &^ numberMask }

// probe returns key's number, or -1 and the free slot where it belongs.
func (k *Keys) probe(key []byte, h uint64) (i, slot int) {
	if k.slots == nil {
		k.index()
	}
	mask := len(k.slots) - 1
	for slot = int(h>>32) & mask; k.slots[slot] != 0; slot = (slot + 1) & mask {
		if entry := k.slots[slot]; entry&^numberMask == h {
			if i = int(entry&numberMask) - 1; bytes.Equal(k.Key(i), key) {
				return i, slot
			}
		}
	}
	return -1, slot
}

func (k *Keys) index() {
	k.slots = make([]uint64, 1<<bits.Len(uint(len(k.ends)*4/3+2)))
	for i := range k.ends {
		k.insertSlot(hash(k.Key(i)) | uint64(i+1))
	}
}

func (k *Keys) insertSlot(entry uint64) {
	mask := len(k.slots) - 1
	slot := int(entry>>32) & mask
	for k.slots[slot] != 0 {
		slot = (slot + 1) & mask
	}
	k.slots[slot] = entry
}
