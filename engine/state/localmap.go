package state

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"unsafe"

	"troupe/engine/accumulator"
)

const (
	minBlockBytes, maxBlockBytes = 1 << 10, 64 << 10
	// A value of this size has a block of its own, which is freed with it.
	largeValueBytes = 4 << 10
	// A Bloom filter takes the memory limit divided by this.
	filterShare = 16
)

// LocalMap is a map in memory that overflows to the Disk. A value is never empty.
//
// In memory it has few pointers, so that millions of entries cost the collector nothing. When it must shrink, all of it
// goes to disk in one sorted run.
type LocalMap struct {
	store  *Store
	prefix byte // of its keys on disk

	keys   accumulator.Keys
	spans  []span // by the key's number
	blocks [][]byte
	open   int // the block that takes small values, plus one
	// garbageBytes estimates what deleted and replaced entries take.
	blockBytes, garbageBytes int
	// flushCount is how often it has gone to disk.
	flushCount int
	diskKey    []byte
	// If usesFilter is set, onDisk has the keys there. A Map's compaction fills nextOnDisk, which drops the deleted ones.
	usesFilter         bool
	onDisk, nextOnDisk bloomFilter
}

// span locates a value in LocalMap.blocks. With no length, the key has none.
type span struct {
	block, length uint32
	offset        uint16
	isDirty       bool // it differs from the disk
}

const bytesPerKey = int(unsafe.Sizeof(span{})) + 16

// Size implements Cache.
func (m *LocalMap) Size() int {
	return m.keys.Size() + cap(m.spans)*int(unsafe.Sizeof(span{})) + m.blockBytes + 8*(len(m.onDisk)+len(m.nextOnDisk))
}

func (m *LocalMap) newFilter() bloomFilter {
	return make(bloomFilter, m.store.MemoryLimit()/filterShare/8+1)
}

func (m *LocalMap) getValue(index int) []byte {
	s := m.spans[index]
	if s.length == 0 {
		return nil
	}
	return m.blocks[s.block][s.offset:][:s.length:s.length]
}

func (m *LocalMap) toDiskKey(key []byte) []byte {
	m.diskKey = append(append(m.diskKey[:0], m.prefix), key...)
	return m.diskKey
}

func (m *LocalMap) readDisk(key []byte) []byte {
	if m.flushCount == 0 || !m.onDisk.mayContain(key) {
		return nil
	}
	value, err := m.store.Disk.Get(m.toDiskKey(key))
	if err != nil {
		m.store.Fail(fmt.Errorf("reading state from the local disk: %w", err))
	}
	return value
}

// Get returns a key's value, or nil. It is valid until the key's next Put.
func (m *LocalMap) Get(key []byte) []byte {
	if index := m.keys.Find(key); index >= 0 {
		return m.getValue(index)
	}
	return m.readDisk(key)
}

// load returns the number of a key, which it brings into memory.
func (m *LocalMap) load(key []byte) int {
	index, added := m.addKey(key)
	if added {
		m.setValue(index, m.readDisk(key))
	}
	return index
}

func (m *LocalMap) addKey(key []byte) (index int, added bool) {
	index, added = m.keys.Add(key)
	if added {
		m.spans = append(m.spans, span{})
		m.garbageBytes += len(key) + bytesPerKey
	}
	return index, added
}

// Put copies a value. A nil value deletes the key.
func (m *LocalMap) Put(key, value []byte) {
	index, _ := m.addKey(key)
	m.setValue(index, value)
	m.spans[index].isDirty = true
	m.compactIfSparse()
}

func (m *LocalMap) setValue(index int, value []byte) {
	s := &m.spans[index]
	oldLength := int(s.length)
	if keyBytes := len(m.keys.Key(index)) + bytesPerKey; oldLength == 0 && len(value) > 0 {
		m.garbageBytes -= keyBytes
	} else if oldLength > 0 && len(value) == 0 {
		m.garbageBytes += keyBytes
	}
	switch {
	case oldLength >= largeValueBytes:
		m.blockBytes -= oldLength
		m.blocks[s.block] = nil
	case len(value) <= oldLength:
		copy(m.getValue(index), value)
		m.garbageBytes += oldLength - len(value)
		s.length = uint32(len(value))
		return
	default:
		m.garbageBytes += oldLength
	}
	s.length = uint32(len(value))
	if len(value) > 0 {
		s.block, s.offset = m.allocate(value)
	}
}

func (m *LocalMap) allocate(value []byte) (block uint32, offset uint16) {
	if len(value) >= largeValueBytes {
		m.blocks = append(m.blocks, bytes.Clone(value))
		m.blockBytes += len(value)
		return uint32(len(m.blocks) - 1), 0
	}
	if m.open == 0 || len(m.blocks[m.open-1])+len(value) > cap(m.blocks[m.open-1]) {
		size := min(minBlockBytes+len(value)+m.blockBytes/4, maxBlockBytes)
		m.blocks = append(m.blocks, make([]byte, 0, size))
		m.blockBytes += size
		m.open = len(m.blocks)
	}
	open := &m.blocks[m.open-1]
	offset = uint16(len(*open))
	*open = append(*open, value...)
	return uint32(m.open - 1), offset
}

