package embedded

import (
	"context"
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"troupe/storage/log"
)

// Trim implements log.Log.
func (l *Log) Trim(ctx context.Context, topic string, n int32, below int64) error {
	p, err := l.partition(topic, n)
	if err != nil {
		return err
	}
	return l.change(ctx, &request{alone: true, apply: func(b *batch) error {
		extent, _ := l.extent(p)
		if below = min(below, extent.End); below <= extent.Start {
			return nil
		}
		freed, err := l.bytesBetween(p, extent.Start, below)
		if err != nil {
			return err
		}
		t := b.tail(p)
		t.extent.Start, t.extent.Bytes = below, extent.Bytes-freed
		l.mu.Lock()
		p.extent = proto.CloneOf(t.extent) // now, since Pebble shows the deletion before it is synced
		l.mu.Unlock()
		return b.DeleteRange(p.chunkKey(extent.Start), p.chunkKey(below+1), nil)
	}})
}

// Sweep implements log.Log.
func (l *Log) Sweep(ctx context.Context) error {
	l.mu.RLock()
	topics := slices.Collect(maps.Keys(l.topics))
	l.mu.RUnlock()
	for _, name := range topics {
		settings, partitions := l.retention(name)
		for _, p := range partitions {
			if settings.Compact {
				if err := l.compact(ctx, p); err != nil {
					return err
				}
				continue
			}
			below, err := l.expired(p, settings)
			if extent, _ := l.extent(p); err == nil && below > extent.Start {
				err = l.Trim(ctx, name, p.number, below)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// retention returns no partitions for a topic that keeps everything.
func (l *Log) retention(name string) (log.Topic, []*partition) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if t := l.topics[name]; t != nil && (t.settings.RetentionMs >= 0 || t.settings.RetentionBytes >= 0 || t.settings.Compact) {
		return t.described(), t.partitions
	}
	return log.Topic{}, nil
}

// expired returns the offset below which a partition's chunks are both read and past a limit.
func (l *Log) expired(p *partition, limits log.Topic) (below int64, err error) {
	unread, err := l.firstUnread(p)
	if err != nil {
		return 0, err
	}
	extent, _ := l.extent(p)
	size := extent.Bytes
	var unpacker unpacker
	err = l.eachFrom(p.prefix, p.chunkKey(extent.Start+1), func(key, value []byte) error {
		end := int64(binary.BigEndian.Uint64(key))
		if end > min(unread, extent.End) {
			return log.ErrStop
		}
		if limits.RetentionBytes < 0 || size <= limits.RetentionBytes {
			chunk, err := unpacker.unpack(value)
			if err != nil {
				return err
			}
			if limits.Retention < 0 || time.Since(time.Unix(0, chunk.Arrival)) < limits.Retention {
				return log.ErrStop
			}
		}
		below, size = end, size-int64(len(value))
		return nil
	})
	return below, err
}

func (l *Log) firstUnread(p *partition) (int64, error) {
	l.mu.RLock()
	members := slices.Collect(maps.Values(l.members))
	l.mu.RUnlock()
	first := int64(math.MaxInt64)
	for _, m := range members {
		if m.group.Stateless == p.topic {
			position, _, err := l.getNumber(partitionKey(positionKey, p.number, m.group.Name, p.topic))
			if err != nil {
				return 0, err
			}
			first = min(first, position)
		}
	}
	return first, nil
}

// bytesBetween sizes the chunks that end in (from, to], without reading them.
func (l *Log) bytesBetween(p *partition, from, to int64) (size int64, err error) {
	iter, err := l.db.NewIter(nil)
	if err != nil {
		return 0, err
	}
	iter.SetBounds(p.chunkKey(from+1), p.chunkKey(to+1))
	for ok := iter.First(); ok; ok = iter.Next() {
		value := iter.LazyValue()
		size += int64(value.Len())
	}
	return size, iter.Close()
}
