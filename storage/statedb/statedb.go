// Package statedb is the local Pebble database that takes the state which does not fit in memory.
//
// Invariants:
//   - It has nothing that the log lacks, so it has no write-ahead log, never syncs, and starts empty.
//   - It is opened by the first write, so a node whose state fits in memory pays nothing for it.
//   - Each shard has a prefix of its own, which is never used again.
package statedb

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// The block cache is the limit on state divided by cacheShare.
	cacheShare, minCacheBytes = 8, 4 << 20
	memTableBytes             = 2 << 20
	batchBytes                = 256 << 10
	// Below minFreeBytes writes are refused, since Pebble cannot recover from a full disk.
	minFreeBytes = 256 << 20
	sizeInterval = 2 * time.Second
)

// DB is safe for concurrent use.
type DB struct {
	directory  string
	cacheBytes int64
	lastPrefix atomic.Uint32

	mu sync.Mutex
	db *pebble.DB // nil until the first write
}

// New returns a database that takes over directory, for a process whose state may take stateMemory bytes.
func New(directory string, stateMemory int) *DB {
	return &DB{directory: directory, cacheBytes: int64(max(stateMemory/cacheShare, minCacheBytes))}
}

// OperatorMemory returns the part of a limit on state that is left for operators, beside a DB's cache and memtables.
func OperatorMemory(stateMemory int) int { return stateMemory - stateMemory/4 }

func (d *DB) open() (*pebble.DB, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.db != nil {
		return d.db, nil
	}
	if err := os.RemoveAll(d.directory); err != nil {
		return nil, err
	}
	options := &pebble.Options{
		FS: unsyncedFS{vfs.Default}, Logger: quietLogger{}, FormatMajorVersion: pebble.FormatValueSeparation, DisableWAL: true,
		MemTableSize: memTableBytes, CacheSize: d.cacheBytes + 2*memTableBytes, // Pebble takes the memtables out of it
		L0CompactionThreshold: 6, L0StopWritesThreshold: 64,
		FlushDelayDeleteRange: 10 * time.Second,
	}
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	for level := range options.Levels {
		options.Levels[level].FilterPolicy = bloom.FilterPolicy(10)
		options.TargetFileSizes[level] = 4 << 20 // a file's filter is read as a whole
	}
	options.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
		return pebble.ValueSeparationPolicy{Enabled: true, MinimumSize: 1 << 10, MaxBlobReferenceDepth: 64, RewriteMinimumAge: time.Minute, TargetGarbageRatio: 0.3}
	}
	db, err := pebble.Open(d.directory, options)
	if err != nil {
		return nil, fmt.Errorf("opening the local state in %s: %w", d.directory, err)
	}
	d.db = db
	return db, nil
}

// Close deletes the database. Every Disk must be closed first.
func (d *DB) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.db == nil {
		return nil
	}
	err := d.db.Close()
	d.db = nil
	return errors.Join(err, os.RemoveAll(d.directory))
}

// Disk implements state.Disk for one shard. It is not safe for concurrent use.
type Disk struct {
	owner      *DB
	db         *pebble.DB // nil until its first write
	start, end []byte     // of its keys
	key        []byte
	size       int
	measuredAt time.Time
}

// NewDisk returns an empty part of the database.
func (d *DB) NewDisk() *Disk {
	prefix := d.lastPrefix.Add(1)
	return &Disk{owner: d, start: binary.BigEndian.AppendUint32(nil, prefix), end: binary.BigEndian.AppendUint32(nil, prefix+1)}
}

func (d *Disk) addPrefix(key []byte) []byte {
	d.key = append(append(d.key[:0], d.start...), key...)
	return d.key
}

// Get implements state.Disk. It must follow a Write.
func (d *Disk) Get(key []byte) ([]byte, error) {
	value, closer, err := d.db.Get(d.addPrefix(key))
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	value = bytes.Clone(value)
	return value, closer.Close()
}

// Write implements state.Disk.
func (d *Disk) Write(entries iter.Seq2[[]byte, []byte]) error {
	db, err := d.owner.open()
	if err != nil {
		return err
	}
	d.db = db
	usage, err := vfs.Default.GetDiskUsage(d.owner.directory)
	if err != nil {
		return err
	} else if usage.AvailBytes < minFreeBytes {
		return fmt.Errorf("the disk of %s has less than %d MiB free", d.owner.directory, minFreeBytes>>20)
	}
	batch := db.NewBatch()
	defer batch.Close()
	for key, value := range entries {
		if value == nil { // neither call can fail in a batch with no index
			_ = batch.Delete(d.addPrefix(key), nil)
		} else {
			_ = batch.Set(d.addPrefix(key), value, nil)
		}
		if batch.Len() < batchBytes {
			continue
		}
		if err := batch.Commit(pebble.NoSync); err != nil {
			return err
		}
		batch.Reset()
	}
	return batch.Commit(pebble.NoSync)
}

// Scan implements state.Disk. It must follow a Write.
func (d *Disk) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	bounds := &pebble.IterOptions{LowerBound: bytes.Clone(d.addPrefix(from)), UpperBound: bytes.Clone(d.addPrefix(to))}
	iterator, err := d.db.NewIter(bounds)
	if err != nil {
		return err
	}
	defer iterator.Close()
	for iterator.First(); iterator.Valid(); iterator.Next() {
		value, err := iterator.ValueAndErr()
		if err != nil || !visit(iterator.Key()[len(d.start):], value) {
			return err
		}
	}
	return iterator.Error()
}

// Size implements state.Disk.
func (d *Disk) Size() int {
	if d.db != nil && time.Since(d.measuredAt) > sizeInterval {
		size, _ := d.db.EstimateDiskUsage(d.start, d.end) // it fails only if the bounds are out of order
		d.size, d.measuredAt = int(size), time.Now()
	}
	return d.size
}

// Close deletes the shard's entries.
func (d *Disk) Close() {
	if d.db != nil {
		_ = d.db.DeleteRange(d.start, d.end, pebble.NoSync) // what is left is never read
		d.db = nil
	}
}

// quietLogger drops Pebble's notes on its own progress.
type quietLogger struct{}

func (quietLogger) Infof(string, ...any)              {}
func (quietLogger) Errorf(format string, args ...any) { pebble.DefaultLogger.Errorf(format, args...) }
func (quietLogger) Fatalf(format string, args ...any) { pebble.DefaultLogger.Fatalf(format, args...) }
