package process

import (
	"container/heap"
	"slices"
)

// timers may hold an entry too early or twice, so that putting a timer off costs nothing.
type timers []timer

type timer struct {
	at int64
	*entry
}

func (h timers) Len() int           { return len(h) }
func (h timers) Less(i, j int) bool { return h[i].at < h[j].at }
func (h timers) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *timers) Push(x any)        { *h = append(*h, x.(timer)) }

func (h *timers) Pop() any {
	last := (*h)[len(*h)-1]
	(*h)[len(*h)-1], *h = timer{}, (*h)[:len(*h)-1]
	return last
}

func (h *timers) set(e *entry, due int64) {
	if e.due = due; due != 0 && (e.queued == 0 || due < e.queued) {
		e.queued = due
		heap.Push(h, timer{due, e})
	}
}

// next returns the entry whose timer is first, if that is due by limit.
func (h *timers) next(limit int64) *entry {
	for len(*h) > 0 && (*h)[0].at <= limit {
		first := (*h)[0]
		if first.at == first.due {
			return first.entry
		}
		if heap.Pop(h); first.at == first.queued {
			first.queued = 0
			h.set(first.entry, first.due)
		}
	}
	return nil
}

// keep removes the entries for which it returns false.
func (h *timers) keep(shouldKeep func(*entry) bool) {
	*h = slices.DeleteFunc(*h, func(t timer) bool { return !shouldKeep(t.entry) })
	heap.Init(h)
}
