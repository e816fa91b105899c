package shard

import (
	"log/slog"
	"time"

	"troupe/codecs/stored"
	"troupe/engine/plan"
)

const problemLogInterval = time.Minute

// problemLog writes a shard's problems with its input to the node's log: the first at once, and then once a minute.
type problemLog struct {
	plan   *plan.Plan
	logger *slog.Logger
	// since is the time from which records that were rejected have not been logged.
	since time.Time
	// logsFields is true until the first events have been checked for missing fields.
	logsFields bool
	nextCheck  time.Time
}

func (l *problemLog) check(metadata *stored.CheckpointMetadata, now time.Time) {
	if l.logsFields && metadata.Fields != nil && metadata.Counts.Read > metadata.Fields.FirstRead {
		l.logsFields = false
		for _, problem := range l.plan.DescribeMissingFields(metadata) {
			l.logger.Warn(problem)
		}
	}
	if now.Before(l.nextCheck) {
		return
	}
	for _, problem := range l.plan.DescribeRejects(l.since.UnixNano(), metadata) {
		l.logger.Warn(problem)
		l.since, l.nextCheck = time.Unix(0, metadata.Made+1), now.Add(problemLogInterval)
	}
}
