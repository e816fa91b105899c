package source

import (
	"slices"
	"testing"
	"time"
)

func TestBackpressureFollowsTheSlowestShard(t *testing.T) {
	b, start := NewBackpressure(2), time.Now()
	// Shard 0 always keeps up. Each step gives the totals of shard 1.
	for _, step := range []struct {
		name                                     string
		seconds                                  time.Duration
		writtenBytes, endOffset, committedOffset int64
		expectPaused                             bool
	}{
		{"a small backlog", 0, 2 << 20, 10, 0, false},
		{"a stall with a small backlog", 60, 3 << 20, 15, 0, false},
		{"a stall with a larger backlog", 61, 5 << 20, 25, 0, true},
		{"the shard commits", 62, 5 << 20, 25, 25, false},
		{"a large backlog within a failover", 63, 100 << 20, 500, 25, false},
		{"a backlog past the limit", 64, 300 << 20, 1500, 100, true},
		{"the shard commits part of it", 65, 300 << 20, 1500, 500, false},
	} {
		b.backlogs[0].writtenBytes, b.backlogs[1].writtenBytes = step.writtenBytes, step.writtenBytes
		ends, committed := []int64{step.endOffset, step.endOffset}, map[int32]int64{0: step.endOffset, 1: step.committedOffset}
		b.update(slices.Clone(b.backlogs), ends, committed, start.Add(step.seconds*time.Second))
		paused := b.resumed != nil
		if paused != step.expectPaused {
			t.Fatalf("%s: paused = %v, expected %v", step.name, paused, step.expectPaused)
		}
	}
}
