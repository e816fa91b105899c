package pipeline

import (
	"bytes"
	"context"
	"time"

	"troupe/codecs/stored"
	"troupe/engine/eventtime"
	"troupe/engine/exchange"
	"troupe/engine/plan"
	"troupe/storage/log"
)

// wholeFrom returns an event time from which retention has deleted nothing that would have counted.
func wholeFrom(ctx context.Context, l log.Log, plan *plan.Plan, input log.Topic) (int64, error) {
	whole, w := eventtime.Never, plan.Window
	u, err := awaitUpstream(ctx, l, plan)
	if err != nil {
		return 0, err
	}
	if u.build != nil { // its results begin where its build did, whatever a reset has deleted before
		whole = u.build.WholeFrom
	}
	err = eachTrimmed(ctx, l, input, u.build.GetResultsFrom(), func(deletedBefore int64, left []log.Record) {
		// What was deleted was not in the future. Nor is it taken to be far ahead of the newest of what is left:
		// history in order is not, and in any other order that newest time is near the end of the whole range.
		bound, router := deletedBefore+int64(w.Future), exchange.NewRouter(plan, 1, 0, 0, false)
		for _, r := range left {
			router.Route(r.Offset, r.Arrival, r.Entry, nil)
		}
		if router.Clock() > eventtime.Never {
			bound = min(bound, router.Clock()+int64(w.Lateness+w.Keep))
		}
		whole = max(whole, bound)
	})
	return whole, err
}

// eachTrimmed visits the partitions that no longer start at their `first` offsets, with a time before
// which the deleted records arrived, and the first few that are left.
func eachTrimmed(ctx context.Context, l log.Log, topic log.Topic, first []int64, visit func(deletedBefore int64, left []log.Record)) error {
	const sample = 20 // so that one late event cannot mislead
	starts, ends, err := log.Bounds(ctx, l, topic.Name)
	for p := int32(0); err == nil && int(p) < len(starts); p++ {
		if starts[p] <= offsetIn(first, p) {
			continue
		}
		var left []log.Record
		err = log.ScanKept(ctx, l, topic.Name, p, starts[p], ends[p], func(r *log.Record) error {
			if left = append(left, *r); len(left) > sample {
				left = left[:sample]
				return log.ErrStop
			}
			left[len(left)-1].Entry = stored.Entry{Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value)}
			return nil
		})
		if len(left) > 0 {
			visit(left[0].Arrival, left)
		} else if topic.Retention > 0 {
			visit(time.Now().Add(-topic.Retention).UnixNano(), nil)
		}
	}
	return err
}

func offsetIn(offsets []int64, partition int32) int64 {
	if int(partition) < len(offsets) {
		return offsets[partition]
	}
	return 0
}
