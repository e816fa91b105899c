package state

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"

	"troupe/engine/accumulator"
)

const (
	// chunkBytes is within a Kafka broker's default limit on a message.
	chunkBytes = 512 << 10
	// A chunk's key has the series' tag, the table's index, the page's range unless that has all keys, and a number.
	shortChunkKeyLength = 1 + 8 + 4
	longChunkKeyLength  = shortChunkKeyLength + 4 + 1
	signBit             = 1 << 63 // flipped, so that keys sort as their numbers do
)

// page is one KeyRange of a Table.
//
// The log has it as a journal: a snapshot, and then each commit's delta, cut into numbered chunks. When the journal
// has grown by maxJournalGrowth, a new snapshot replaces it. Store.Local has it in the same form, in segments,
// when it is not in memory.
type page struct {
	table *Table
	keys  KeyRange

	rows      *accumulator.Table // nil unless it is in memory
	size      int
	rowCount  int32 // when it was last in memory
	usedAt    int64 // pageCache.clock
	usedIn    int64 // the last commit that read it
	changedAt int64 // the last commit that may have changed it
	// segmentCount is zero if rows has changed since it was loaded.
	segmentCount int32

	unsaved                     []byte // the deltas since the last commit
	chunkCount                  int32
	journalBytes, snapshotBytes int

	isListed, isTouched bool // it is in pageCache.resident, and in pageCache.touched
	wasLoaded           bool
	isDropped           bool
}

func (t *Table) newPage(keys KeyRange) *page {
	store := t.series.store
	store.pages.count++
	return &page{table: t, keys: keys, changedAt: store.CheckpointID}
}

func (p *page) getStore() *Store { return p.table.series.store }

func (p *page) chunkKey(number int32) []byte {
	key := append(make([]byte, 0, longChunkKeyLength), p.table.series.tag)
	key = binary.BigEndian.AppendUint64(key, uint64(p.table.Index)^signBit)
	if p.keys.Depth > 0 {
		key = append(binary.BigEndian.AppendUint32(key, p.keys.From), p.keys.Depth)
	}
	return binary.BigEndian.AppendUint32(key, uint32(number))
}

// hold sets the page's rows in memory, and accounts for them.
func (p *page) hold(rows *accumulator.Table) {
	cache, t := &p.getStore().pages, p.table
	t.series.residentCount -= min(int(t.residentCount), 1)
	if p.rows != nil {
		t.residentCount--
	}
	cache.rowBytes -= p.size
	p.rows, p.size = rows, 0
	if rows != nil {
		p.size, p.rowCount = rows.Size(), int32(rows.Len())
		t.residentCount++
		cache.use(p)
	}
	cache.rowBytes += p.size
	t.series.residentCount += min(int(t.residentCount), 1)
}

// load returns the page's rows. After a failure they are empty, and the store has the error.
func (p *page) load() *accumulator.Table {
	store := p.getStore()
	if p.rows != nil {
		store.pages.use(p)
		return p.rows
	}
	store.Evict()
	var encoded []byte
	for number := range p.segmentCount {
		encoded = append(encoded, store.Local.Get(p.chunkKey(number))...)
	}
	rows, err := accumulator.Decode(p.table.series.layout, encoded)
	if err != nil {
		store.Fail(fmt.Errorf("reading table %d of the series %q: %w", p.table.Index, p.table.series.tag, err))
		rows = accumulator.NewTable(p.table.series.layout)
	}
	p.hold(rows)
	p.wasLoaded = true
	store.pages.loadedBytes += p.size
	if p.isPinned() {
		store.pages.touch(p)
	}
	return rows
}

func (p *page) appendSegment(encoded []byte) {
	p.getStore().Local.Put(p.chunkKey(p.segmentCount), encoded)
	p.segmentCount++
}

func (p *page) deleteSegments() {
	for number := range p.segmentCount {
		p.getStore().Local.Put(p.chunkKey(number), nil)
	}
	p.segmentCount = 0
}

