// Package state is where operators keep what they remember, within a limit on memory.
//
// A shard has one Store. Operators use its collections: a Series of tables for what is merged and read by range,
// a Map for what is looked up by key, and Store.Local for the overflow of a cache of their own.
//
// Invariants:
//   - The log has the only durable copy. Checkpoint returns the entries that bring it up to date, for the shard's commit.
//   - The Disk is only an extension of memory. It is never synced, and starts empty.
//   - Restore takes the log's entries one at a time, so no step holds the whole state in memory.
//   - A commit is in proportion to what has changed: journals are compacted a part at a time.
//   - After Err returns an error, the contents are wrong, and nothing more may be committed.
package state

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"slices"

	"troupe/codecs/stored"
)

const (
	// entryCost is about what an entry takes in the log beyond its value.
	entryCost = 128
	// A journal is compacted once it is this many times the size of what it holds.
	maxJournalGrowth = 3
	// A commit compacts up to this many bytes of journal for each byte that it adds, so compaction always keeps up.
	compactionRate = 4
	// Store.Local goes to disk at the memory limit divided by this, since it has only what is not in use.
	localShare = 16
)

// Disk is a shard's part of a local ordered store.
type Disk interface {
	// Get returns a copy of the value, or nil.
	Get(key []byte) ([]byte, error)
	// Write takes entries in the order of their keys. A nil value deletes. After an error it may be repeated.
	Write(entries iter.Seq2[[]byte, []byte]) error
	// Scan visits a snapshot of the keys [from, to) in order, until visit returns false. It reuses visit's arguments.
	Scan(from, to []byte, visit func(key, value []byte) bool) error
	// Size estimates the bytes on disk.
	Size() int
}

// Cache is memory that a Store accounts for, and can reclaim.
type Cache interface {
	// Size returns the bytes in use. It is called often.
	Size() int
	// Evict frees about that many bytes, if it can.
	Evict(bytes int)
}

// Options are a Store's resources.
type Options struct {
	// Memory returns the limit in bytes. With no Memory or no Disk, there is none.
	Memory func() int
	Disk   Disk
	// Ephemeral means that nothing will be restored, so Checkpoint need return nothing.
	Ephemeral bool
}

// Store is the state of one shard. It is not safe for concurrent use.
type Store struct {
	Options
	// CheckpointID is the number of the commit to come.
	CheckpointID int64
	// Local is not in the log. After Restore it has the stored entries, which the collections then take over.
	Local *LocalMap

	// isUnclaimed is set for the first byte of a restored key until an operator scans the keys that start with it.
	isUnclaimed [256]bool
	caches      []Cache
	pages       pageCache
	maps        []*Map
	changelog   []stored.Entry
	isEvicting  bool
	err         error
}

// NewStore returns an empty store.
func NewStore(options Options) *Store {
	s := &Store{Options: options}
	s.Local, s.pages.store = &LocalMap{store: s}, s
	s.caches = []Cache{s.Local, &s.pages}
	return s
}

// Restore takes one entry from the log, in the order in which they were committed. It keeps no part of the entry.
func (s *Store) Restore(entry stored.Entry) {
	s.isUnclaimed[entry.Key[0]] = true
	s.Local.Put(entry.Key, entry.Value)
	if s.Local.Size() > s.MemoryLimit()/2 {
		s.Local.Evict(0)
	}
}

// FinishRestore fails if an entry is left that no operator has taken, as one of a later format would be.
func (s *Store) FinishRestore() error {
	for tag, isUnclaimed := range s.isUnclaimed {
		if isUnclaimed {
			s.Local.Scan(byte(tag), nil, func(key, _ []byte) bool {
				s.Fail(fmt.Errorf("the stored state has the unknown key %q: use the release that wrote it, or a newer one", key))
				return false
			})
		}
	}
	s.EvictIdle(false)
	return s.err
}

// MemoryLimit returns the limit on memory, in bytes.
func (s *Store) MemoryLimit() int {
	if s.Memory == nil || s.Disk == nil {
		return math.MaxInt32
	}
	return s.Memory()
}

// AddCache puts an operator's own cache under the limit.
func (s *Store) AddCache(cache Cache) { s.caches = append(s.caches, cache) }

// Size returns the bytes in memory.
func (s *Store) Size() (bytes int) {
	for _, cache := range s.caches {
		bytes += cache.Size()
	}
	return bytes
}

// DiskSize estimates the bytes on disk.
func (s *Store) DiskSize() int {
	if s.Disk == nil {
		return 0
	}
	return s.Disk.Size()
}

// Evict brings memory within the limit, from the largest cache on. What the collections have returned stays readable.
func (s *Store) Evict() {
	limit := max(s.MemoryLimit(), s.pages.count*pageOverhead+s.MemoryLimit()/2) // the index of the pages cannot be evicted
	if s.isEvicting || s.Size() <= limit {
		return
	}
	s.isEvicting = true
	defer func() { s.isEvicting = false }()
	bySize := slices.SortedFunc(slices.Values(s.caches), func(a, b Cache) int { return cmp.Compare(b.Size(), a.Size()) })
	for _, cache := range append(bySize, s.Local) { // the others evict into Local
		if excess := s.Size() - limit; excess > 0 {
			cache.Evict(excess + limit/8)
		}
	}
}

// EvictIdle moves what only waits for late events out of memory. Unless all is set, it spares what was recently used.
func (s *Store) EvictIdle(all bool) {
	s.pages.evictIdle(all)
	if s.Local.Size() > s.MemoryLimit()/localShare {
		s.Local.Evict(0)
	}
	s.Evict()
}

// Save adds an entry to the next commit, and keeps key and value. A nil value deletes.
func (s *Store) Save(key, value []byte) {
	if !s.Ephemeral {
		s.changelog = append(s.changelog, stored.Entry{Key: key, Value: value})
	}
}

// UnsavedBytes estimates how much the collections have changed since the last Checkpoint.
func (s *Store) UnsavedBytes() int {
	bytes := s.pages.unsavedBytes()
	for _, m := range s.maps {
		bytes += m.unsavedBytes
	}
	return bytes
}

// Checkpoint returns the state entries of a commit. No table may have a delta.
func (s *Store) Checkpoint() ([]stored.Entry, error) {
	s.pages.checkpoint()
	for _, m := range s.maps {
		m.checkpoint()
	}
	changelog := s.changelog
	s.changelog = nil
	s.CheckpointID++
	s.EvictIdle(false)
	return changelog, s.err
}

// Fail records the first error with the state. It ignores nil.
func (s *Store) Fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

// Err returns the first error with the state, such as a failure to read the disk.
func (s *Store) Err() error { return s.err }
