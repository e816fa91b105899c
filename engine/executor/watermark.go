package executor

import (
	"time"

	"troupe/codecs/stored"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
)

// watermarkTracker decides, from a shard's progress in each input partition, when windows are written and when they expire.
//
// Sources send no heartbeats. The shard is told the partitions' end offsets instead, and a partition
// whose next offset has reached its end has nothing waiting, wherever its source is and whatever state it is in.
type watermarkTracker struct {
	window          definition.Window
	metadata        *stored.CheckpointMetadata
	sources         []partitionProgress // parallel to metadata.Sources
	samples         []sample
	idleEventTime   int64 // the newest event time that was seen at least `idle` ago
	activeEventTime int64 // the event time that every active partition has passed
	heldBy          int   // the partition that has it, or -1
	maxCleanupTime  int64 // nothing later than this expires
	passed          int64 // no partition has an event waiting from before this time
	// advancedAt is when a partition's event time last advanced.
	advancedAt time.Time
	// movesHorizon is set under an explicit `keep`, and in a roll-up, whose maxCleanupTime then decides.
	movesCleanupTime bool
	complete         bool // the number of partitions is known
}

type partitionProgress struct {
	progressedAt time.Time // when its next offset last moved
	end          int64
	caughtUp     time.Time // when it was last seen to be read to its end
	// Once the next offset reaches goal, no event from before goalTime is waiting.
	goal, goalTime int64
}

// sample is the newest event time as of some moment.
type sample struct {
	at     time.Time
	newest int64
}

func (c *watermarkTracker) source(partition int32, now time.Time) *stored.Source {
	for len(c.metadata.Sources) <= int(partition) {
		c.metadata.Sources = append(c.metadata.Sources, &stored.Source{Clock: eventtime.Never, Passed: eventtime.Never})
	}
	for len(c.sources) < len(c.metadata.Sources) {
		c.sources = append(c.sources, partitionProgress{progressedAt: now, goalTime: eventtime.Never})
	}
	return c.metadata.Sources[partition]
}

// recordProgress moves a partition's next offset and newest event time.
func (c *watermarkTracker) recordProgress(partition int32, nextOffset, eventTime int64, now time.Time) {
	source := c.source(partition, now)
	if eventTime > source.Clock || (c.advancedAt.IsZero() && eventTime > eventtime.Never) { // a first load has no time
		c.advancedAt = now
	}
	source.NextOffset, source.Clock = nextOffset, max(source.Clock, eventTime)
	c.sources[partition].progressedAt = now
	if c.window.TimersFollowInput && !now.IsZero() {
		c.metadata.LastInput = now.UnixNano()
	}
	c.advance()
}

// observe takes the partitions' end offsets, which were asked for at the given time.
func (c *watermarkTracker) observe(ends []int64, asked, now time.Time) {
	c.source(int32(len(ends)-1), now)
	c.complete = true
	newest := c.newest()
	if n := len(c.samples); newest > c.idleEventTime && (n == 0 || newest > c.samples[n-1].newest) {
		c.samples = append(c.samples, sample{now, newest})
	}
	for len(c.samples) > 0 && asked.Sub(c.samples[0].at) >= c.window.Idle {
		c.idleEventTime, c.samples = c.samples[0].newest, c.samples[1:]
	}
	for i, end := range ends {
		s, source := &c.sources[i], c.metadata.Sources[i]
		if s.end = end; source.NextOffset >= end {
			s.caughtUp = asked
		}
		if source.NextOffset >= s.goal {
			s.goal, s.goalTime = end, c.idleEventTime
		}
	}
	c.advance()
}

func (c *watermarkTracker) idle(partition int) bool {
	s := &c.sources[partition]
	return c.metadata.Sources[partition].NextOffset >= s.end && s.caughtUp.After(s.progressedAt) && s.caughtUp.Sub(s.progressedAt) >= c.window.Idle
}

func (c *watermarkTracker) advance() {
	passed, activeEventTime := eventtime.Forever, eventtime.Forever
	c.heldBy = -1
	for i, source := range c.metadata.Sources {
		if source.Passed = max(source.Passed, source.Clock); source.NextOffset >= c.sources[i].goal {
			source.Passed = max(source.Passed, c.sources[i].goalTime)
		}
		passed = min(passed, source.Passed)
		if !c.idle(i) && source.Passed < activeEventTime {
			activeEventTime, c.heldBy = source.Passed, i
		}
	}
	if c.heldBy < 0 {
		activeEventTime = passed
	}
	if !c.complete || activeEventTime == eventtime.Never {
		return
	}
	c.activeEventTime = max(c.activeEventTime, activeEventTime)
	c.metadata.Watermark = max(c.metadata.Watermark, activeEventTime-int64(c.window.Lateness))
	c.passed = passed
	if c.movesCleanupTime {
		c.metadata.CleanupTime = max(c.metadata.CleanupTime, min(c.maxCleanupTime, c.cleanupTime(c.window.Keep)))
	}
}

// cleanupTime returns the time up to which windows have taken late events for `keep`, or Never.
func (c *watermarkTracker) cleanupTime(keep time.Duration) int64 {
	return max(c.passed-int64(c.window.Lateness+keep), eventtime.Never)
}

// getFireTime returns the time up to which windows are written: the watermark, or if isIdle, the wall clock.
// With TimersFollowInput, it is instead the newest event time plus the time for which the input has been idle.
func (c *watermarkTracker) getFireTime(now time.Time, isIdle bool) int64 {
	if !isIdle {
		return c.metadata.Watermark
	}
	idleTime := now.UnixNano()
	if newest := c.newest(); c.window.TimersFollowInput && c.metadata.LastInput != 0 && newest > eventtime.Never {
		idleTime = min(idleTime, newest+idleTime-c.metadata.LastInput)
	}
	return max(c.metadata.Watermark, idleTime-int64(c.window.Lateness))
}

// newest returns the newest event time in any partition.
func (c *watermarkTracker) newest() int64 {
	newest := eventtime.Never
	for _, source := range c.metadata.Sources {
		newest = max(newest, source.Clock)
	}
	return newest
}

// slowestEventTime returns the clock of the slowest partition that has unread records.
func (c *watermarkTracker) slowestEventTime() int64 {
	slowest := eventtime.Forever
	for i := range c.sources {
		if source := c.metadata.Sources[i]; source.NextOffset < c.sources[i].end {
			slowest = min(slowest, source.Clock)
		}
	}
	return slowest
}