func (p *page) evict() {
	if p.segmentCount == 0 {
		p.appendSegment(p.rows.AppendTo(nil))
	}
	p.hold(nil)
}

// apply keeps delta.
func (p *page) apply(delta *accumulator.Table) {
	store := p.getStore()
	p.changedAt = store.CheckpointID
	store.pages.touch(p)
	start := len(p.unsaved)
	if p.rows == nil || !store.Ephemeral {
		p.unsaved = delta.AppendTo(p.unsaved)
	}
	store.pages.journalBytes += len(p.unsaved) - start
	store.pages.mergedBytes += delta.Size()
	if p.rows == nil {
		p.appendSegment(p.unsaved[start:])
		return
	}
	p.deleteSegments()
	if p.rows.Len() == 0 {
		p.hold(delta)
		return
	}
	p.rows.Apply(delta)
	p.hold(p.rows)
}

// saveChunks writes data as the chunks from the number `first` on, and deletes any further ones.
func (p *page) saveChunks(first int32, data []byte) {
	store, next := p.getStore(), first
	for chunk := range slices.Chunk(data, chunkBytes) {
		store.Save(p.chunkKey(next), chunk)
		next++
	}
	for number := next; number < p.chunkCount; number++ {
		store.Save(p.chunkKey(number), nil)
	}
	p.chunkCount, p.unsaved = next, nil
}

func (p *page) saveSnapshot() {
	var snapshot []byte
	if p.getStore().Ephemeral {
		p.snapshotBytes = p.size / encodingRatio
	} else {
		snapshot = p.rows.AppendTo(nil)
		p.snapshotBytes = len(snapshot)
	}
	p.saveChunks(0, snapshot)
	p.snapshotBytes += entryCost
	p.journalBytes = p.snapshotBytes
}

// countExcessLevels returns how often a page that is in memory must be halved to be within PageLimit.
func (p *page) countExcessLevels() uint8 {
	if p.rows == nil || p.rows.Len() < 2 {
		return 0
	}
	levels := min(bits.Len(uint(p.size/p.getStore().PageLimit())), bits.Len(uint(p.rows.Len())))
	return min(uint8(levels), MaxDepth-p.keys.Depth)
}

// isPinned reports whether a page is so far past the limit, as one stored under a higher limit is,
// that it stays in memory until the next Checkpoint has split it.
func (p *page) isPinned() bool { return p.countExcessLevels() > 3 }

// checkpoint saves the page's changes. If mayCompact is set, it may write a snapshot, and returns the size of that.
func (p *page) checkpoint(mayCompact bool) (compactedBytes int) {
	if len(p.unsaved) > 0 {
		p.journalBytes += len(p.unsaved) + entryCost
	}
	if p.snapshotBytes == 0 {
		p.snapshotBytes = p.journalBytes
	}
	needsCompaction := p.journalBytes > maxJournalGrowth*p.snapshotBytes || p.countExcessLevels() > 0
	if !p.isPinned() && (!needsCompaction || !mayCompact) {
		p.saveChunks(p.chunkCount, p.unsaved)
		return 0
	}
	rows := p.removeGarbage(p.load())
	p.deleteSegments()
	p.hold(rows)
	compactedBytes = p.size / encodingRatio
	if levels := p.countExcessLevels(); levels > 0 {
		p.table.split(p, levels)
	} else if rows.Len() == 0 && len(p.table.pages) == 1 {
		p.table.Drop()
	} else {
		p.saveSnapshot()
	}
	return compactedBytes
}

func (p *page) removeGarbage(rows *accumulator.Table) *accumulator.Table {
	series := p.table.series
	if series.IsGarbage == nil {
		return rows
	}
	kept := accumulator.NewTable(series.layout)
	for row := range rows.Len() {
		if !series.IsGarbage(p.table.Index, rows, row) {
			kept.MergeRow(rows, row)
		}
	}
	return kept
}

func (p *page) drop() {
	p.saveChunks(0, nil)
	p.deleteSegments()
	p.hold(nil)
	p.isDropped = true
	p.getStore().pages.count--
}
