// Package embedded is the log of a single node, in a Pebble database.
package embedded

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/protobuf/proto"

	"troupe/codecs/stored"
	"troupe/storage/log"
)

// The first byte of a key says what it holds. A name ends with a zero byte, and numbers are big-endian.
const (
	versionKey  = 'v' // → stored.Version
	topicKey    = 't' // topic → stored.Topic
	extentKey   = 'e' // topic, partition → stored.Partition
	chunkKey    = 'r' // topic, partition, the offset after the chunk → stored.Chunk
	positionKey = 'p' // group, topic, partition → offset
	openedKey   = 'o' // group, topic, partition → how often it was opened
	stateKey    = 's' // group, topic, partition, the owner's key → the owner's value
)

func nameKey(kind byte, names ...string) []byte {
	key := []byte{kind}
	for _, name := range names {
		key = append(append(key, name...), 0)
	}
	return key
}

func partitionKey(kind byte, partition int32, names ...string) []byte {
	return binary.BigEndian.AppendUint32(nameKey(kind, names...), uint32(partition))
}

// after returns the least key above all that start with prefix.
func after(prefix []byte) []byte {
	end := append([]byte(nil), prefix...)
	for end[len(end)-1]++; end[len(end)-1] == 0; end[len(end)-1]++ {
		end = end[:len(end)-1]
	}
	return end
}

// Log implements log.Log. One goroutine makes all changes, so concurrent callers share a sync.
type Log struct {
	db             *pebble.DB
	dir            string
	backingUp      sync.Mutex
	disk           *disk
	requests       chan *request
	closing        chan struct{}
	closed         chan struct{}
	ephemeralTopic sync.Map // by name

	mu      sync.RWMutex
	topics  map[string]*topic
	members map[string]*membership // by group
}

type topic struct {
	settings   *stored.Topic
	partitions []*partition
}

type partition struct {
	topic  string
	number int32
	prefix []byte // of its chunks

	// Guarded by Log.mu. The extent is replaced, never changed, and only once it is synced.
	extent *stored.Partition
	newest []byte        // the last chunk as stored, if it is small: readers that keep up need no iterator
	grown  chan struct{} // closed when it is replaced

	compacted atomic.Int64 // the records that compaction last left
}

// Open opens or creates the log in dir.
func Open(dir string, logger *slog.Logger) (*Log, error) { return open(dir, vfs.Default, logger) }

func open(dir string, fs vfs.FS, logger *slog.Logger) (*Log, error) {
	l := &Log{
		dir: dir, disk: newDisk(fs, dir, logger), requests: make(chan *request, maxWaitingRequests),
		closing: make(chan struct{}), closed: make(chan struct{}),
		topics: map[string]*topic{}, members: map[string]*membership{},
	}
	options := &pebble.Options{
		FS: l.disk, Logger: pebbleLogger{logger}, FormatMajorVersion: pebble.FormatValueSeparation,
		MemTableSize: 8 << 20, MemTableStopWritesThreshold: 3, CacheSize: 4 << 20, L0StopWritesThreshold: 1000,
		FlushDelayDeleteRange: 10 * time.Second, // so that retention frees the disk on a quiet node too
	}
	// Chunks are compressed once, before they are stored, and kept out of the tables that compaction rewrites.
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	options.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
		return pebble.ValueSeparationPolicy{Enabled: true, MinimumSize: 1 << 10, MaxBlobReferenceDepth: 64, RewriteMinimumAge: time.Minute, TargetGarbageRatio: 0.3}
	}
	var err error
	if l.db, err = pebble.Open(dir, options); errors.Is(err, syscall.EAGAIN) {
		return nil, fmt.Errorf("another node is using %s: stop it, or choose another directory with --data", dir)
	} else if err != nil {
		return nil, fmt.Errorf("opening the log in %s: %w", dir, err)
	}
	if err := l.load(); err != nil {
		return nil, errors.Join(fmt.Errorf("opening the log in %s: %w", dir, err), l.db.Close())
	}
	go l.write()
	return l, nil
}

func (l *Log) load() error {
	version, found, err := l.getNumber([]byte{versionKey})
	if err == nil && !found {
		err = l.db.Set([]byte{versionKey}, number(stored.Version), pebble.Sync)
	} else if err == nil {
		err = stored.CheckVersion(uint32(version))
	}
	if err != nil {
		return err
	}
	return l.each([]byte{topicKey}, func(key, value []byte) error {
		name, settings := string(key[:len(key)-1]), &stored.Topic{}
		if err := proto.Unmarshal(value, settings); err != nil {
			return err
		}
		t := l.setTopic(name, settings)
		return l.each(nameKey(extentKey, name), func(key, value []byte) error {
			return proto.Unmarshal(value, t.partitions[binary.BigEndian.Uint32(key)].extent)
		})
	})
}

func (l *Log) setTopic(name string, settings *stored.Topic) *topic {
	t := l.topics[name]
	if t == nil {
		t = &topic{}
		l.topics[name] = t
	}
	t.settings = settings
	for n := int32(len(t.partitions)); n < settings.Partitions; n++ {
		t.partitions = append(t.partitions, &partition{
			topic: name, number: n, prefix: partitionKey(chunkKey, n, name), extent: &stored.Partition{}, grown: make(chan struct{}),
		})
	}
	return t
}

