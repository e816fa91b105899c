package plan

import (
	"fmt"
	"time"

	"troupe/engine/definition"
	"troupe/engine/eventtime"
)

const defaultKeepBuckets = 1440

// Keep returns for how much event time a written window takes late events, at least.
func (p *Plan) Keep() time.Duration {
	if !p.Window.DefaultKeep {
		return p.Window.Keep
	}
	slice := min(time.Duration(p.Grid.Slice), eventtime.MaxDuration/defaultKeepBuckets) // so that the product fits
	return max(defaultKeepBuckets*slice, definition.MinKeep)
}

// IgnoresWholeFrom reports whether a window is written even if retention may have deleted some of its rows.
// That holds where a row can change for as long as it exists, since a change to an old row is no sign of a loss.
// It holds for a polled table with any `keep`, since the table is read again.
func (p *Plan) IgnoresWholeFrom() bool {
	return p.Upserts() && (p.Window.DefaultKeep || p.Polled) && p.Changes != definition.Results
}

// FindOldestTime returns the event time before which every event is late, given operator.Progress.CleanupTime and
// operator.Context.WholeFrom.
func (p *Plan) FindOldestTime(cleanupTime, wholeFrom int64) int64 {
	oldest := p.findFirstWholeStart(wholeFrom)
	switch {
	case cleanupTime <= eventtime.Never:
		return oldest
	case p.Window.Gap != 0: // an event is late once a session of that event alone would have expired
		return max(oldest, cleanupTime-int64(p.Window.Gap)+1)
	}
	_, end := p.Grid.WindowBounds(p.Grid.FirstOpenAt(cleanupTime) - 1) // of the last window that has expired
	return max(oldest, end)
}

func (p *Plan) findFirstWholeStart(wholeFrom int64) int64 {
	if wholeFrom <= eventtime.Never || p.Window.Gap != 0 {
		return wholeFrom
	}
	_, first := p.Grid.WindowsOf(p.Grid.FindBucket(wholeFrom - 1))
	start, _ := p.Grid.WindowBounds(first)
	return start
}

const wholeFromDetail = "when the first window that is retained whole starts"

// DescribeLate says why an event at time t is late. The other arguments are those of FindOldestTime.
func (p *Plan) DescribeLate(t, cleanupTime, wholeFrom int64) string {
	at, firstWhole := eventtime.Append(nil, t), p.findFirstWholeStart(wholeFrom)
	switch oldest := p.FindOldestTime(cleanupTime, wholeFrom); {
	case t < firstWhole:
		return fmt.Sprintf("its time %s is before %s, %s", at, eventtime.Append(nil, firstWhole), wholeFromDetail)
	case t < oldest:
		return fmt.Sprintf("its time %s is in a window that has expired; the oldest time still taken was %s", at, eventtime.Append(nil, oldest))
	}
	return fmt.Sprintf("its time %s is in a window whose state was discarded", at)
}