func (m *LocalMap) clear() {
	m.keys, m.spans, m.blocks = accumulator.Keys{}, nil, nil
	m.open, m.blockBytes, m.garbageBytes = 0, 0, 0
}

// compactIfSparse copies the entries once garbage is most of the memory. That renumbers the keys.
func (m *LocalMap) compactIfSparse() {
	if m.garbageBytes < minBlockBytes || 2*m.garbageBytes < m.blockBytes+m.keys.Len()*bytesPerKey {
		return
	}
	old := *m
	m.clear()
	for oldIndex, s := range old.spans {
		if s.length > 0 || (s.isDirty && m.flushCount > 0) {
			index, _ := m.addKey(old.keys.Key(oldIndex))
			m.setValue(index, old.getValue(oldIndex))
			m.spans[index].isDirty = s.isDirty
		}
	}
	m.garbageBytes = 0 // a deletion that the disk has not had must stay
}

// sortKeys returns the numbers of the keys that keep selects, in the order of the keys.
func (m *LocalMap) sortKeys(keep func(index int) bool) []sortedKey {
	sorted := make([]sortedKey, 0, len(m.spans))
	for index := range m.spans {
		if keep(index) {
			var prefix [4]byte
			copy(prefix[:], m.keys.Key(index))
			sorted = append(sorted, sortedKey{binary.BigEndian.Uint32(prefix[:]), int32(index)})
		}
	}
	slices.SortFunc(sorted, func(a, b sortedKey) int {
		if a.prefix != b.prefix {
			return cmp.Compare(a.prefix, b.prefix)
		}
		return bytes.Compare(m.keys.Key(int(a.index)), m.keys.Key(int(b.index)))
	})
	return sorted
}

// sortedKey has a key's first bytes beside its number, which saves most comparisons a cache miss.
type sortedKey struct {
	prefix uint32
	index  int32
}

// Evict implements Cache: it moves everything to disk. If that is full, it all stays in memory.
func (m *LocalMap) Evict(int) { _ = m.flush() }

func (m *LocalMap) flush() error {
	if m.store.Disk == nil {
		return nil
	}
	dirty := m.sortKeys(func(index int) bool {
		return m.spans[index].isDirty && (m.spans[index].length > 0 || m.flushCount > 0)
	})
	if len(dirty) > 0 {
		err := m.store.Disk.Write(func(yield func(key, value []byte) bool) {
			for _, key := range dirty {
				if !yield(m.toDiskKey(m.keys.Key(int(key.index))), m.getValue(int(key.index))) {
					return
				}
			}
		})
		if err != nil {
			return err
		}
		m.noteFlushed(dirty)
	}
	m.clear()
	return nil
}

func (m *LocalMap) noteFlushed(flushed []sortedKey) {
	if m.flushCount++; m.flushCount == 1 && m.usesFilter {
		m.onDisk = m.newFilter()
	}
	for _, key := range flushed {
		if m.spans[key.index].length > 0 {
			m.onDisk.add(m.keys.Key(int(key.index)))
			m.nextOnDisk.add(m.keys.Key(int(key.index)))
		}
	}
}

// Scan visits the keys from `from` on that start with prefix, in order, until visit returns false.
// visit may change any key but those still to come, and must not keep its arguments.
func (m *LocalMap) Scan(prefix byte, from []byte, visit func(key, value []byte) bool) {
	m.store.isUnclaimed[prefix] = false
	if from == nil {
		from = []byte{prefix}
	}
	if m.flushCount > 0 {
		m.scanDisk(from, []byte{m.prefix, prefix + 1}, visit)
		return
	}
	snapshot := *m
	snapshot.spans, snapshot.blocks = slices.Clone(m.spans), slices.Clone(m.blocks)
	for _, key := range m.sortKeys(func(index int) bool {
		key := m.keys.Key(index)
		return key[0] == prefix && m.spans[index].length > 0 && bytes.Compare(key, from) >= 0
	}) {
		if !visit(snapshot.keys.Key(int(key.index)), snapshot.getValue(int(key.index))) {
			return
		}
	}
}

func (m *LocalMap) scanDisk(from, diskEnd []byte, visit func(key, value []byte) bool) {
	err := m.flush()
	if err == nil {
		err = m.store.Disk.Scan(append([]byte{m.prefix}, from...), diskEnd, func(key, value []byte) bool { return visit(key[1:], value) })
	}
	if err != nil {
		m.store.Fail(fmt.Errorf("scanning state on the local disk: %w", err))
	}
}
