// Package rowkey handles the key of a row, which is the JSON of its parts with a separator between them.
package rowkey

import (
	"bytes"
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// Separator stands between the parts, whose JSON cannot contain it.
const Separator = 0x1f

// SelectShard returns the shard that owns a key. Stored state depends on it.
func SelectShard(key []byte, shardCount int) int {
	return SelectShardByHash(xxhash.Sum64(key), shardCount)
}

// SelectShardByHash is SelectShard for a key's hash. It uses the high bits.
func SelectShardByHash(hash uint64, shardCount int) int {
	shard, _ := bits.Mul64(hash, uint64(shardCount))
	return int(shard)
}

// ToJSON returns a key as one value: null if it has no fields, and an array if it has several.
func ToJSON(key []byte) []byte {
	if len(key) == 0 {
		return []byte("null")
	} else if bytes.IndexByte(key, Separator) < 0 {
		return key
	}
	return slices.Concat([]byte{'['}, bytes.ReplaceAll(key, []byte{Separator}, []byte{','}), []byte{']'})
}

// UnquotePart returns one part without its quotes, if it is text.
func UnquotePart(part []byte) []byte {
	if len(part) > 1 && part[0] == '"' {
		return part[1 : len(part)-1]
	}
	return part
}

// Unquote returns a key in the form of stored.KeyScope, in which 7 is "7".
func Unquote(key []byte) []byte {
	parts := bytes.Split(key, []byte{Separator})
	for i := range parts {
		parts[i] = UnquotePart(parts[i])
	}
	return bytes.Join(parts, []byte{Separator})
}
