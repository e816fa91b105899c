package process

import (
	"bytes"
	"cmp"
	"container/heap"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/engine/accumulator"
	"troupe/engine/state"
)

const (
	// heldTag starts the key of a page in the log, and localHeldTag its key in Store.Local.
	heldTag, localHeldTag = 'h', 'H'
	// A page of held events is within a broker's limit on a message.
	pageBytes = 512 << 10
	// producerSkew is by how much a producer's writes to different partitions may overtake each other.
	producerSkew = 200 * time.Millisecond
)

// Partitioning is how one key's records lie among a topic's partitions.
type Partitioning uint8

const (
	// Together needs no merge: each key has one partition, or the order of its records does not matter.
	Together Partitioning = iota
	// MaybeScattered merges a backlog, and merges for good once the records are found not to be partitioned by the key.
	MaybeScattered
	// Scattered always merges.
	Scattered
)

// merger holds events until no earlier one of their key can be unread in another partition, and releases them by time.
//
// Events form generations. One is closed at some time, and is ready once the shard has had all that its input had just
// after that. This goes by offsets, and not by a watermark, since each key may have a clock of its own.
// The events are in sorted pages, each of which is one state entry, so a backlog of any size is an external merge sort.
type merger struct {
	store    *state.Store
	open     []*stored.HeldEvent // not yet in a page
	openSize int
	pages    []*page
	// The first savedCount pages are stored, of storedCount entries in all.
	savedCount, storedCount int
	unsavedBytes            int
	lastPageID              uint64

	// closed and current have each key's newest event time in those two generations.
	closed, current map[string]int64
	closedAt        time.Time
}

// page is the encoding of a stored.Held whose events are sorted.
type page struct {
	localKey []byte
	data     []byte            // what is left of it during a merge, and otherwise nil
	head     *stored.HeldEvent // the next event
}

func openMerger(store *state.Store) *merger {
	m := &merger{store: store, current: map[string]int64{}}
	store.Local.Scan(heldTag, nil, func(key, value []byte) bool {
		store.Fail(m.restore(value))
		store.Local.Put(key, nil)
		store.Evict()
		return store.Err() == nil
	})
	return m
}

func compareHeld(a, b *stored.HeldEvent) int {
	return cmp.Or(cmp.Compare(a.Time, b.Time), cmp.Compare(a.Origin, b.Origin))
}

func (m *merger) isEmpty() bool { return len(m.open)+len(m.pages) == 0 }

func (m *merger) isDirty() bool {
	return len(m.open) > 0 || m.savedCount != len(m.pages) || m.savedCount != m.storedCount
}

func (m *merger) add(key []byte, e *accumulator.Event) {
	held := &stored.HeldEvent{Key: bytes.Clone(key), Time: e.Time, Origin: e.Origin, Uncounted: true}
	for _, word := range e.Inputs {
		if _, isText := value.Deref(word); isText {
			held.Texts, word = accumulator.AppendRaw(held.Texts, e.Text(word))
		}
		held.Inputs = append(held.Inputs, word)
	}
	m.hold(held)
}

func (m *merger) hold(e *stored.HeldEvent) {
	m.noteTime(e)
	m.open = append(m.open, e)
	m.openSize += len(e.Key) + len(e.Texts) + 10*len(e.Inputs) + 40
	if m.openSize >= pageBytes {
		m.closePage()
	}
}

func (m *merger) noteTime(e *stored.HeldEvent) {
	if newest, seen := m.current[string(e.Key)]; !seen || e.Time > newest {
		m.current[string(e.Key)] = e.Time
	}
}

func (m *merger) closePage() {
	if len(m.open) == 0 {
		return
	}
	slices.SortStableFunc(m.open, compareHeld)
	data := stored.Append(nil, &stored.Held{Version: stored.Version, Events: m.open})
	m.lastPageID++
	p := &page{localKey: binary.BigEndian.AppendUint64([]byte{localHeldTag}, m.lastPageID), head: m.open[0]}
	m.store.Local.Put(p.localKey, data)
	m.pages, m.open, m.openSize = append(m.pages, p), nil, 0
	m.unsavedBytes += len(data)
	m.store.Evict()
}