// each visits the entries under a prefix, with the prefix taken off.
func (l *Log) each(prefix []byte, visit func(key, value []byte) error) error {
	return l.eachFrom(prefix, prefix, visit)
}

func (l *Log) eachFrom(prefix, first []byte, visit func(key, value []byte) error) error {
	iter, err := l.db.NewIter(&pebble.IterOptions{LowerBound: first, UpperBound: after(prefix)})
	if err != nil {
		return err
	}
	for ok := iter.First(); ok; ok = err == nil && iter.Next() {
		var value []byte
		if value, err = iter.ValueAndErr(); err == nil {
			err = visit(iter.Key()[len(prefix):], value)
		}
	}
	if errors.Is(err, log.ErrStop) {
		err = nil
	}
	return errors.Join(err, iter.Close())
}

func number(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

func (l *Log) getNumber(key []byte) (n int64, found bool, err error) {
	value, closer, err := l.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, err
	}
	return int64(binary.BigEndian.Uint64(value)), true, closer.Close()
}

// Ensure implements log.Log.
func (l *Log) Ensure(ctx context.Context, requested log.Topic) (log.Topic, error) {
	var actual log.Topic // not a named result, since the writer may still be setting it when ctx ends
	resolve := func() (settings *stored.Topic, same bool) {
		l.mu.RLock()
		defer l.mu.RUnlock()
		existing, base := l.topics[requested.Name], log.Defaults
		if actual = requested; existing != nil {
			base = existing.described()
			actual.Partitions = max(actual.Partitions, base.Partitions)
		}
		actual = actual.Or(base)
		settings = &stored.Topic{Partitions: int32(actual.Partitions), RetentionMs: log.Unlimited, RetentionBytes: actual.RetentionBytes, Compact: actual.Compact || base.Compact}
		if actual.Retention > 0 && !actual.Compact {
			settings.RetentionMs = actual.Retention.Milliseconds()
		}
		return settings, existing != nil && proto.Equal(settings, existing.settings)
	}
	if _, same := resolve(); same {
		return actual, nil
	}
	err := l.change(ctx, &request{alone: true, apply: func(b *batch) error {
		settings, _ := resolve()
		b.synced = func() { l.setTopic(requested.Name, settings) }
		return b.Set(nameKey(topicKey, requested.Name), stored.Append(nil, settings), nil)
	}})
	if err != nil {
		return log.Topic{}, err
	}
	return actual, nil
}

func (t *topic) described() log.Topic {
	described := log.Topic{Partitions: len(t.partitions), Retention: log.Unlimited, RetentionBytes: t.settings.RetentionBytes, Compact: t.settings.Compact}
	if t.settings.RetentionMs >= 0 {
		described.Retention = time.Duration(t.settings.RetentionMs) * time.Millisecond
	}
	return described
}

func (l *Log) partitions(name string) ([]*partition, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if t := l.topics[name]; t != nil {
		return t.partitions, nil
	}
	return nil, fmt.Errorf("%s: %w", name, log.ErrNoTopic)
}

func (l *Log) partition(name string, n int32) (*partition, error) {
	partitions, err := l.partitions(name)
	if err != nil {
		return nil, err
	}
	if int(n) >= len(partitions) {
		return nil, fmt.Errorf("%s has no partition %d", name, n)
	}
	return partitions[n], nil
}

func (l *Log) extent(p *partition) (*stored.Partition, <-chan struct{}) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return p.extent, p.grown
}

// Starts implements log.Log.
func (l *Log) Starts(_ context.Context, name string) ([]int64, error) {
	return l.offsets(name, (*stored.Partition).GetStart)
}

// Ends implements log.Log.
func (l *Log) Ends(_ context.Context, name string) ([]int64, error) {
	return l.offsets(name, (*stored.Partition).GetEnd)
}

func (l *Log) offsets(name string, of func(*stored.Partition) int64) ([]int64, error) {
	partitions, err := l.partitions(name)
	offsets := make([]int64, len(partitions))
	for i, p := range partitions {
		extent, _ := l.extent(p)
		offsets[i] = of(extent)
	}
	return offsets, err
}

// Ping implements log.Log.
func (l *Log) Ping(context.Context) error { return l.disk.admit(1) }

// Close implements log.Log. Readers and stores must be closed first.
func (l *Log) Close() error {
	close(l.closing)
	select {
	case <-l.closed:
	case <-l.disk.stuck():
	}
	select {
	case <-l.disk.stuck(): // Pebble would wait for space; what was acknowledged is synced already
		return log.ErrDiskFull
	default:
		return l.db.Close()
	}
}

type pebbleLogger struct{ *slog.Logger }

func (l pebbleLogger) Infof(format string, args ...any)  { l.Debug(fmt.Sprintf(format, args...)) }
func (l pebbleLogger) Errorf(format string, args ...any) { l.Error(fmt.Sprintf(format, args...)) }

// Fatalf must not return. It means a failed sync or damaged files, after which only a restart is safe.
func (l pebbleLogger) Fatalf(format string, args ...any) {
	l.Errorf(format, args...)
	os.Exit(1)
}
