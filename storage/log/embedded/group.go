package embedded

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"troupe/codecs/stored"
	"troupe/storage/log"
)

// membership is a group's only member, which owns every partition.
type membership struct {
	group log.Group
	left  atomic.Bool
}

// Join implements log.Log.
func (l *Log) Join(_ context.Context, group log.Group, owner log.Owner) (func(), error) {
	m := &membership{group: group}
	var leases []log.Lease
	for _, name := range group.Topics() {
		partitions, err := l.partitions(name)
		if err != nil {
			return nil, err
		}
		for _, p := range partitions {
			leases = append(leases, &lease{log: l, membership: m, partition: p})
		}
	}
	l.mu.Lock()
	l.members[group.Name] = m
	l.mu.Unlock()
	for _, lease := range leases {
		owner.Assigned(lease)
	}
	// The membership stays listed after leaving and until Release, so that retention still spares what it has not read.
	return func() {
		owner.Revoked(leases, true)
		m.left.Store(true)
	}, nil
}

// Release implements log.Log.
func (l *Log) Release(group string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	m := l.members[group]
	if m != nil && m.left.Load() {
		delete(l.members, group)
	}
}

// Positions implements log.Log.
func (l *Log) Positions(_ context.Context, group, topic string) (map[int32]int64, error) {
	offsets := map[int32]int64{}
	return offsets, l.each(nameKey(positionKey, group, topic), func(partition, offset []byte) error {
		offsets[int32(binary.BigEndian.Uint32(partition))] = int64(binary.BigEndian.Uint64(offset))
		return nil
	})
}

// Groups implements log.Log. It lists the groups that have a position, with no members, since no other node can join.
func (l *Log) Groups(_ context.Context, match func(name string) bool) (map[string][]log.Member, error) {
	groups := map[string][]log.Member{}
	return groups, l.each([]byte{positionKey}, func(key, _ []byte) error {
		name, _, _ := strings.Cut(string(key), "\x00")
		if match(name) {
			groups[name] = nil
		}
		return nil
	})
}

// Drop implements log.Log.
func (l *Log) Drop(ctx context.Context, group log.Group) error {
	return l.change(ctx, &request{alone: true, apply: func(b *batch) (err error) {
		l.mu.RLock()
		m := l.members[group.Name]
		l.mu.RUnlock()
		if m != nil && !m.left.Load() {
			return log.ErrInUse
		}
		for _, prefix := range [][]byte{
			nameKey(positionKey, group.Name), nameKey(stateKey, group.Name), nameKey(openedKey, group.Name),
			nameKey(topicKey, group.Stateful), nameKey(extentKey, group.Stateful), nameKey(chunkKey, group.Stateful),
		} {
			err = errors.Join(err, b.DeleteRange(prefix, after(prefix), nil))
		}
		b.synced = func() {
			delete(l.topics, group.Stateful)
			delete(l.members, group.Name)
		}
		return err
	}})
}

type lease struct {
	log        *Log
	membership *membership
	partition  *partition
	newest     *store // only the writing goroutine uses it
}

func (l *lease) Topic() string    { return l.partition.topic }
func (l *lease) Partition() int32 { return l.partition.number }

func (l *lease) key(kind byte) []byte {
	return partitionKey(kind, l.partition.number, l.membership.group.Name, l.partition.topic)
}

func (l *lease) Position(context.Context) (log.Position, bool, error) {
	offset, saved, err := l.log.getNumber(l.key(positionKey))
	return log.Position{Offset: offset}, saved, err
}

func (l *lease) Advance(ctx context.Context, position log.Position) error {
	return (*store)(nil).commit(ctx, l, log.Commit{Position: position.Offset})
}

func (l *lease) Open(ctx context.Context, restore func(stored.Entry, float64)) (log.Store, log.Restored, error) {
	s := &store{l}
	var restored log.Restored
	err := l.log.change(ctx, &request{alone: true, apply: func(b *batch) (err error) {
		if restored.Generation, _, err = l.log.getNumber(l.key(openedKey)); err == nil {
			restored.Generation++
			b.set(l.key(openedKey), number(restored.Generation))
			l.newest = s
		}
		return err
	}})
	if err == nil {
		restored.Position, _, err = l.log.getNumber(l.key(positionKey))
	}
	if err != nil {
		return nil, log.Restored{}, err // the writer may still be setting restored
	}
	prefix, readBytes := l.key(stateKey), 0
	diskBytes, _ := l.log.db.EstimateDiskUsage(prefix, after(prefix)) // it fails only if the bounds are out of order
	err = l.log.each(prefix, func(key, value []byte) error {
		readBytes += len(key) + len(value)
		restore(stored.Entry{Key: key, Value: value}, min(float64(readBytes)/float64(diskBytes+1), 1))
		return ctx.Err()
	})
	return s, restored, err
}

type store struct{ lease *lease }

func (s *store) Close() {}

func (s *store) Commit(ctx context.Context, c log.Commit) error { return s.commit(ctx, s.lease, c) }

// commit is on behalf of s, which is nil for a stateless partition.
func (s *store) commit(ctx context.Context, l *lease, c log.Commit) error {
	return l.log.change(ctx, &request{apply: func(b *batch) error {
		if l.newest != s || l.membership.left.Load() {
			return log.ErrFenced
		}
		if err := b.append(c.Writes); err != nil {
			return err
		}
		prefix := l.key(stateKey)
		for _, entry := range c.State {
			b.set(slices.Concat(prefix, entry.Key), entry.Value)
		}
		b.set(l.key(positionKey), number(c.Position))
		return nil
	}})
}
