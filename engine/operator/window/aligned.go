package window

import (
	"slices"

	"troupe/engine/accumulator"
	"troupe/engine/eventtime"
	"troupe/engine/plan"
	"troupe/engine/state"
)

// alignedWindows writes windows of one size: tumbling, sliding, or by the calendar.
type alignedWindows struct {
	*Operator
	grid      *plan.Grid
	mergeTree mergeTree
	revisions revisions
	result    *accumulator.Table // of merge
	// minDepth is the depth of key ranges at which merges have been found to fit in memory.
	minDepth uint8
	// changedWindows joins Metadata.Unwritten once all deltas are merged.
	changedWindows rangeSet
	lastDiscarded  int64
}

func newAlignedWindows(o *Operator) *alignedWindows {
	f := &alignedWindows{Operator: o, grid: &o.Plan.Grid, lastDiscarded: eventtime.Forever, result: accumulator.NewTable(&o.Plan.Layout)}
	f.mergeTree = mergeTree{store: o.State, buckets: o.buckets, layout: &o.Plan.Layout, merged: map[run]map[state.KeyRange]*mergedRun{}}
	f.revisions.open(o)
	o.State.AddCache(&f.mergeTree)
	return f
}

func (f *alignedWindows) findFirstOpenBucket(t int64) int64 {
	return f.grid.FirstOpenAt(t) * f.grid.Every
}

func (f *alignedWindows) findAffectedBuckets(bucket int64) (from, to int64) {
	return f.grid.Neighbourhood(bucket)
}

func (f *alignedWindows) changed(bucket *state.Table, delta *accumulator.Table) {
	f.mergeTree.add(bucket.Index, delta)
	if !f.isBootstrapping {
		f.changedWindows = f.changedWindows.add(f.grid.WindowsOf(bucket.Index))
	}
}

func (f *alignedWindows) deltasMerged() {
	f.Metadata.Unwritten = rangeSet(f.Metadata.Unwritten).union(f.changedWindows)
	f.changedWindows = f.changedWindows[:0]
	f.revisions.records.MergeDeltas(nil)
}

func (f *alignedWindows) isDue(limit int64) bool {
	if len(f.Metadata.Unwritten) == 0 {
		return false
	}
	_, end := f.grid.WindowBounds(f.Metadata.Unwritten[0])
	return end <= limit || f.isMidWindow()
}

func (f *alignedWindows) write(limit int64) {
	for f.isDue(limit) && !f.isCommitFull() {
		unwritten := f.Metadata.Unwritten
		if f.writeWindow(unwritten[0]); f.isMidWindow() {
			break
		}
		if unwritten[0]++; unwritten[0] == unwritten[1] {
			f.Metadata.Unwritten = unwritten[2:]
		}
	}
	f.mergeTree.forget(f.firstNeeded(limit)*f.grid.Every, f.State.CheckpointID-runIdleCommits)
	if f.result.Size() > commitBytes {
		f.result = accumulator.NewTable(&f.Plan.Layout)
	}
}

// firstNeeded returns the first window that ends after t or is still to be written.
func (f *alignedWindows) firstNeeded(t int64) int64 {
	if len(f.Metadata.Unwritten) > 0 {
		return min(f.grid.FirstOpenAt(t), f.Metadata.Unwritten[0])
	}
	return f.grid.FirstOpenAt(t)
}

// writeWindow goes on from Metadata.WrittenBelowHash, and leaves that zero if it has reached the end.
func (f *alignedWindows) writeWindow(index int64) {
	w := f.revisions.begin(index)
	if w.start < f.WholeFrom {
		return
	}
	from, to := index*f.grid.Every, index*f.grid.Every+f.grid.Size
	next := f.forEachRange(from, to, f.Metadata.WrittenBelowHash, func(keys state.KeyRange) (goOn bool) {
		if keys.Depth > 0 && w.isRevision && !f.mayHaveChanged(from, to, keys, w.writtenIn) {
			return true
		}
		parts := f.mergeTree.cover(from, to, keys)
		rows := f.merge(parts, keys, f.revisions.selectChanged(w, parts))
		if rows != nil {
			f.revisions.write(w, rows)
		}
		return !f.isCommitFull()
	})
	f.Metadata.WrittenBelowHash = next % state.HashCount
	if next == state.HashCount {
		f.revisions.finish(w)
	}
}