var errDamagedPage = errors.New("a page of held events is damaged")

// next takes p.head off the page, and decodes the event after it. The new head is nil at the end.
func (p *page) next(local *state.LocalMap) error {
	if p.data == nil {
		p.data = local.Get(p.localKey)
		local.Put(p.localKey, nil)
	}
	const eventsField = 2
	var encoded [2][]byte
	for found, rest := 0, p.data; found < len(encoded) && len(rest) > 0; {
		number, _, length := protowire.ConsumeField(rest)
		if length < 0 {
			return errDamagedPage
		}
		if number == eventsField {
			if found == 1 {
				p.data = rest
			}
			encoded[found], _ = protowire.ConsumeBytes(rest[1:])
			found++
		}
		rest = rest[length:]
	}
	if p.head = nil; encoded[1] == nil {
		return nil
	}
	p.head = &stored.HeldEvent{}
	return proto.Unmarshal(encoded[1], p.head)
}

// advance releases the closed generation if it is ready, and then closes the next. It reports whether it released one.
func (m *merger) advance(caughtUpAt, now time.Time, release func(*stored.HeldEvent)) (released bool) {
	if m.closed != nil && !caughtUpAt.Before(m.closedAt.Add(producerSkew)) {
		closed := m.closed
		m.closed, released = nil, true
		m.drain(func(e *stored.HeldEvent) {
			if until, found := closed[string(e.Key)]; found && e.Time <= until {
				release(e)
			} else {
				m.hold(e)
			}
		})
	}
	if m.closed == nil && !m.isEmpty() {
		m.closed, m.current, m.closedAt = m.current, map[string]int64{}, now
	}
	return released
}

// drain takes out every event, and gives them to visit in order. visit may hold them again.
func (m *merger) drain(visit func(*stored.HeldEvent)) {
	m.closePage()
	pages := pageHeap(m.pages)
	*m = merger{store: m.store, lastPageID: m.lastPageID, current: map[string]int64{}, storedCount: m.storedCount}
	for heap.Init(&pages); len(pages) > 0 && m.store.Err() == nil; {
		visit(pages[0].head)
		m.store.Fail(pages[0].next(m.store.Local))
		if pages[0].head == nil {
			heap.Pop(&pages)
		} else {
			heap.Fix(&pages, 0)
		}
	}
}

// restore takes the next stored page.
func (m *merger) restore(saved []byte) error {
	var held stored.Held
	if err := stored.Decode(saved, &held); err != nil {
		return err
	}
	for _, e := range held.Events {
		m.noteTime(e)
	}
	m.open = held.Events
	m.closePage()
	m.storedCount++
	if len(held.Events) > 0 && m.savedCount == m.storedCount-1 { // an empty page renumbers those after it
		m.savedCount++
	}
	m.unsavedBytes = 0
	return nil
}

// save adds the changes to the next commit.
func (m *merger) save() {
	pageKey := func(index int) []byte { return binary.BigEndian.AppendUint32([]byte{heldTag}, uint32(index)) }
	m.closePage()
	for index := m.savedCount; index < len(m.pages); index++ {
		m.store.Save(pageKey(index), m.store.Local.Get(m.pages[index].localKey))
	}
	for index := len(m.pages); index < m.storedCount; index++ {
		m.store.Save(pageKey(index), nil)
	}
	m.savedCount, m.storedCount, m.unsavedBytes = len(m.pages), len(m.pages), 0
}

// pageHeap orders pages by their next events.
type pageHeap []*page

func (h pageHeap) Len() int           { return len(h) }
func (h pageHeap) Less(i, j int) bool { return compareHeld(h[i].head, h[j].head) < 0 }
func (h pageHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *pageHeap) Push(x any)        { *h = append(*h, x.(*page)) }

func (h *pageHeap) Pop() any {
	last := (*h)[len(*h)-1]
	(*h)[len(*h)-1], *h = nil, (*h)[:len(*h)-1]
	return last
}
