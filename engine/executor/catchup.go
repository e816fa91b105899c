package executor

import "time"

// EndOffsets is where the input's partitions ended at some time.
type EndOffsets struct {
	Offsets []int64
	// Asked is when they were requested.
	Asked time.Time
	// Final is a time up to which these offsets have the last revisions, if the input is another pipeline's results.
	Final int64
}

// catchUpTracker finds the newest end offsets that a stage has reached. It holds on to a goal until that is reached,
// since under steady input the latest never are.
type catchUpTracker struct {
	reached, goal, latest EndOffsets
}

// update takes the function that returns the stage's next offset in a partition.
func (c *catchUpTracker) update(getNextOffset func(partition int) int64) {
	for c.reached.Asked.Before(c.latest.Asked) {
		for partition, end := range c.goal.Offsets {
			if getNextOffset(partition) < end {
				return
			}
		}
		c.reached, c.goal = c.goal, c.latest
	}
}
