package sinktask

import (
	"context"
	"time"

	"troupe/actors/pipeline"
	"troupe/actors/tree"
	"troupe/codecs/stored"
	"troupe/connectors"
	"troupe/engine/eventtime"
	"troupe/engine/plan"
	"troupe/storage/log"
)

const buildPollInterval = 250 * time.Millisecond

// reconciler retracts the rows that an earlier build of the pipeline wrote, and that its present build does not have.
//
// It tells them by their arrival in the log. So it needs no order with the consumers, and may
// run on any number of nodes: a row that the present build has too is either rewritten already, or is restored when it is.
type reconciler struct {
	tree.Idle
	log       log.Log
	topic     string
	plan      *plan.Plan
	retractor connectors.Retractor
}

func (r *reconciler) Start(c *tree.Context) error {
	build, err := r.awaitBuild(c)
	if err != nil || build.Previous == "" { // before a first build, the table's rows are from another log
		return err
	}
	cutoff, isKnown, err := r.findCutoff(c, build)
	if err != nil || !isKnown {
		return err
	}
	// Windows before WholeFrom are not computed again in full, so the table keeps them. A polled table is read again.
	windowsFrom := build.WholeFrom
	if r.plan.Polled && r.plan.IgnoresWholeFrom() {
		windowsFrom = eventtime.Never
	}
	return r.retractor.RetractBefore(c, cutoff, time.Unix(0, windowsFrom), c.Logger())
}

func (r *reconciler) awaitBuild(ctx context.Context) (*stored.Pipeline, error) {
	for {
		builds, err := pipeline.Builds(ctx, r.log)
		build := builds[r.plan.Name]
		if err != nil || build.GetDefinition() == r.plan.Definition {
			return build, err
		}
		select {
		case <-time.After(buildPollInterval):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// findCutoff returns a time after the arrival of every earlier result, and not after that of any result of build.
// That is when it was made, unless a broker's clock is behind the node's. The cutoff is unknown once retention has
// deleted the build's first results.
func (r *reconciler) findCutoff(ctx context.Context, build *stored.Pipeline) (cutoff time.Time, isKnown bool, err error) {
	starts, ends, err := log.Bounds(ctx, r.log, r.topic)
	if err != nil {
		return cutoff, false, err
	}
	earliest := build.Made
	for partition := range starts {
		var from int64
		if partition < len(build.ResultsFrom) {
			from = build.ResultsFrom[partition]
		}
		if starts[partition] > from {
			return cutoff, false, nil
		}
		err = log.Scan(ctx, r.log, r.topic, int32(partition), from, ends[partition], func(first *log.Record) error {
			earliest = min(earliest, first.Arrival)
			return log.ErrStop
		})
		if err != nil {
			return cutoff, false, err
		}
	}
	return time.Unix(0, earliest).Truncate(time.Microsecond), true, nil
}