func (f *alignedWindows) mayHaveChanged(from, to int64, keys state.KeyRange, commit int64) bool {
	return slices.ContainsFunc(f.buckets.Between(from, to), func(bucket *state.Table) bool { return bucket.MayHaveChanged(keys, commit) })
}

// forEachRange visits key ranges of the buckets [from, to), from a hash on, until visit returns false.
// If a visit finds its range too large, the halves follow. It returns the hash after the last range that is done.
func (f *alignedWindows) forEachRange(from, to int64, hash uint64, visit func(keys state.KeyRange) (goOn bool)) uint64 {
	depth, largest := max(f.minDepth, f.buckets.FindMaxDepth(from, to)), 0
	for goOn := true; goOn && hash < state.HashCount; {
		keys := state.StartRange(uint32(hash), depth)
		f.mergeTree.isTooLarge = false
		if goOn = visit(keys); f.mergeTree.isTooLarge {
			depth, f.minDepth, goOn = keys.Depth+1, keys.Depth+1, true
			continue
		}
		hash, largest = keys.End(), max(largest, f.result.Size())
	}
	if f.minDepth > 0 && hash == state.HashCount && largest < f.State.PageLimit()/4 {
		f.minDepth--
	}
	return hash
}

// merge returns the parts as one table, with all keys or only some, or nil if that is too large.
// It is valid until the next call.
func (f *alignedWindows) merge(parts []*accumulator.Table, keyRange state.KeyRange, keys *accumulator.Keys) *accumulator.Table {
	if f.mergeTree.isTooLarge {
		return nil
	} else if len(parts) == 1 && keys == nil {
		return parts[0]
	}
	f.result.Clear()
	for _, part := range parts {
		if keys == nil {
			f.result.Merge(part)
		} else {
			mergeKeys(f.result, part, keys)
		}
		if len(parts) > 1 && f.mergeTree.checkSize(f.result, keyRange) {
			f.result = accumulator.NewTable(&f.Plan.Layout)
			return nil
		}
	}
	return f.result
}

func (f *alignedWindows) expire(cleanupTime int64) {
	first := f.firstNeeded(cleanupTime)
	f.buckets.DropBelow(first * f.grid.Every)
	f.revisions.records.DropBelow(first)
	f.mergeTree.forget(first*f.grid.Every, eventtime.Forever)
}

func (f *alignedWindows) expiredBefore(cleanupTime int64) int64 {
	return f.findFirstOpenBucket(cleanupTime)
}

func (f *alignedWindows) discard(bucket *state.Table) bool {
	from, to := f.grid.WindowsOf(bucket.Index)
	if rangeSet(f.Metadata.Unwritten).overlaps(from, to) {
		return false
	}
	bucket.Drop()
	// Buckets are discarded in order, so the windows that this one shares with the last have lost their records already.
	if f.lastDiscarded < bucket.Index {
		_, done := f.grid.WindowsOf(f.lastDiscarded)
		from = max(from, done)
	}
	f.lastDiscarded = bucket.Index
	for window := from; window < to; window++ {
		if record := f.revisions.records.Find(window); record != nil {
			record.Drop()
		}
	}
	return true
}

// view is the window that ends next, and the few events that are stamped after it.
func (f *alignedWindows) view(now int64, keys *accumulator.Keys, visit func(*accumulator.Table)) int64 {
	window := f.grid.FirstOpenAt(now)
	start, end := f.grid.WindowBounds(window)
	buckets := f.buckets.All()
	if len(buckets) == 0 || start < f.WholeFrom {
		return end
	}
	from, to := window*f.grid.Every, buckets[len(buckets)-1].Index+1
	f.forEachRange(from, to, 0, func(keyRange state.KeyRange) bool {
		selected := selectKeys(keys, keyRange)
		if selected != nil && selected.Len() == 0 {
			return true
		}
		if rows := f.merge(f.mergeTree.cover(from, to, keyRange), keyRange, selected); rows != nil {
			visit(rows)
		}
		return true
	})
	return end
}

// selectKeys returns those of keys that are in a range. With nil, which stands for all keys, it returns nil.
func selectKeys(keys *accumulator.Keys, keyRange state.KeyRange) *accumulator.Keys {
	if keys == nil || keyRange.Depth == 0 {
		return keys
	}
	selected := &accumulator.Keys{}
	for i := range keys.Len() {
		if keyRange.Contains(keys.Key(i)) {
			selected.Add(keys.Key(i))
		}
	}
	return selected
}
