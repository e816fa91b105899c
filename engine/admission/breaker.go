package admission

import (
	"time"
)

// Outcome is how a piece of work ended.
type Outcome uint8

// The outcomes. Neutral says nothing of the service: the input was bad, or the caller has gone.
const (
	Succeeded Outcome = iota
	Failed
	Neutral
)

// breaker stops calls to a service that is failing. Its owner locks it.
type breaker struct {
	recent    [200]bool // whether each of the last calls failed
	calls     int
	last      time.Time
	openUntil time.Time // zero while it is closed
	probing   bool
}

// A breaker forgets the calls before a pause of this length.
const breakerMemory = 5 * time.Minute

func (b *breaker) state(now time.Time) string {
	if b.openUntil.IsZero() {
		return "closed"
	} else if now.Before(b.openUntil) {
		return "open"
	}
	return "half_open"
}

// check refuses, or says whether the call would be the one probe.
func (b *breaker) check(now time.Time) (probe bool, refusal *Refusal) {
	if state := b.state(now); state == "open" || b.probing {
		return false, &Refusal{BreakerOpen, "the service has been failing, and is being left alone for a while", b.openUntil.Sub(now)}
	}
	return !b.openUntil.IsZero(), nil
}

func (b *breaker) end(probe bool, outcome Outcome, limits BreakerLimits, now time.Time) {
	if probe {
		b.probing = false
	}
	if outcome == Neutral || (!probe && !b.openUntil.IsZero()) {
		return
	}
	if (probe && outcome == Succeeded) || (!probe && now.Sub(b.last) > breakerMemory) {
		*b = breaker{}
	}
	b.recent[b.calls%len(b.recent)], b.calls, b.last = outcome == Failed, b.calls+1, now
	failures := 0
	for _, failed := range b.recent {
		if failed {
			failures++
		}
	}
	// One failure is never a pattern: a worker that is killed must cost only its own request.
	if outcome == Failed && (probe || (b.calls >= limits.MinCount && failures >= min(2, limits.MinCount) &&
		float64(failures) >= limits.ErrorShare*float64(min(b.calls, len(b.recent))))) {
		b.openUntil = now.Add(seconds(limits.OpenSeconds))
	}
}
