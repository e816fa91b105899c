package vision

import "time"

const (
	// A frame that waits this much longer than the quickest did means that the detector has a queue.
	slack = 100 * time.Millisecond
	// An answer is given up on this long after it was due.
	overdue     = 1500 * time.Millisecond
	mostCredits = 1024
	longestRest = 5 * time.Second
)

// Credit lets one frame be in flight.
type Credit struct {
	// Lane picks the partition. A credit that comes back keeps it, since the worker there is free now.
	Lane  uint32
	Taken time.Time
}

// Credits finds how many frames keep a detector busy but not behind. It goes by their delay alone,
// so it holds for workers on other nodes, and for external ones.
type Credits struct {
	extra, out int // the limit is one more than extra
	lanes      []uint32
	nextLane   uint32

	quickest, usual    time.Duration
	changed, restUntil time.Time
	prompt, setbacks   int
}

// Limit returns how many credits there are.
func (c *Credits) Limit() int { return c.extra + 1 }

// Free reports whether a credit can be taken.
func (c *Credits) Free() bool { return c.out < c.Limit() }

// Rate returns the frames a second that the credits allow.
func (c *Credits) Rate() float64 {
	return float64(c.Limit()) / max(c.usual, time.Millisecond).Seconds()
}

// Take takes a free credit.
func (c *Credits) Take(now time.Time) (credit Credit) {
	if c.out++; len(c.lanes) > 0 {
		credit, c.lanes = Credit{c.lanes[0], now}, c.lanes[1:]
		return credit
	}
	c.nextLane++
	return Credit{c.nextLane, now}
}

// Expired reports whether a credit's frame must be taken for lost.
func (c *Credits) Expired(credit Credit, now time.Time) bool {
	return now.Sub(credit.Taken) > overdue+2*max(c.quickest, c.usual)
}

// Return takes back a credit that says nothing of the detector. `hasDemand` is whether frames are waiting.
func (c *Credits) Return(credit Credit, hasDemand bool) {
	if c.out--; c.out+len(c.lanes) < c.Limit() && (c.out > 0 || hasDemand) { // or else a light load moves on to other workers
		c.lanes = append(c.lanes, credit.Lane)
	}
}

// Answered takes back a credit whose frame a worker spent `work` on, or 0 if that is not known.
func (c *Credits) Answered(credit Credit, work time.Duration, hasDemand bool, now time.Time) {
	waited, current := now.Sub(credit.Taken)-work, !credit.Taken.Before(c.changed)
	if took := now.Sub(credit.Taken); c.usual > overdue && c.usual > 4*took { // those were answers after an outage
		c.usual = took
	}
	if c.usual += (now.Sub(credit.Taken) - c.usual) / 8; waited < c.quickest || (c.extra == 0 && current) {
		c.quickest = waited
	}
	if current && waited > c.quickest+max(slack, c.quickest/4) {
		c.Lost(credit, now)
		return
	}
	if c.Return(credit, hasDemand); !hasDemand || !current {
		return
	}
	if c.prompt++; c.prompt >= 2*c.Limit() && now.After(c.restUntil) { // two rounds, since the late answers of one come after its prompt ones
		if c.restUntil.Before(c.changed) { // the last raise has held
			c.setbacks = 0
		}
		c.extra, c.changed, c.prompt = min(c.extra+max(1, c.Limit()/4), mostCredits-1), now, 0
	}
}

// Lost takes back a credit whose frame was late, skipped or never answered.
func (c *Credits) Lost(credit Credit, now time.Time) {
	if c.out--; credit.Taken.Before(c.changed) || c.extra == 0 {
		return
	}
	c.extra, c.changed, c.prompt = c.extra-max(1, c.Limit()/4), now, 0
	c.lanes = c.lanes[:min(len(c.lanes), max(c.Limit()-c.out, 0))]
	c.restUntil, c.setbacks = now.Add(min(c.usual<<c.setbacks, longestRest)), min(c.setbacks+1, 5)
}

// Belated learns from an answer whose credit had expired, so that a very slow detector gets longer.
func (c *Credits) Belated(credit Credit, now time.Time) {
	c.usual = max(c.usual, min(now.Sub(credit.Taken)/2, longestRest))
}
