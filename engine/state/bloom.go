package state

import (
	"math/bits"

	"github.com/cespare/xxhash/v2"
)

// bloomFilter tells that a key is not on disk, at a hundredth of the cost of asking there. Its size is fixed,
// so with very many keys it only saves less. A nil filter may contain every key.
type bloomFilter []uint64

// locate returns one word, so that a lookup is one cache miss, and four bits of it.
func (f bloomFilter) locate(key []byte) (word *uint64, mask uint64) {
	hash := xxhash.Sum64(key)
	index, _ := bits.Mul64(bits.RotateLeft64(hash, 32), uint64(len(f)))
	return &f[index], 1<<(hash>>32&63) | 1<<(hash>>38&63) | 1<<(hash>>44&63) | 1<<(hash>>50&63)
}

func (f bloomFilter) add(key []byte) {
	if f != nil {
		word, mask := f.locate(key)
		*word |= mask
	}
}

func (f bloomFilter) mayContain(key []byte) bool {
	if f == nil {
		return true
	}
	word, mask := f.locate(key)
	return *word&mask == mask
}
