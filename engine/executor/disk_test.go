package executor_test

import (
	"bytes"
	"iter"
	"slices"
)

// memoryDisk is a state.Disk in a map. The seeded tests evict at nearly every step, and Pebble under the race detector
// checks invariants that make that take many minutes. The tests of package state and of the shard actor use Pebble.
type memoryDisk map[string][]byte

func (d memoryDisk) Get(key []byte) ([]byte, error) { return bytes.Clone(d[string(key)]), nil }

func (d memoryDisk) Write(entries iter.Seq2[[]byte, []byte]) error {
	for key, value := range entries {
		d[string(key)] = bytes.Clone(value)
		if value == nil {
			delete(d, string(key))
		}
	}
	return nil
}

func (d memoryDisk) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	var keys []string
	snapshot := memoryDisk{}
	for key, value := range d {
		if key >= string(from) && key < string(to) {
			keys, snapshot[key] = append(keys, key), value
		}
	}
	slices.Sort(keys)
	for _, key := range keys {
		if !visit([]byte(key), snapshot[key]) {
			break
		}
	}
	return nil
}

func (d memoryDisk) Size() int { return 0 }
