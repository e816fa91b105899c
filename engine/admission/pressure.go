package admission

import (
	"sync/atomic"
	"time"
)

// Pressure is how short of CPU a node is. At each step it gives up what matters least.
type Pressure int32

// The steps. Alarms and acknowledgements are never held back.
const (
	Easy Pressure = iota
	// Strained makes OCR cheaper and video slower.
	Strained
	// Critical nearly stops both, and updates dashboards less often.
	Critical
	// Unknown means that there is no measurement. It counts as Strained, and OCR takes no queue.
	Unknown
)

func (p Pressure) String() string { return [...]string{"easy", "strained", "critical", "unknown"}[p] }

// FrameGap is the least time between two frames of a stream.
func (p Pressure) FrameGap() time.Duration {
	return [...]time.Duration{0, 200 * time.Millisecond, time.Second, 200 * time.Millisecond}[p]
}

// UpdateGap is the least time between two updates of a channel.
func (p Pressure) UpdateGap() time.Duration {
	if p == Critical {
		return 250 * time.Millisecond
	}
	return 0
}

// Gauge turns the lateness of a timer into a pressure. That shows a lack of CPU whatever its
// cause: the node's own work, other programs, or a container's quota.
type Gauge struct {
	lateness atomic.Int64 // a moving mean
	sampled  atomic.Pointer[time.Time]
}

// SampleEvery is how often a gauge expects a sample.
const SampleEvery = 100 * time.Millisecond

// Observe takes one sample, from one goroutine.
func (g *Gauge) Observe(late time.Duration, now time.Time) {
	const most = 400 * time.Millisecond // so that one long pause is not a state
	g.lateness.Store((9*g.lateness.Load() + int64(min(max(late, 0), most))) / 10)
	g.sampled.Store(&now)
}

// Read returns the pressure now.
func (g *Gauge) Read(now time.Time) Pressure {
	switch late, sampled := time.Duration(g.lateness.Load()), g.sampled.Load(); {
	case sampled == nil || now.Sub(*sampled) > 3*time.Second:
		return Unknown
	case late > 200*time.Millisecond:
		return Critical
	case late > 50*time.Millisecond:
		return Strained
	}
	return Easy
}
