// Package catalog stores the definition and the builds of each stage in the log, where every node reads them.
//
// Invariants:
//   - A State is a pure function of a prefix of the topic, so all nodes pass through the same states.
//   - Every write is a compare-and-set. A record whose precondition fails stays in the topic and has no effect.
//   - A State is immutable, and so are the messages that it refers to.
//   - A generation names one build's topics and consumer group, and is never used again.
//   - A generation that leaves an entry is listed as retired until its topics and group are deleted.
package catalog

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"troupe/codecs/stored"
	"troupe/storage/log"
)

// Topic is not compacted, since each record's precondition refers to the records before it.
var Topic = log.Topic{Name: log.InternalPrefix + "pipelines", Partitions: 1, Retention: log.Unlimited}

// Catalog is one node's copy of the catalog. It is safe for concurrent use.
type Catalog struct {
	log        log.Log
	topicFound atomic.Bool

	mu         sync.Mutex
	state      *State
	nextOffset int64
	changed    chan struct{} // closed when state is replaced
}

// New returns a catalog that is empty until the first Sync.
func New(l log.Log) *Catalog {
	return &Catalog{log: l, state: &State{}, changed: make(chan struct{})}
}

// Load reads the catalog once.
func Load(ctx context.Context, l log.Log) (*State, error) { return New(l).Sync(ctx) }

// GetState returns the newest state that has been read.
func (c *Catalog) GetState() *State {
	state, _ := c.Watch()
	return state
}

// Watch returns the newest state that has been read, and a channel that is closed once there is a newer one.
func (c *Catalog) Watch() (*State, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state, c.changed
}

// WaitUntil calls isDone with each newer state until it returns true, or ctx ends.
func (c *Catalog) WaitUntil(ctx context.Context, isDone func(*State) bool) error {
	for {
		state, changed := c.Watch()
		if isDone(state) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Sync returns a state that has every record which was appended before the call.
func (c *Catalog) Sync(ctx context.Context) (*State, error) {
	if !c.topicFound.Load() {
		_, err := c.log.Ensure(ctx, Topic)
		if err != nil {
			return nil, err
		}
	}
	from := c.getNextOffset()
	ends, err := c.log.Ends(ctx, Topic.Name)
	c.topicFound.Store(!errors.Is(err, log.ErrNoTopic))
	if err != nil {
		return nil, err
	}
	if ends[0] < from { // the topic was created again, or truncated
		c.clear()
		from = 0
	}
	var records []log.Record
	err = log.ScanKept(ctx, c.log, Topic.Name, 0, from, ends[0], func(r *log.Record) error {
		entry := stored.Entry{Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value)}
		records = append(records, log.Record{Entry: entry, Offset: r.Offset})
		return nil
	})
	if err == nil {
		err = c.apply(log.Fetch{Records: records, Next: ends[0]})
	}
	return c.GetState(), err
}

// Follow applies records as they are appended, until ctx ends or the log fails.
func (c *Catalog) Follow(ctx context.Context) error {
	_, err := c.Sync(ctx)
	if err != nil {
		return err
	}
	reader, err := c.log.Read(Topic.Name, 0, c.getNextOffset())
	if err != nil {
		return err
	}
	defer reader.Close()
	for {
		fetch, err := reader.Next(ctx)
		if err == nil {
			err = c.apply(fetch)
		}
		if err != nil {
			return err
		}
	}
}

// Update stores what edit puts in a transaction, provided that the catalog has not changed meanwhile.
// Otherwise it calls edit again with the newer state. If the log fails, the change may or may not be stored.
func (c *Catalog) Update(ctx context.Context, edit func(*Transaction) error) error {
	state, err := c.Sync(ctx)
	for err == nil {
		transaction := state.Begin()
		err = edit(transaction)
		if err != nil || len(transaction.ListChanged()) == 0 {
			return err
		}
		change := transaction.encode(rand.Text())
		state, err = c.append(ctx, changeKey, stored.Append(nil, change))
		if err == nil && state.hasApplied(change) {
			return nil
		}
	}
	return err
}

// StartBuild makes build the active one of a stage if previous still is, with no build beside it.
// It returns the active build, which is another node's if that was first. It completes build's identifying fields.
func (c *Catalog) StartBuild(ctx context.Context, name string, previous, build *stored.Pipeline) (*stored.Pipeline, error) {
	build.Version = stored.Version
	build.Previous = previous.GetGeneration()
	build.Made = time.Now().UnixNano()
	build.Generation = newGeneration(build.Previous + build.Definition)
	state, err := c.append(ctx, name, stored.Append(nil, build))
	if err != nil {
		return nil, err
	}
	return state.Get(name).Build, nil
}

func (c *Catalog) append(ctx context.Context, key string, value []byte) (*State, error) {
	entries := []stored.Entry{{Key: []byte(key), Value: value}}
	err := c.log.Append(ctx, log.Write{Topic: Topic.Name, Entries: entries})
	if err != nil {
		return nil, err
	}
	return c.Sync(ctx)
}

func (c *Catalog) getNextOffset() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.nextOffset
}

func (c *Catalog) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nextOffset = 0
	c.setState(&State{})
}

// apply skips the records that a concurrent reader has applied.
func (c *Catalog) apply(fetch log.Fetch) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if fetch.Next <= c.nextOffset {
		return nil
	}
	state := c.state.clone()
	for _, record := range fetch.Records {
		if record.Offset < c.nextOffset {
			continue
		}
		err := state.applyRecord(record.Entry)
		if err != nil {
			return err
		}
	}
	c.nextOffset = fetch.Next
	c.setState(state)
	return nil
}

// setState is called with mu held.
func (c *Catalog) setState(state *State) {
	close(c.changed)
	c.state, c.changed = state, make(chan struct{})
}
