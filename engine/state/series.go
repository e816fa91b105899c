package state

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"

	"troupe/engine/accumulator"
)

// Series is tables of one layout, by index, such as the buckets of a window operator.
type Series struct {
	// Tables below IdleBelow only wait for late events, and leave memory soon after their last use.
	IdleBelow int64
	// IsGarbage, if set, picks the rows of a table that a compaction drops.
	IsGarbage func(index int64, rows *accumulator.Table, row int) bool

	store  *Store
	tag    byte
	layout *accumulator.Layout
	// changed has the tables that have a delta.
	changed       []*Table
	residentCount int
	hasSplit      bool // some table has had several pages

	// Tables that are added out of order, and those that are dropped, reach `sorted` in one pass when it is next read
	// in order. So history that comes newest first does not shift the slice for each table.
	sorted     []*Table
	unsorted   map[int64]*Table
	hasDropped bool
}

// OpenSeries returns the series whose entries in the log start with tag. It reads no table until that is used.
func (s *Store) OpenSeries(tag byte, layout *accumulator.Layout) *Series {
	series := &Series{store: s, tag: tag, layout: layout, IdleBelow: math.MinInt64}
	s.pages.series = append(s.pages.series, series)
	s.Local.Scan(tag, nil, func(key, value []byte) bool {
		s.Fail(series.restoreChunk(key, len(value)))
		return s.err == nil
	})
	for _, t := range series.sorted {
		if len(t.pages) == 0 || t.pages[len(t.pages)-1].keys.End() != HashCount {
			s.Fail(t.describeMissingChunk())
		}
	}
	return series
}

// restoreChunk takes the chunks in the order of their keys. They stay in Store.Local, as the pages' segments.
func (s *Series) restoreChunk(key []byte, size int) error {
	var keys KeyRange
	switch len(key) {
	case shortChunkKeyLength:
	case longChunkKeyLength:
		keys = KeyRange{binary.BigEndian.Uint32(key[9:]), key[13]}
	default:
		return fmt.Errorf("the stored state has the unknown key %q", key)
	}
	index := int64(binary.BigEndian.Uint64(key[1:]) ^ signBit)
	t := s.Find(index)
	if t == nil {
		t = s.add(index)
	}
	var end uint64
	if len(t.pages) > 0 {
		end = t.pages[len(t.pages)-1].keys.End()
	}
	if end == uint64(keys.From) {
		t.pages = append(t.pages, t.newPage(keys))
		t.noteDepth(keys.Depth)
	}
	if len(t.pages) == 0 {
		return t.describeMissingChunk()
	}
	p := t.pages[len(t.pages)-1]
	if !slices.Equal(key, p.chunkKey(p.chunkCount)) {
		return t.describeMissingChunk()
	}
	p.chunkCount++
	p.segmentCount++
	p.journalBytes += size + entryCost
	p.snapshotBytes = p.journalBytes / maxJournalGrowth // unknown; the next change compacts it, so restarts cannot let it grow
	return nil
}

// CompareIndexes orders tables.
func CompareIndexes(a, b *Table) int { return cmp.Compare(a.Index, b.Index) }

// search returns the position in s.sorted of the first table with this index or a greater one.
func (s *Series) search(index int64) (int, bool) {
	if n := len(s.sorted); n > 0 { // most series have no holes
		if i := index - s.sorted[0].Index; i >= 0 && i < int64(n) && s.sorted[i].Index == index {
			return int(i), true
		}
	}
	return slices.BinarySearchFunc(s.sorted, index, func(t *Table, index int64) int { return cmp.Compare(t.Index, index) })
}

// Find returns the table with this index, or nil.
func (s *Series) Find(index int64) *Table {
	if i, found := s.search(index); found && !s.sorted[i].isDropped() {
		return s.sorted[i]
	}
	if t := s.unsorted[index]; t != nil && !t.isDropped() {
		return t
	}
	return nil
}

// Open is Find, and adds an empty table if there is none.
func (s *Series) Open(index int64) *Table {
	t := s.Find(index)
	if t == nil {
		t = s.add(index)
		t.pages = append(t.pages, t.newPage(KeyRange{}))
		t.pages[0].hold(accumulator.NewTable(s.layout))
	}
	return t
}

func (s *Series) add(index int64) *Table {
	t := &Table{series: s, Index: index, pages: make([]*page, 0, 1)}
	if len(s.sorted) == 0 || index > s.sorted[len(s.sorted)-1].Index {
		s.sorted = append(s.sorted, t)
		return t
	}
	if s.unsorted == nil {
		s.unsorted = map[int64]*Table{}
	}
	s.unsorted[index] = t
	return t
}

// All returns the tables in order. The slice is valid until the next call of All, Between or DropBelow.
func (s *Series) All() []*Table {
	if s.unsorted != nil {
		added := slices.SortedFunc(maps.Values(s.unsorted), CompareIndexes)
		old := len(s.sorted)
		s.sorted, s.unsorted = append(s.sorted, added...), nil
		for i := len(s.sorted) - 1; len(added) > 0; i-- { // a merge, from the end
			if last := added[len(added)-1]; old == 0 || last.Index > s.sorted[old-1].Index {
				s.sorted[i], added = last, added[:len(added)-1]
			} else {
				old--
				s.sorted[i] = s.sorted[old]
			}
		}
	}
	if s.hasDropped {
		s.sorted = slices.DeleteFunc(s.sorted, (*Table).isDropped)
		s.hasDropped = false
	}
	return s.sorted
}

// Between is All for the indexes [from, to).
func (s *Series) Between(from, to int64) []*Table {
	tables := s.All()
	i, _ := s.search(from)
	j, _ := s.search(to)
	return tables[i:max(i, j)]
}

// FindMaxDepth returns the depth of the smallest page in the tables [from, to).
func (s *Series) FindMaxDepth(from, to int64) (depth uint8) {
	if s.hasSplit {
		for _, t := range s.Between(from, to) {
			depth = max(depth, t.maxDepth)
		}
	}
	return depth
}

// DropBelow deletes the tables whose index is less than this one. They must have no delta.
func (s *Series) DropBelow(index int64) {
	tables := s.All()
	count, _ := s.search(index)
	for _, t := range tables[:count] {
		t.Drop()
	}
	clear(tables[:count])
	s.sorted, s.hasDropped = tables[count:], false
}

// HasDeltas reports whether MergeDeltas has anything to do.
func (s *Series) HasDeltas() bool { return len(s.changed) > 0 }

// MergeDeltas applies each delta to its table, in order of index, after showing it to seen, which may be nil.
func (s *Series) MergeDeltas(seen func(t *Table, delta *accumulator.Table)) {
	slices.SortFunc(s.changed, CompareIndexes)
	for _, t := range s.changed {
		if seen != nil {
			seen(t, t.delta)
		}
		t.mergeDelta()
	}
	clear(s.changed)
	s.changed = s.changed[:0]
}

// Usage returns the number of tables, how many of them have no page in use, and the most rows in one that has.
func (s *Series) Usage() (tableCount, evictedCount, maxRowCount int) {
	counted := map[*Table]bool{}
	for _, p := range s.store.pages.resident {
		if t := p.table; t.series == s && p.rows != nil && (len(t.pages) == 1 || !counted[t]) {
			rowCount := 0
			for _, other := range t.pages {
				rowCount += int(other.rowCount)
			}
			maxRowCount = max(maxRowCount, rowCount)
			if len(t.pages) > 1 {
				counted[t] = true
			}
		}
	}
	tableCount = len(s.All())
	return tableCount, tableCount - s.residentCount, maxRowCount
}
