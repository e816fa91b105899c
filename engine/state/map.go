package state

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"troupe/codecs/stored"
)

const (
	// A chunk ends past this size, which leaves room for one more value within a broker's limit on a message.
	mapChunkBytes = 256 << 10
	// A journal of less than this is not compacted, and a commit compacts at least this much.
	minCompactionBytes = 16 << 10
	// maxDeletionsPerCommit bounds the chunks that one commit deletes.
	maxDeletionsPerCommit = 10_000
)

// Map is a durable map from keys to values that are not empty.
//
// The log has it as a journal of changes, in numbered chunks, since an entry for each key would cost as much as the
// rest of an event's path. A compaction writes every entry to the journal again, a few with each commit, and then
// deletes the chunks from before it began.
type Map struct {
	// CompactionFilter, if set, sees each entry during a compaction, and returns its value, a new one, or nil to delete it.
	// It may call Get.
	CompactionFilter func(key, value []byte) []byte

	store   *Store
	tag     byte
	entries LocalMap
	// liveBytes is the size of the keys and values, of which expiringBytes may be what CompactionFilter would remove.
	liveBytes, expiringBytes int

	changes      []byte // not yet in a chunk
	unsavedBytes int
	firstChunk   int64
	chunkCosts   []int32 // from firstChunk on
	// The chunks below obsoleteBelow are to be deleted, and journalBytes is the cost of the others.
	obsoleteBelow int64
	journalBytes  int
	compaction    *compaction
}

// compaction is a pass over a Map: by the keys' numbers while it is all in memory, and otherwise in their order on disk.
type compaction struct {
	firstChunk      int64
	index, keyCount int
	nextKey         []byte // nil while it goes by number
}

// OpenMap returns the map whose entries in the log start with tag.
func (s *Store) OpenMap(tag byte) *Map {
	m := &Map{store: s, tag: tag, entries: LocalMap{store: s, prefix: tag, usesFilter: true}}
	s.maps = append(s.maps, m)
	s.AddCache(&m.entries)
	s.Local.Scan(tag, nil, func(key, value []byte) bool {
		s.Fail(m.restoreChunk(int64(binary.BigEndian.Uint64(key[1:])), value))
		s.Local.Put(key, nil)
		s.Evict()
		return s.err == nil
	})
	return m
}

func (m *Map) restoreChunk(number int64, data []byte) error {
	if len(m.chunkCosts) == 0 {
		m.firstChunk = number
	} else if number != m.nextChunk() {
		return fmt.Errorf("the stored state lacks chunk %d of the map %q", m.nextChunk(), m.tag)
	}
	var chunk stored.MapChunk
	if err := stored.Decode(data, &chunk); err != nil {
		return err
	}
	for changes := chunk.Changes; len(changes) > 0; {
		var parts [2][]byte
		for i := range parts {
			var length int
			if parts[i], length = protowire.ConsumeBytes(changes); length < 0 {
				return errors.New("a stored map is damaged")
			}
			changes = changes[length:]
		}
		m.entries.Put(parts[0], parts[1])
	}
	m.liveBytes = int(chunk.LiveBytes)
	m.addChunkCost(len(data))
	return nil
}

// Get returns a key's value, or nil. It is valid until the key's next Put.
func (m *Map) Get(key []byte) []byte {
	if m.entries.flushCount == 0 {
		return m.entries.Get(key)
	}
	return m.entries.getValue(m.entries.load(key))
}

// GetUncached is Get for a key that is unlikely to be used again, and so is not brought into memory.
func (m *Map) GetUncached(key []byte) []byte { return m.entries.Get(key) }

// Put copies a value. A nil value deletes the key.
func (m *Map) Put(key, value []byte) {
	index := m.entries.load(key)
	old := m.entries.getValue(index)
	if bytes.Equal(old, value) {
		return
	}
	m.liveBytes += getEntrySize(key, value) - getEntrySize(key, old)
	m.entries.setValue(index, value)
	m.entries.spans[index].isDirty = true
	m.appendChange(key, value)
}

func getEntrySize(key, value []byte) int {
	if len(value) == 0 {
		return 0
	}
	return len(key) + len(value) + 2
}

// NoteExpiring tells that CompactionFilter will in time remove that many bytes of what was put, which brings a compaction nearer.
func (m *Map) NoteExpiring(bytes int) { m.expiringBytes += bytes }

// Each visits every entry once, in no order. visit must not change the map.
func (m *Map) Each(visit func(key, value []byte)) {
	if m.entries.flushCount > 0 {
		m.entries.scanDisk(nil, []byte{m.tag + 1}, func(key, value []byte) bool {
			visit(key, value)
			return true
		})
		return
	}
	for index := range m.entries.spans {
		if value := m.entries.getValue(index); value != nil {
			visit(m.entries.keys.Key(index), value)
		}
	}
}

