package device

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Listeners stop reading while this much waits for the log.
const mostWaitingBytes = 4 << 20

// store gathers reports and their acknowledgements, so that all devices share a commit.
type store struct {
	hub  *Hub
	wake chan struct{}
	room chan struct{} // has a token after each commit

	mu      sync.Mutex
	filling batch
	size    atomic.Int64
}

type batch struct {
	data  []byte
	items []item
}

// item is a report, or with no id, an acknowledgement.
type item struct {
	session *session
	id      uint64
	end     int // in data
}

func newStore(h *Hub) *store {
	return &store{hub: h, wake: make(chan struct{}, 1), room: make(chan struct{}, 1)}
}

func (b *batch) add(s *session, id uint64, data []byte) {
	b.data = append(b.data, data...)
	b.items = append(b.items, item{s, id, len(b.data)})
}

func (b *batch) clear() {
	if clear(b.items); cap(b.data) > mostWaitingBytes/4 && len(b.data) < cap(b.data)/8 {
		*b = batch{}
	}
	b.data, b.items = b.data[:0], b.items[:0]
}

// take empties the batch of one read, all into one commit, so that an acknowledgement shares the fate of its reports.
func (st *store) take(read *batch) {
	st.mu.Lock()
	defer st.mu.Unlock()
	start := 0
	for _, item := range read.items {
		st.filling.add(item.session, item.id, read.data[start:item.end])
		start = item.end
	}
	st.size.Store(int64(len(st.filling.data)))
	read.clear()
}

// swap returns what is gathered, and goes on with an empty batch.
func (st *store) swap(empty batch) (gathered batch) {
	st.mu.Lock()
	defer st.mu.Unlock()
	gathered, st.filling = st.filling, empty
	st.size.Store(0)
	signal(st.room)
	return gathered
}

func (st *store) full() bool { return st.size.Load() > mostWaitingBytes }

// flush has what is gathered committed.
func (st *store) flush() {
	if st.size.Load() > 0 {
		signal(st.wake)
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (st *store) awaitRoom(ctx context.Context) bool {
	for st.full() && ctx.Err() == nil {
		st.flush()
		select {
		case <-st.room:
		case <-time.After(50 * time.Millisecond): // another listener may have had the token
		}
	}
	return !st.full()
}
