// Package table is the actor that keeps a compacted topic in memory, on every node.
package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"troupe/actors/tree"
	"troupe/codecs/stored"
	"troupe/storage/log"
)

// Table is a map that the whole cluster shares. Of two writes to a key, the later in the log wins.
// Its values must not be changed.
type Table[T stored.Versioned] struct {
	log     log.Log
	topic   log.Topic
	changed func(key string, now T)
	ref     *tree.Ref

	mu    sync.RWMutex
	rows  map[string]T
	next  int64 // or -1 until it is loaded
	moved chan struct{}
}

// Start spawns the table. Changed is told of each change in order, with nil for a removal, and must not wait.
func Start[T stored.Versioned](parent *tree.Ref, l log.Log, name string, changed func(key string, now T)) (t *Table[T], err error) {
	t = &Table[T]{
		log: l, changed: changed, rows: map[string]T{}, next: -1, moved: make(chan struct{}),
		topic: log.Topic{Name: log.InternalPrefix + name, Partitions: 1, Retention: log.Unlimited, Compact: true},
	}
	t.ref, err = parent.Spawn(tree.Spec{Name: name, Kind: "table", New: func() tree.Actor { return &follower[T]{Table: t} }})
	return t, err
}

// Get returns nil for a key that the table lacks.
func (t *Table[T]) Get(key string) T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.rows[key]
}

// All returns a copy.
func (t *Table[T]) All() map[string]T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return maps.Clone(t.rows)
}

// EachKey holds changes back meanwhile.
func (t *Table[T]) EachKey(visit func(string)) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for key := range t.rows {
		visit(key)
	}
}

// Ready returns an error until the table has been loaded once. From then on, it serves even with the log away.
func (t *Table[T]) Ready() error {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.next < 0 {
		return fmt.Errorf("%s is not loaded yet: %w", t.topic.Name, cmp.Or(t.ref.Failure(), errors.New("it is being read")))
	}
	return nil
}

// Await returns once the table is ready.
func (t *Table[T]) Await(ctx context.Context) error { return t.await(ctx, 0) }

func (t *Table[T]) await(ctx context.Context, offset int64) error {
	for {
		t.mu.RLock()
		next, moved := t.next, t.moved
		t.mu.RUnlock()
		if next >= offset {
			return nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return cmp.Or(t.ref.Failure(), ctx.Err())
		}
	}
}

// Sync returns once this node has all that was written before the call.
func (t *Table[T]) Sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := t.Await(ctx); err != nil {
		return err
	}
	ends, err := t.log.Ends(ctx, t.topic.Name)
	if err != nil {
		return err
	}
	return t.await(ctx, ends[0])
}

const timeout = 20 * time.Second

// Put stores values, where nil removes a key, and returns once this node has them.
func (t *Table[T]) Put(ctx context.Context, values map[string]T) error {
	if len(values) == 0 {
		return nil
	} else if err := t.Ready(); err != nil {
		return err
	}
	write := log.Write{Topic: t.topic.Name}
	for key, v := range values {
		entry := stored.Entry{Key: []byte(key)}
		if v.ProtoReflect().IsValid() {
			entry.Value = stored.Append(nil, v)
		}
		write.Entries = append(write.Entries, entry)
	}
	if err := t.log.Append(ctx, write); err != nil {
		return err
	}
	return t.Sync(ctx)
}

type follower[T stored.Versioned] struct {
	*Table[T]
	tree.Idle
}

// Start reads the topic whole each time, since removals may have been compacted away meanwhile.
func (f *follower[T]) Start(c *tree.Context) error {
	if _, err := f.log.Ensure(c, f.topic); err != nil {
		return err
	}
	starts, ends, err := log.Bounds(c, f.log, f.topic.Name)
	if err != nil {
		return err
	}
	var none T
	rows := f.All()
	for key := range rows {
		rows[key] = none
	}
	// Not log.ScanRanges: a compaction meanwhile may move the rows past ends, so ErrTrimmed must restart the actor.
	err = log.Scan(c, f.log, f.topic.Name, 0, starts[0], ends[0], func(r *log.Record) (err error) {
		rows[string(r.Key)], err = decode[T](r.Value)
		return err
	})
	if err != nil {
		return err
	}
	for key, v := range rows {
		f.set(key, v)
	}
	f.reach(ends[0])
	c.Go(func() error {
		return log.Follow(c, f.log, f.topic.Name, ends[:1], func(fetch log.Fetch) error { return c.Self().Call(c, fetch) })
	})
	return nil
}

func (f *follower[T]) Receive(_ *tree.Context, message any) error {
	fetch := message.(log.Fetch)
	for _, r := range fetch.Records {
		v, err := decode[T](r.Value)
		if err != nil {
			return err
		}
		f.set(string(r.Key), v)
	}
	f.reach(fetch.Next)
	return nil
}

func decode[T stored.Versioned](data []byte) (v T, err error) {
	if len(data) > 0 {
		v = v.ProtoReflect().Type().New().Interface().(T)
		err = stored.Decode(data, v)
	}
	return v, err
}

func (f *follower[T]) set(key string, v T) {
	if proto.Equal(f.Get(key), v) {
		return
	}
	f.mu.Lock()
	if f.rows[key] = v; !v.ProtoReflect().IsValid() {
		delete(f.rows, key)
	}
	f.mu.Unlock()
	f.changed(key, v)
}

func (f *follower[T]) reach(next int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.moved)
	f.next, f.moved = next, make(chan struct{})
}
