package vision

import (
	"slices"
	"time"
)

const (
	// A frame older than this gives way to fresh ones: its stream will send another.
	freshFor = 150 * time.Millisecond
	// If it has not after this long, its sender is waiting for the answer.
	timeout = 5 * time.Second
	// A stream whose frames have been giving way for this long is served anyway, since a slow detector may never be free in time.
	mostPassed = 2 * time.Second
)

// Place is a stream's standing with one detector.
type Place[T any] struct {
	Stream  T
	served  uint64    // the number of its last turn
	arrived time.Time // of its waiting frame; zero if it has none
	passed  time.Time // when it first gave way, since its last turn
	ranked  bool
}

// Turns shares a detector between streams: of those with a fresh frame, the one served longest ago goes first.
type Turns[T any] struct {
	count    uint64
	ranking  []*Place[T]
	arrivals []arrival[T] // oldest first, with some that were since served or replaced
}

type arrival[T any] struct {
	place *Place[T]
	at    time.Time
}

// Want notes a stream's new frame, which replaces any that was waiting.
func (t *Turns[T]) Want(p *Place[T], now time.Time) {
	if p.arrived, t.arrivals = now, append(t.arrivals, arrival[T]{p, now}); !p.ranked {
		i, _ := slices.BinarySearchFunc(t.ranking, p.served, func(other *Place[T], served uint64) int {
			if other.served <= served {
				return -1
			}
			return 1
		})
		p.ranked, t.ranking = true, slices.Insert(t.ranking, i, p)
	}
	t.Waiting()
}

// Waiting reports whether any stream has a frame.
func (t *Turns[T]) Waiting() bool {
	for len(t.arrivals) > 0 && t.arrivals[0].at != t.arrivals[0].place.arrived {
		t.arrivals[0], t.arrivals = arrival[T]{}, t.arrivals[1:]
	}
	return len(t.arrivals) > 0
}

// Next returns the stream whose turn it is. Waiting must have been true.
func (t *Turns[T]) Next(now time.Time) T {
	next := t.arrivals[0].place
	for overdue := now.Sub(next.arrived) >= timeout; !overdue && len(t.ranking) > 0; {
		p := t.ranking[0]
		if p.ranked, t.ranking[0], t.ranking = false, nil, t.ranking[1:]; p.passed.IsZero() {
			p.passed = now
		}
		if now.Sub(p.arrived) < freshFor || now.Sub(p.passed) >= mostPassed {
			next = p
			break
		}
	}
	if next.ranked {
		t.ranking = slices.DeleteFunc(t.ranking, func(p *Place[T]) bool { return p == next })
	}
	t.count++
	*next = Place[T]{Stream: next.Stream, served: t.count}
	return next.Stream
}
