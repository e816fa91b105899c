package window

import (
	"maps"
	"slices"
	"time"

	"troupe/engine/accumulator"
	"troupe/engine/eventtime"
	"troupe/engine/plan"
	"troupe/engine/state"
)

// sessions writes session windows. A bucket is as long as the gap, so a key's events in one bucket are
// always in one session, and a session is a chain of cells in consecutive buckets.
// Each cell notes the row that it was last written in, which is how superseded rows are found.
type sessions struct {
	*Operator
	gap    int64
	marks  *plan.Marks
	merged *accumulator.Table
	chain  []cell
	// pending has the buckets that may have a row to write.
	pending map[*state.Table]*bucketScan
}

// bucketScan is the search of a bucket for sessions that have ended, which may take several commits.
type bucketScan struct {
	// due is a time before which no cell has a row to write, but for those from nextHash on while isRunning.
	due       int64
	isRunning bool
	nextHash  uint64
}

// isComplete reports whether the bucket has no row left to write, at any time.
func (s *bucketScan) isComplete() bool { return !s.isRunning && s.due == eventtime.Forever }

type cell struct {
	bucket *state.Table
	table  *accumulator.Table
	row    int
}

func (c cell) get(mark accumulator.Column) int64 { return c.table.Marked(c.row, mark) }
func (c cell) key() []byte                       { return c.table.Keys().Key(c.row) }

const revisionBits = 24 // below the commit's number, in marks.Written

func newSessions(o *Operator) *sessions {
	s := &sessions{
		Operator: o, gap: int64(o.Plan.Window.Gap), marks: &o.Plan.Marks, merged: accumulator.NewTable(&o.Plan.Layout),
		pending: map[*state.Table]*bucketScan{},
	}
	for _, bucket := range o.buckets.All() {
		s.pending[bucket] = &bucketScan{due: eventtime.Never}
	}
	return s
}

func (s *sessions) findFirstOpenBucket(t int64) int64 { return eventtime.FloorDiv(t, s.gap) - 1 }

func (s *sessions) findAffectedBuckets(bucket int64) (from, to int64) { return bucket - 1, bucket + 2 }

func (s *sessions) deltasMerged() {}

func (s *sessions) changed(bucket *state.Table, delta *accumulator.Table) {
	due := eventtime.Forever
	for row := range delta.Len() {
		if delta.Marked(row, s.marks.Changed) > 0 {
			due = min(due, delta.Marked(row, s.marks.Last)+s.gap)
		}
	}
	if scan := s.pending[bucket]; scan != nil {
		scan.due = min(scan.due, due)
	} else if due < eventtime.Forever {
		s.pending[bucket] = &bucketScan{due: due}
	}
}

func (s *sessions) isDue(limit int64) bool {
	for bucket, scan := range s.pending {
		if s.isScanDue(bucket, scan, limit) {
			return true
		}
	}
	return false
}

func (s *sessions) isScanDue(bucket *state.Table, scan *bucketScan, limit int64) bool {
	return bucket.Index <= s.findFirstOpenBucket(limit) && (scan.isRunning || scan.due <= limit)
}

// unwritten reports whether a cell has changed since its row was written.
func (s *sessions) unwritten(c cell) bool {
	return c.get(s.marks.Changed) > c.get(s.marks.Written)>>revisionBits
}

// neighbour returns the cell that continues c's session in the next (1) or previous (-1) bucket.
func (s *sessions) neighbour(c cell, direction int64) (cell, bool) {
	bucket := s.buckets.Find(c.bucket.Index + direction)
	if bucket == nil {
		return cell{}, false
	}
	other := cell{bucket: bucket}
	other.table, other.row = bucket.Find(c.key())
	if other.row < 0 {
		return cell{}, false
	}
	earlier, later := c, other
	if direction < 0 {
		earlier, later = other, c
	}
	return other, later.get(s.marks.First) < earlier.get(s.marks.Last)+s.gap
}

func (s *sessions) write(limit int64) {
	for _, bucket := range slices.SortedFunc(maps.Keys(s.pending), state.CompareIndexes) {
		scan := s.pending[bucket]
		// A scan that began in an earlier commit is repeated if a page that it had passed has since become due.
		for !scan.isComplete() && s.isScanDue(bucket, scan, limit) {
			if !scan.isRunning {
				*scan = bucketScan{due: eventtime.Forever, isRunning: true}
			}
			if s.isCommitFull() || !s.scanPage(bucket, scan, limit) {
				return
			}
		}
		if scan.isComplete() {
			delete(s.pending, bucket)
		}
	}
}

// scanPage writes the sessions that end in a bucket's next page, and reports whether the commit had room for all.
func (s *sessions) scanPage(bucket *state.Table, scan *bucketScan, limit int64) bool {
	table, keys := bucket.Page(uint32(scan.nextHash))
	for row := range table.Len() {
		if s.results.full() {
			return false
		}
		if c := (cell{bucket, table, row}); s.unwritten(c) {
			scan.due = min(scan.due, s.writeIfEnded(c, limit))
		}
	}
	scan.nextHash = keys.End()
	scan.isRunning = scan.nextHash < state.HashCount
	return true
}

// writeIfEnded returns when to look at the cell again. Of a session's unwritten cells, only the last acts.
func (s *sessions) writeIfEnded(c cell, limit int64) int64 {
	for {
		if end := c.get(s.marks.Last) + s.gap; end > limit {
			return end
		}
		next, linked := s.neighbour(c, 1)
		if !linked {
			s.writeSession(c)
			return eventtime.Forever
		}
		if c = next; s.unwritten(c) {
			return eventtime.Forever
		}
	}
}

