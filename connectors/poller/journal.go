package poller

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"sort"
	"sync"
	"time"

	"troupe/codecs/stored"
	"troupe/connectors/database"
)

// maxCarriedRows limits how many rows one seal moves from old pages to the open one.
const maxCarriedRows = 5000

// journal is the poller's state: a page for each commit, of which it keeps the last MaxWatched rows' worth.
type journal struct {
	open *stored.Polled // the page being filled; sweeps do not use it

	mu      sync.Mutex
	pages   []page
	rows    map[string]watched
	written int // ids in pages
	next    uint32
	floor   database.Position
	stale   []stored.Entry
	// dropped has the hashes of the rows that have ceased to be watched while sweeps, which may yet come to them, are under way.
	dropped  map[string]uint64
	sweeping int
}

type page struct {
	number uint32
	ids    []string
	head   database.Position
	at     time.Time // zero if it was restored
}

type watched struct {
	hash uint64
	page uint32
	seen uint32 // by which sweep of all rows
}

func pageKey(number uint32) []byte { return binary.BigEndian.AppendUint32([]byte{'p'}, number) }

// restore starts over if the state is another table's.
func restore(definition string, state []stored.Entry) (*journal, error) {
	j := &journal{open: &stored.Polled{Version: stored.Version, Definition: definition}, rows: map[string]watched{}}
	slices.SortFunc(state, func(a, b stored.Entry) int { return bytes.Compare(a.Key, b.Key) })
	for _, entry := range state {
		saved := &stored.Polled{}
		if err := stored.Decode(entry.Value, saved); err != nil {
			return nil, err
		}
		if j.next = binary.BigEndian.Uint32(entry.Key[1:]); saved.Definition != definition {
			j.stale = append(j.stale, stored.Entry{Key: entry.Key})
			j.next++
			continue
		}
		for i, id := range saved.Ids {
			j.set(id, saved.Hashes[i])
		}
		j.open = saved
		j.turn(time.Time{})
	}
	return j, nil
}

func (j *journal) set(id string, hash uint64) {
	if j.rows[id] = (watched{hash: hash, page: j.next}); hash == 0 {
		delete(j.rows, id)
	}
}

// note reports whether a row differs from what was last written. A hash of zero means that it is gone.
func (j *journal) note(id []byte, hash uint64) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if known := j.rows[string(id)].hash; known == hash || (known == 0 && j.dropped[string(id)] == hash) {
		return false
	}
	j.open.Ids, j.open.Hashes = append(j.open.Ids, string(id)), append(j.open.Hashes, hash)
	j.set(j.open.Ids[len(j.open.Ids)-1], hash)
	return true
}

// getHash returns the hash of what was last written for a row, or zero if it is not watched.
func (j *journal) getHash(id []byte) uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return cmp.Or(j.rows[string(id)].hash, j.dropped[string(id)])
}

// reset forgets every row and the cursor, and takes a definition. The next seal deletes the stored pages.
// No sweep may be running.
func (j *journal) reset(definition string) {
	for _, page := range j.pages {
		j.stale = append(j.stale, stored.Entry{Key: pageKey(page.number)})
	}
	j.open = &stored.Polled{Version: stored.Version, Definition: definition}
	j.pages, j.rows, j.written, j.floor = nil, map[string]watched{}, 0, nil
}

// seal returns the changes to the stored state.
func (j *journal) seal(now time.Time) (state []stored.Entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	// A small table that changes often stays watched whole.
	for carried := 0; carried < maxCarriedRows && len(j.pages) > 0 && j.written > min(MaxWatched, 10_000+4*len(j.rows)); j.pages = j.pages[1:] {
		oldest, keep := j.pages[0], len(j.rows) <= MaxWatched/2
		for _, id := range oldest.ids {
			if row, ok := j.rows[id]; ok && row.page == oldest.number && keep {
				j.open.Ids, j.open.Hashes, carried = append(j.open.Ids, id), append(j.open.Hashes, row.hash), carried+1
				j.set(id, row.hash)
			} else if ok && row.page == oldest.number {
				if delete(j.rows, id); j.sweeping > 0 {
					j.dropped[id] = row.hash
				}
				j.open.Floor = oldest.head
			}
		}
		j.written -= max(len(oldest.ids), 1)
		j.pages[0], state = page{}, append(state, stored.Entry{Key: pageKey(oldest.number)})
	}
	const pageBytes = 512 << 10 // within a broker's limit on a message
	ids, hashes := j.open.Ids, j.open.Hashes
	for first := true; first || len(ids) > 0; first = false {
		n := 0
		for size := 0; n < len(ids) && size < pageBytes; n++ {
			size += len(ids[n]) + 12
			if row, ok := j.rows[ids[n]]; ok && !first {
				row.page = j.next
				j.rows[ids[n]] = row
			}
		}
		j.open.Ids, j.open.Hashes, ids, hashes = ids[:n], hashes[:n], ids[n:], hashes[n:]
		state = append(state, stored.Entry{Key: pageKey(j.next), Value: stored.Append(nil, j.open)})
		j.turn(now)
	}
	state, j.stale = append(state, j.stale...), nil
	return state
}

func (j *journal) turn(now time.Time) {
	j.pages = append(j.pages, page{j.next, j.open.Ids, slices.Clone(j.open.Head), now})
	j.next, j.written, j.floor = j.next+1, j.written+max(len(j.open.Ids), 1), j.open.Floor
	j.open.Ids, j.open.Hashes = nil, nil
}

// headAt returns the cursor as it was at a time, or as near to that as is watched.
func (j *journal) headAt(t time.Time) database.Position {
	j.mu.Lock()
	defer j.mu.Unlock()
	i := sort.Search(len(j.pages), func(i int) bool { return j.pages[i].at.After(t) })
	if i == 0 || len(j.pages[i-1].head) == 0 || (j.floor != nil && j.pages[i-1].head[0] == j.floor[0]) {
		return j.floor
	}
	return j.pages[i-1].head[:1] // with every row of that cursor, whatever its key
}
