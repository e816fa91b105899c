package pipeline

import (
	"maps"
	"sync"

	"troupe/codecs/stored"
)

// Counters count what a stage's shards have committed on this node since the process started. They never decrease,
// unlike the shards' own totals, which move with the shards. The zero value is ready for use.
type Counters struct {
	mu       sync.Mutex
	records  map[string]int64 // by outcome
	rowCount int64
}

// Snapshot returns the number of input records by outcome, and the number of result rows.
func (c *Counters) Snapshot() (records map[string]int64, rowCount int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	records = countByOutcome(nil)
	maps.Copy(records, c.records)
	return records, c.rowCount
}

// addCommit adds the difference between two successive totals of one shard.
func (c *Counters) addCommit(before, after *stored.Counts) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.records == nil {
		c.records = map[string]int64{}
	}
	previous := countByOutcome(before)
	for outcome, count := range countByOutcome(after) {
		c.records[outcome] += max(count-previous[outcome], 0)
	}
	c.rowCount += max(after.GetWritten()-before.GetWritten(), 0)
}

// countByOutcome has every outcome, even if counts is nil.
func countByOutcome(counts *stored.Counts) map[string]int64 {
	records := map[string]int64{"counted": counts.GetCounted(), "filtered": counts.GetFiltered()}
	for reason, name := range stored.Reason_name {
		records[name] = offsetIn(counts.GetSetAside(), reason)
	}
	return records
}
