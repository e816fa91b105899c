package process

import (
	"encoding/binary"
	"fmt"

	"troupe/codecs/stored"
	"troupe/engine/eventtime"
	"troupe/engine/state"
)

const (
	// keyTag starts the key of a key's stored.Keyed, in the log and, once it is evicted, in Store.Local.
	keyTag = 'k'
	// timerTag starts the keys in Store.Local that order the timers of evicted keys: the time, and then the key.
	timerTag = 't'
	signBit  = 1 << 63 // flipped, so that keys sort as their numbers do

	// entryOverhead is about what a key takes in memory beyond its bytes and its state's.
	entryOverhead = 300
	// timersPerLoad is how many evicted keys come back at a time when their timers are due.
	timersPerLoad = 1000
)

type entry struct {
	key         string
	state       State
	due, queued int64 // the second is its earliest position among the timers
	shown       []byte
	partition   int32 // of its last event, plus one
	size        int   // as stored
	// Neither a dirty key nor one whose commit is under way is evicted.
	isDirty, isCommitting bool
}

// keyCache has the keys' states and timers: decoded in memory as far as they fit, and the rest in Store.Local.
type keyCache struct {
	store    *state.Store
	function *KeyedProcessFunction
	entries  map[string]*entry
	timers   timers
	bytes    int

	evictedCount int
	// No evicted key's timer is due before evictedDue.
	evictedDue int64
}

func (c *keyCache) open(store *state.Store, function *KeyedProcessFunction) {
	*c = keyCache{store: store, function: function, entries: map[string]*entry{}, evictedDue: eventtime.Forever}
	store.AddCache(c)
	store.Local.Scan(keyTag, nil, func(key, value []byte) bool {
		if c.bytes < store.MemoryLimit()/2 {
			if e := c.decode(key[1:], value); e != nil {
				c.add(e)
			}
			store.Local.Put(key, nil)
		} else {
			var keyed stored.Keyed
			store.Fail(stored.Decode(value, &keyed))
			c.noteEvicted(string(key[1:]), keyed.Due)
		}
		store.Evict()
		return store.Err() == nil
	})
}

func makeStateKey(key string) []byte { return append([]byte{keyTag}, key...) }

func makeTimerKey(due int64, key string) []byte {
	return append(binary.BigEndian.AppendUint64([]byte{timerTag}, uint64(due)^signBit), key...)
}

// decode returns nil after a failure, which the store then has.
func (c *keyCache) decode(key, value []byte) *entry {
	var keyed stored.Keyed
	e := &entry{key: string(key), size: len(value)}
	err := stored.Decode(value, &keyed)
	if err == nil {
		e.state, err = c.function.Load(keyed.State)
	}
	if err != nil {
		c.store.Fail(fmt.Errorf("the stored state of the key %.100s: %w", key, err))
		return nil
	}
	if e.due = keyed.Due; c.function.ShowCommitted {
		e.shown = e.state.Row([]byte(e.key))
	}
	return e
}

func encodeEntry(e *entry) []byte {
	saved := e.state.Save()
	if saved == nil && e.due == 0 {
		return nil
	}
	return stored.Append(nil, &stored.Keyed{Version: stored.Version, Due: e.due, State: saved})
}

// estimateSize counts the stored size twice, since decoded state is larger.
func estimateSize(e *entry) int { return entryOverhead + len(e.key) + 2*e.size }

func (c *keyCache) add(e *entry) {
	c.entries[e.key] = e
	c.bytes += estimateSize(e)
	c.timers.set(e, e.due)
}

func (c *keyCache) remove(e *entry) {
	if c.entries[e.key] == e {
		delete(c.entries, e.key)
		c.bytes -= estimateSize(e)
	}
}

// peek returns a key's entry, or nil, and brings nothing into memory.
func (c *keyCache) peek(key []byte) *entry {
	if e := c.entries[string(key)]; e != nil || c.evictedCount == 0 {
		return e
	}
	if value := c.store.Local.Get(makeStateKey(string(key))); value != nil {
		return c.decode(key, value)
	}
	return nil
}

// load returns a key's entry, which is new if it has none.
func (c *keyCache) load(key []byte) (_ *entry, err error) {
	if e := c.entries[string(key)]; e != nil {
		return e, nil
	}
	e := c.peek(key)
	if e == nil {
		e = &entry{key: string(key)}
		if e.state, err = c.function.Load(nil); err != nil {
			return nil, err
		}
	} else {
		c.evictedCount--
		c.store.Local.Put(makeStateKey(e.key), nil)
		if e.due != 0 {
			c.store.Local.Put(makeTimerKey(e.due, e.key), nil)
		}
	}
	c.add(e)
	return e, nil
}

// save adds a key's state to the next commit.
func (c *keyCache) save(e *entry) {
	value := encodeEntry(e)
	if value != nil || e.size > 0 {
		c.store.Save(makeStateKey(e.key), value)
	}
	c.bytes += 2 * (len(value) - e.size)
	e.size = len(value)
}

// each visits every key's entry.
func (c *keyCache) each(visit func(*entry)) {
	for _, e := range c.entries {
		visit(e)
	}
	if c.evictedCount == 0 {
		return
	}
	c.store.Local.Scan(keyTag, nil, func(key, value []byte) bool {
		e := c.decode(key[1:], value)
		if e != nil {
			visit(e)
		}
		return e != nil
	})
}

func (c *keyCache) count() int { return len(c.entries) + c.evictedCount }

func (c *keyCache) hasTimers() bool { return len(c.timers) > 0 || c.evictedDue < eventtime.Forever }

func (c *keyCache) mayBeDue(limit int64) bool {
	return c.evictedDue <= limit || c.timers.next(limit) != nil
}

// findDue returns the entry whose timer is first, if that is due by limit.
func (c *keyCache) findDue(limit int64) *entry {
	for {
		e := c.timers.next(limit)
		if c.evictedDue > limit || c.evictedDue == eventtime.Forever || (e != nil && e.due <= c.evictedDue) {
			return e
		}
		from, count := makeTimerKey(c.evictedDue, ""), 0
		c.evictedDue = eventtime.Forever
		c.store.Local.Scan(timerTag, from, func(timerKey, _ []byte) bool {
			due := int64(binary.BigEndian.Uint64(timerKey[1:]) ^ signBit)
			if due > limit || count == timersPerLoad {
				c.evictedDue = due
				return false
			}
			count++
			_, err := c.load(timerKey[1+8:])
			c.store.Fail(err)
			return true
		})
	}
}

func (c *keyCache) noteEvicted(key string, due int64) {
	c.evictedCount++
	if due != 0 {
		c.store.Local.Put(makeTimerKey(due, key), []byte{1})
		c.evictedDue = min(c.evictedDue, due)
	}
}

// Size implements state.Cache.
func (c *keyCache) Size() int { return c.bytes }

// Evict implements state.Cache. It takes keys at random, and a busy one is mostly dirty.
func (c *keyCache) Evict(bytes int) {
	target := c.bytes - bytes
	for _, e := range c.entries {
		if c.bytes <= target {
			break
		} else if e.isDirty || e.isCommitting {
			continue
		}
		c.remove(e)
		if value := encodeEntry(e); value != nil {
			c.store.Local.Put(makeStateKey(e.key), value)
			c.noteEvicted(e.key, e.due)
		}
	}
	c.timers.keep(func(e *entry) bool { return c.entries[e.key] == e })
}
