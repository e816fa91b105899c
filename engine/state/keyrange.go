package state

import (
	"math/bits"

	"github.com/cespare/xxhash/v2"
)

// HashCount is the number of values that HashKey has.
const HashCount = 1 << 32

// MaxDepth is how often the range of all keys can be halved.
const MaxDepth = 20

// HashKey places a key in a KeyRange. Stored state depends on it. It uses other bits than rowkey.SelectShard does.
func HashKey(key []byte) uint32 { return uint32(xxhash.Sum64(key)) }

// KeyRange is the keys whose hashes have the first Depth bits of From, as a key group is in Flink.
// The zero value has all keys.
type KeyRange struct {
	From  uint32
	Depth uint8
}

// FindRange returns the range of that depth which has a hash.
func FindRange(hash uint32, depth uint8) KeyRange {
	return KeyRange{hash &^ uint32(uint64(HashCount)>>depth-1), depth}
}

// StartRange returns the largest range of at least that depth which starts at a hash.
func StartRange(hash uint32, depth uint8) KeyRange {
	return KeyRange{hash, max(depth, uint8(32-bits.TrailingZeros32(hash)))}
}

// End returns the hash after the last, which may be HashCount.
func (r KeyRange) End() uint64 { return uint64(r.From) + HashCount>>r.Depth }

// Contains reports whether a key is in the range.
func (r KeyRange) Contains(key []byte) bool {
	return r.Depth == 0 || FindRange(HashKey(key), r.Depth) == r
}
