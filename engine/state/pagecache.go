package state

import (
	"cmp"
	"slices"
	"unsafe"
)

const (
	minPageBytes, maxPageBytes = 1 << 10, 16 << 20
	// encodingRatio is about how many times larger a table is in memory than encoded.
	encodingRatio = 4
	// pageOverhead is what a page takes even when it is on disk.
	pageOverhead = int(unsafe.Sizeof(page{})+unsafe.Sizeof(Table{})) + 16

	// A page that only waits for late events leaves memory after this many commits without use.
	// One that was loaded again is likely to get another late event, as from history in no order, and stays longer.
	idleCommits, reloadedIdleCommits = 2, 50
)

// pageCache has the pages that are in memory, of all of a store's series.
type pageCache struct {
	store  *Store
	series []*Series
	// resident may still have a page that has since left memory.
	resident []*page
	clock    int64
	count    int // of all pages
	rowBytes int
	// loadedBytes counts all that has been read back into memory.
	loadedBytes int

	// Since the last commit: the pages that have changed, and the size of their deltas, encoded and in memory.
	touched                   []*page
	journalBytes, mergedBytes int
}

// PageLimit returns the size in memory past which a page is split.
// A window's merge needs room for several pages. Under a large limit they are larger, so that few tables are ever split.
func (s *Store) PageLimit() int {
	return min(max(s.MemoryLimit()/16, s.MemoryLimit()/6-1<<20, minPageBytes), maxPageBytes)
}

// LoadedBytes returns the size of all the pages that have been read back into memory so far.
func (s *Store) LoadedBytes() int { return s.pages.loadedBytes }

func (c *pageCache) use(p *page) {
	c.clock++
	p.usedAt, p.usedIn = c.clock, c.store.CheckpointID
	if !p.isListed {
		p.isListed, c.resident = true, append(c.resident, p)
	}
}

func (c *pageCache) touch(p *page) {
	if !p.isTouched {
		p.isTouched, c.touched = true, append(c.touched, p)
	}
}

func (c *pageCache) deltaBytes() (bytes int) {
	for _, series := range c.series {
		for _, t := range series.changed {
			if t.delta != nil {
				bytes += t.delta.Size()
			}
		}
	}
	return bytes
}

func (c *pageCache) unsavedBytes() int { return c.mergedBytes + c.deltaBytes() }

// Size implements Cache.
func (c *pageCache) Size() int { return c.rowBytes + c.journalBytes + c.count*pageOverhead }

// Evict implements Cache. The longest unused go first.
func (c *pageCache) Evict(bytes int) {
	slices.SortFunc(c.resident, func(a, b *page) int { return cmp.Compare(a.usedAt, b.usedAt) })
	c.evictIf(func(p *page) bool {
		needsMore := bytes > 0
		bytes -= p.size
		return needsMore
	})
}

func (c *pageCache) evictIdle(all bool) {
	c.evictIf(func(p *page) bool {
		idle := c.store.CheckpointID - p.usedIn
		isIdle := all || idle >= reloadedIdleCommits || (idle >= idleCommits && !p.wasLoaded)
		return isIdle && p.table.Index < p.table.series.IdleBelow
	})
}

func (c *pageCache) evictIf(shouldEvict func(*page) bool) {
	c.resident = slices.DeleteFunc(c.resident, func(p *page) bool {
		if p.rows != nil && shouldEvict(p) && !p.isPinned() {
			p.evict()
		}
		p.isListed = p.rows != nil
		return !p.isListed
	})
}

func (c *pageCache) checkpoint() {
	budget := compactionRate * (c.journalBytes + entryCost*len(c.touched))
	if c.store.Ephemeral { // the deltas of pages in memory were not encoded
		budget += compactionRate * c.mergedBytes / encodingRatio
	}
	// Those that have grown most go first, so that none waits for ever.
	getGrowth := func(p *page) float64 { return float64(p.journalBytes) / float64(p.snapshotBytes+1) }
	slices.SortStableFunc(c.touched, func(a, b *page) int { return cmp.Compare(getGrowth(b), getGrowth(a)) })
	for _, p := range c.touched {
		if !p.isDropped {
			budget -= p.checkpoint(budget > 0)
		}
		p.isTouched = false
	}
	clear(c.touched)
	c.touched, c.journalBytes, c.mergedBytes = c.touched[:0], 0, 0
}
