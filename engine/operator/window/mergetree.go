package window

import (
	"cmp"
	"maps"
	"slices"

	"troupe/engine/accumulator"
	"troupe/engine/state"
)

const (
	runBits = 2 // a run is four runs of the level below
	// A run stays this many commits after its windows are written, in case late events come.
	runIdleCommits = 5
	// A merge of fewer rows is never too large, since a narrower key range would hardly make it smaller.
	minSplitRows = 64
)

// mergeTree caches merges of aligned runs of 4, 16, 64… buckets. Any window is then a few tables, however
// long it is, for every aggregate (min and distinct cannot be subtracted) and in any order of arrival.
type mergeTree struct {
	store   *state.Store
	buckets *state.Series
	layout  *accumulator.Layout
	merged  map[run]map[state.KeyRange]*mergedRun
	levels  int
	bytes   int
	parts   []*accumulator.Table
	// isTooLarge is set when a merge has outgrown its share of memory. Its key range must then be split.
	isTooLarge bool
}

// run is the buckets whose numbers, shifted right by level*runBits, are index.
type run struct {
	level int
	index int64
}

type mergedRun struct {
	*accumulator.Table
	usedIn int64 // a commit
	bytes  int
	stale  accumulator.Keys // rows that have been recomputed below it
}

func (r run) bounds() (from, to int64) {
	return r.index << (r.level * runBits), (r.index + 1) << (r.level * runBits)
}

func (r run) getChild(i int) run { return run{r.level - 1, r.index<<runBits + int64(i)} }

// checkSize sets isTooLarge if a merge is, and returns isTooLarge.
func (r *mergeTree) checkSize(merged *accumulator.Table, keys state.KeyRange) bool {
	r.isTooLarge = r.isTooLarge || (merged.Len() >= minSplitRows && keys.Depth < state.MaxDepth && merged.Size() > 2*r.store.PageLimit())
	return r.isTooLarge
}

// cover returns tables that together hold a key range of the buckets [from, to), unless it sets isTooLarge.
// The slice is valid until the next call.
func (r *mergeTree) cover(from, to int64, keys state.KeyRange) []*accumulator.Table {
	clear(r.parts)
	r.parts, r.isTooLarge = r.parts[:0], false
	for from < to && !r.isTooLarge {
		largest := run{0, from}
		for {
			next := run{largest.level + 1, largest.index >> runBits}
			if start, end := next.bounds(); start != from || end > to {
				break
			}
			largest = next
		}
		if table := r.read(largest, keys); table != nil {
			r.parts = append(r.parts, table)
		}
		_, from = largest.bounds()
	}
	return r.parts
}

// read returns nil for a run with no buckets, and if it sets isTooLarge.
func (r *mergeTree) read(of run, keys state.KeyRange) *accumulator.Table {
	switch buckets := r.buckets.Between(of.bounds()); len(buckets) {
	case 0:
		return nil
	case 1:
		return buckets[0].Read(keys)
	}
	m := r.merged[of][keys]
	r.remove(of, keys) // while it changes, so that an eviction cannot count it twice
	if m == nil {
		m = &mergedRun{Table: accumulator.NewTable(r.layout)}
		for i := range 1 << runBits {
			if part := r.read(of.getChild(i), keys); part != nil {
				m.Merge(part)
			}
			if r.checkSize(m.Table, keys) {
				return nil
			}
		}
	}
	if m.stale.Len() > 0 {
		r.refresh(m, of, keys)
	}
	if r.isTooLarge {
		return nil
	}
	if r.merged[of] == nil {
		r.merged[of] = map[state.KeyRange]*mergedRun{}
	}
	m.usedIn, m.bytes = r.store.CheckpointID, m.Size()
	r.merged[of][keys], r.levels, r.bytes = m, max(r.levels, of.level), r.bytes+m.bytes
	return m.Table
}

// refresh merges the stale rows again.
func (r *mergeTree) refresh(m *mergedRun, of run, keys state.KeyRange) {
	for i := range m.stale.Len() {
		m.Reset(m.Row(m.stale.Key(i)))
	}
	for child := range 1 << runBits {
		if part := r.read(of.getChild(child), keys); part != nil {
			mergeKeys(m.Table, part, &m.stale)
		}
	}
	m.stale.Clear()
}

func mergeKeys(into, from *accumulator.Table, keys *accumulator.Keys) {
	for i := range keys.Len() {
		if row := from.Keys().Find(keys.Key(i)); row >= 0 {
			into.MergeRow(from, row)
		}
	}
}

func (r *mergeTree) remove(of run, keys state.KeyRange) {
	if m := r.merged[of][keys]; m != nil {
		r.bytes -= m.bytes
		delete(r.merged[of], keys)
	}
}

// add keeps the merged runs up with a delta of one bucket. It forgets those that have only some keys.
func (r *mergeTree) add(bucket int64, delta *accumulator.Table) {
	for level := 1; level <= r.levels; level++ {
		of := run{level, bucket >> (level * runBits)}
		for keys, m := range r.merged[of] {
			if keys.Depth > 0 {
				r.remove(of, keys)
				continue
			}
			for row := range delta.Len() {
				if delta.IsRecomputed(row) {
					m.stale.Add(delta.Keys().Key(row))
				} else {
					m.MergeRow(delta, row)
				}
			}
			r.bytes += m.Size() - m.bytes
			m.bytes = m.Size()
		}
	}
}

// forget drops the runs that start before a bucket, and were last used before a commit.
func (r *mergeTree) forget(bucket, commit int64) {
	clear(r.parts)
	for of, ranges := range r.merged {
		start, _ := of.bounds()
		for keys, m := range ranges {
			if start < bucket && m.usedIn < commit {
				r.remove(of, keys)
			}
		}
		if len(ranges) == 0 {
			delete(r.merged, of)
		}
	}
}

// Size implements state.Cache.
func (r *mergeTree) Size() int { return r.bytes }

// Evict implements state.Cache. The shortest runs go first, since they are the cheapest to merge again.
func (r *mergeTree) Evict(bytes int) {
	target := r.bytes - bytes
	for _, of := range slices.SortedFunc(maps.Keys(r.merged), func(a, b run) int { return cmp.Compare(a.level, b.level) }) {
		for keys := range r.merged[of] {
			if r.bytes <= target {
				return
			}
			r.remove(of, keys)
		}
	}
}