func (m *Map) appendChange(key, value []byte) {
	m.unsavedBytes += len(key) + len(value) + 2
	if m.store.Ephemeral {
		return
	}
	m.changes = protowire.AppendBytes(protowire.AppendBytes(m.changes, key), value)
	if len(m.changes) >= mapChunkBytes {
		m.closeChunk()
	}
}

func (m *Map) nextChunk() int64 { return m.firstChunk + int64(len(m.chunkCosts)) }

func (m *Map) chunkKey(number int64) []byte {
	return binary.BigEndian.AppendUint64([]byte{m.tag}, uint64(number))
}

func (m *Map) addChunkCost(size int) {
	m.chunkCosts = append(m.chunkCosts, int32(size+entryCost))
	m.journalBytes += size + entryCost
}

func (m *Map) closeChunk() {
	if len(m.changes) == 0 {
		return
	}
	chunk := stored.Append(nil, &stored.MapChunk{Version: stored.Version, Changes: m.changes, LiveBytes: int64(m.liveBytes)})
	m.store.Save(m.chunkKey(m.nextChunk()), chunk)
	m.addChunkCost(len(chunk))
	m.changes = m.changes[:0]
}

func (m *Map) checkpoint() {
	budget := compactionRate*m.unsavedBytes + minCompactionBytes
	m.closeChunk()
	if m.compaction == nil && m.journalBytes > maxJournalGrowth*max(m.liveBytes-m.expiringBytes, 0)+minCompactionBytes {
		m.compaction, m.expiringBytes = &compaction{firstChunk: m.nextChunk(), keyCount: len(m.entries.spans)}, 0
	}
	if m.compaction != nil && m.compact(budget) {
		m.finishCompaction()
	}
	m.closeChunk()
	// The oldest go first, so that what is left is always the end of the history.
	for count := 0; m.firstChunk < m.obsoleteBelow && count < maxDeletionsPerCommit; count++ {
		m.store.Save(m.chunkKey(m.firstChunk), nil)
		m.firstChunk, m.chunkCosts = m.firstChunk+1, m.chunkCosts[1:]
	}
	if m.compaction == nil || m.compaction.nextKey != nil {
		m.entries.compactIfSparse()
	}
	m.unsavedBytes = 0
}

func (m *Map) finishCompaction() {
	if m.entries.nextOnDisk != nil {
		m.entries.onDisk, m.entries.nextOnDisk = m.entries.nextOnDisk, nil
	}
	m.obsoleteBelow, m.compaction, m.journalBytes = m.compaction.firstChunk, nil, 0
	for _, cost := range m.chunkCosts[m.obsoleteBelow-m.firstChunk:] {
		m.journalBytes += int(cost)
	}
}

// compact goes on with the compaction for about budget bytes, and reports whether it is done.
func (m *Map) compact(budget int) (isDone bool) {
	c := m.compaction
	if m.entries.flushCount == 0 {
		if c.keyCount > len(m.entries.spans) { // an eviction has found only deleted entries, and cleared them
			return true
		}
		for ; c.index < c.keyCount && budget > 0; c.index++ {
			budget -= m.rewrite(m.entries.keys.Key(c.index), m.entries.getValue(c.index))
		}
		return c.index == c.keyCount
	}
	if c.nextKey == nil { // the disk must have every entry from before the compaction began
		if m.entries.flush() != nil {
			return false
		}
		c.nextKey, m.entries.nextOnDisk = []byte{m.tag}, m.entries.newFilter()
	}
	isDone = true
	m.store.Fail(m.store.Disk.Scan(c.nextKey, []byte{m.tag + 1}, func(diskKey, value []byte) bool {
		if budget <= 0 {
			c.nextKey, isDone = bytes.Clone(diskKey), false
			return false
		}
		m.entries.nextOnDisk.add(diskKey[1:])
		if index := m.entries.keys.Find(diskKey[1:]); index >= 0 {
			value = m.entries.getValue(index)
		}
		budget -= m.rewrite(diskKey[1:], value)
		return true
	}))
	return isDone
}

// rewrite adds an entry to the journal again, and returns its size.
func (m *Map) rewrite(key, value []byte) int {
	size := getEntrySize(key, value)
	if size == 0 {
		return 0
	}
	kept := value
	if m.CompactionFilter != nil {
		kept = m.CompactionFilter(key, value)
	}
	if bytes.Equal(kept, value) {
		m.appendChange(key, value)
	} else {
		m.Put(key, kept)
	}
	return size
}
