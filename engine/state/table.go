package state

import (
	"fmt"
	"iter"
	"slices"
	"sort"

	"troupe/engine/accumulator"
)

// Table is an accumulator.Table of any size. It is cut into pages by KeyRange, each of which fits in memory.
// A write reads nothing: it goes to a delta, which is appended to a page that is not in memory.
type Table struct {
	Index int64
	// ChangedAt is for the owner's use, and is not stored.
	ChangedAt int64

	series        *Series
	pages         []*page // in order, for all keys; nil once it is dropped
	delta         *accumulator.Table
	residentCount int32
	maxDepth      uint8
}

func (t *Table) isDropped() bool { return t.pages == nil }

func (t *Table) describeMissingChunk() error {
	return fmt.Errorf("the stored state lacks part of table %d of the series %q", t.Index, t.series.tag)
}

// Delta returns the table to which changes go. Readers see them after Series.MergeDeltas.
func (t *Table) Delta() *accumulator.Table {
	if t.delta == nil {
		t.delta = accumulator.NewTable(t.series.layout)
		t.series.changed = append(t.series.changed, t)
	}
	return t.delta
}

func (t *Table) findPage(hash uint32) int {
	return sort.Search(len(t.pages)-1, func(i int) bool { return uint64(hash) < t.pages[i].keys.End() })
}

// Find returns the page that has a key, and the key's row in it, or -1.
func (t *Table) Find(key []byte) (rows *accumulator.Table, row int) {
	p := t.pages[0]
	if len(t.pages) > 1 {
		p = t.pages[t.findPage(HashKey(key))]
	}
	rows = p.load()
	return rows, rows.Keys().Find(key)
}

// Page returns the page that has a hash, and its range. A page is valid until the next MergeDeltas or Checkpoint.
func (t *Table) Page(hash uint32) (*accumulator.Table, KeyRange) {
	p := t.pages[t.findPage(hash)]
	return p.load(), p.keys
}

// Pages yields each page in turn.
func (t *Table) Pages() iter.Seq[*accumulator.Table] {
	return func(yield func(*accumulator.Table) bool) {
		for _, p := range t.pages {
			if !yield(p.load()) {
				return
			}
		}
	}
}

// Read returns exactly the rows in a range, in a table that the caller must not change.
func (t *Table) Read(keys KeyRange) *accumulator.Table {
	rows, pageKeys := t.Page(keys.From)
	if pageKeys == keys {
		return rows
	}
	selected := accumulator.NewTable(t.series.layout)
	for {
		for row := range rows.Len() {
			if pageKeys.Depth > keys.Depth || keys.Contains(rows.Keys().Key(row)) {
				selected.MergeRow(rows, row)
			}
		}
		if pageKeys.End() >= keys.End() {
			return selected
		}
		rows, pageKeys = t.Page(uint32(pageKeys.End()))
	}
}

// MayHaveChanged reports whether a delta may have reached a range after the commit with this number.
func (t *Table) MayHaveChanged(keys KeyRange, commit int64) bool {
	pages := t.pages[t.findPage(keys.From) : t.findPage(uint32(keys.End()-1))+1]
	return slices.ContainsFunc(pages, func(p *page) bool { return p.changedAt > commit })
}

// Replace sets the rows of the page that has a hash. The table must have no delta.
func (t *Table) Replace(hash uint32, rows *accumulator.Table) {
	p := t.pages[t.findPage(hash)]
	p.deleteSegments()
	p.hold(rows)
	p.saveSnapshot()
}

// Drop deletes the table, which must have no delta.
func (t *Table) Drop() {
	for _, p := range t.pages {
		p.drop()
	}
	t.pages, t.series.hasDropped = nil, true
}

func (t *Table) mergeDelta() {
	delta := t.delta
	t.delta = nil
	if len(t.pages) == 1 {
		t.pages[0].apply(delta)
		return
	}
	for i, part := range t.partition(delta, len(t.pages), t.findPage) {
		if part != nil {
			t.pages[i].apply(part)
		}
	}
}

// partition copies each row to the part that selectPart returns for its hash. A part with no rows is nil.
func (t *Table) partition(rows *accumulator.Table, partCount int, selectPart func(hash uint32) int) []*accumulator.Table {
	parts := make([]*accumulator.Table, partCount)
	for row := range rows.Len() {
		part := &parts[selectPart(HashKey(rows.Keys().Key(row)))]
		if *part == nil {
			*part = accumulator.NewTable(t.series.layout)
		}
		(*part).MergeRow(rows, row)
	}
	return parts
}

// split replaces a page with 1<<levels pages.
func (t *Table) split(p *page, levels uint8) {
	depth := p.keys.Depth + levels
	parts := t.partition(p.load(), 1<<levels, func(hash uint32) int { return int((hash - p.keys.From) >> (32 - depth)) })
	p.drop()
	t.noteDepth(depth)
	pages := make([]*page, len(parts))
	for i, part := range parts {
		if part == nil {
			part = accumulator.NewTable(t.series.layout)
		}
		pages[i] = t.newPage(KeyRange{p.keys.From + uint32(i)<<(32-depth), depth})
		pages[i].changedAt = p.changedAt
		pages[i].hold(part)
		pages[i].saveSnapshot()
	}
	position := t.findPage(p.keys.From)
	t.pages = slices.Replace(t.pages, position, position+1, pages...)
}

func (t *Table) noteDepth(depth uint8) {
	t.maxDepth = max(t.maxDepth, depth)
	t.series.hasSplit = t.series.hasSplit || depth > 0
}
