package log

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"troupe/codecs/stored"
)

// OpenState is Lease.Open for state that fits in memory. It returns the entries in the order of their keys.
func OpenState(ctx context.Context, lease Lease) (Store, Restored, []stored.Entry, error) {
	values := map[string][]byte{}
	store, restored, err := lease.Open(ctx, func(entry stored.Entry, _ float64) {
		if entry.Value == nil {
			delete(values, string(entry.Key))
		} else {
			values[string(entry.Key)] = bytes.Clone(entry.Value)
		}
	})
	var entries []stored.Entry
	for _, key := range slices.Sorted(maps.Keys(values)) {
		entries = append(entries, stored.Entry{Key: []byte(key), Value: values[key]})
	}
	return store, restored, entries, err
}