// gather lists the session that ends with `last` in s.chain, and merges it into a table.
func (s *sessions) gather(last cell, into *accumulator.Table) (row int) {
	s.chain = s.chain[:0]
	for c, linked := last, true; linked; c, linked = s.neighbour(c, -1) {
		s.chain = append(s.chain, c)
		row = into.MergeRow(c.table, c.row)
	}
	return row
}

// whole reports whether a session that starts at this time cannot have lost its beginning to retention.
func (s *sessions) whole(start int64) bool { return start-s.gap >= s.WholeFrom }

func (s *sessions) writeSession(last cell) {
	s.merged.Clear()
	row := s.gather(last, s.merged)
	start, end := s.merged.Marked(row, s.marks.First), s.merged.Marked(row, s.marks.Last)+s.gap
	revision, previous := int64(0), eventtime.Forever
	for _, c := range s.chain {
		oldStart, oldEnd := c.get(s.marks.WrittenStart), c.get(s.marks.WrittenEnd)
		if oldStart >= previous { // never written, or in the row just dealt with
			continue
		}
		previous = oldStart
		if next := c.get(s.marks.Written)&(1<<revisionBits-1) + 1; oldStart == start && oldEnd == end {
			revision = next
		} else if s.whole(oldStart) {
			s.results.result(oldStart, oldEnd, next, last.key(), nil, 0)
		}
	}
	if s.whole(start) {
		s.results.result(start, end, revision, last.key(), s.merged, row)
	}
	for _, c := range s.chain {
		delta := c.bucket.Delta()
		for _, to := range [...]cell{c, {c.bucket, delta, delta.Row(c.key())}} {
			to.table.Mark(to.row, s.marks.WrittenStart, start)
			to.table.Mark(to.row, s.marks.WrittenEnd, end)
			to.table.Mark(to.row, s.marks.Written, s.State.CheckpointID<<revisionBits|revision)
		}
	}
}

// expire drops the buckets that no event can come near.
func (s *sessions) expire(cleanupTime int64) {
	for _, bucket := range slices.Clone(s.buckets.Between(eventtime.Never, s.expiredBefore(cleanupTime))) {
		if s.isCommitFull() {
			return
		}
		s.discard(bucket)
	}
}

func (s *sessions) expiredBefore(cleanupTime int64) int64 {
	return s.findFirstOpenBucket(cleanupTime - s.gap + 1)
}

// discard moves the cell of a session that goes on into the next bucket, so an endless one has a bounded size.
// A cell whose session starts in an earlier bucket that is still held stays. So do the pages that the commit has no
// room for, until the next call. Every row that is due must have been written.
func (s *sessions) discard(bucket *state.Table) bool {
	hasChanged := !s.retention.discarded.overlaps(bucket.Index, bucket.Index+1)
	keptCount := 0
	for hash := uint64(0); hash < state.HashCount; {
		if hash > 0 && (s.isCommitFull() || s.State.UnsavedBytes() > maxLoadedBytes/4) {
			return hasChanged
		}
		table, keys := bucket.Page(uint32(hash))
		kept := s.carryForward(bucket, table)
		if kept.Len() < table.Len() {
			hasChanged = true
			bucket.Replace(keys.From, kept)
		}
		hash, keptCount = keys.End(), keptCount+kept.Len()
	}
	if keptCount == 0 {
		delete(s.pending, bucket)
		bucket.Drop()
	}
	return hasChanged
}

// carryForward returns the cells of a page that must stay.
func (s *sessions) carryForward(bucket *state.Table, table *accumulator.Table) *accumulator.Table {
	kept := accumulator.NewTable(&s.Plan.Layout)
	for row := range table.Len() {
		c := cell{bucket, table, row}
		if _, continuesHeld := s.neighbour(c, -1); continuesHeld {
			kept.MergeRow(table, row)
		} else if next, linked := s.neighbour(c, 1); linked {
			s.carry(c, next)
		}
	}
	s.mergeBuckets()
	return kept
}

func (s *sessions) carry(c, next cell) {
	// A cell can note only one row. If these note two, the row that replaces both is written early.
	if written := c.get(s.marks.WrittenStart); written < eventtime.Forever && next.get(s.marks.WrittenStart) < eventtime.Forever && written != next.get(s.marks.WrittenStart) {
		last := next
		for further, linked := s.neighbour(last, 1); linked; further, linked = s.neighbour(last, 1) {
			last = further
		}
		s.writeSession(last)
	}
	next.bucket.Delta().MergeRow(c.table, c.row)
}

// view has each key's newest session, if that is still open.
func (s *sessions) view(now int64, keys *accumulator.Keys, visit func(*accumulator.Table)) int64 {
	s.merged.Clear()
	var seen accumulator.Keys
	until := eventtime.Forever
	show := func(c cell) {
		end := c.get(s.marks.Last) + s.gap
		if _, first := seen.Add(c.key()); first && end > now {
			s.gather(c, s.merged)
			until = min(until, max(end, now+int64(time.Second/4)))
		}
	}
	for _, bucket := range slices.Backward(s.buckets.Between(s.findFirstOpenBucket(now), eventtime.Forever)) {
		for i := 0; keys != nil && i < keys.Len(); i++ {
			if table, row := bucket.Find(keys.Key(i)); row >= 0 {
				show(cell{bucket, table, row})
			}
		}
		if keys != nil {
			continue
		}
		for table := range bucket.Pages() {
			for row := range table.Len() {
				show(cell{bucket, table, row})
			}
		}
	}
	visit(s.merged)
	return until
}
