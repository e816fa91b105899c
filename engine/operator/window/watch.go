package window

import (
	"slices"
	"time"

	"troupe/codecs/stored"
	"troupe/engine/accumulator"
	"troupe/engine/eventtime"
	"troupe/engine/operator"
)

// watch follows a shard's part of the live view: for each key, the newest window by the wall clock.
// However seldom it is read, it holds no more than the keys that changed.
type watch struct {
	*Operator
	byBucket bool
	changed  accumulator.Keys
	until    int64 // when the passing of time changes the view
}

// Watch implements operator.View.
func (o *Operator) Watch(byBucket bool) operator.Watcher {
	w := &watch{Operator: o, byBucket: byBucket, until: eventtime.Never}
	o.watches = append(o.watches, w)
	return w
}

func (w *watch) Close() {
	w.watches = slices.DeleteFunc(w.watches, func(other *watch) bool { return other == w })
}

func (w *watch) note(bucket int64, delta *accumulator.Table) {
	var id []byte
	for row := range delta.Len() {
		key := delta.Keys().Key(row)
		if w.byBucket {
			id = cellID(id[:0], key, bucket)
			key = id
		}
		w.changed.Add(key)
	}
}

func (w *watch) Changed(now time.Time) bool {
	return w.changed.Len() > 0 || w.buckets.HasDeltas() || now.UnixNano() >= w.until
}

func (w *watch) Until() time.Time { return time.Unix(0, w.until) }

func (w *watch) Read(now time.Time) (rows []stored.Entry, isSnapshot bool, err error) {
	w.input.mergeDeltas()
	keys := &w.changed
	if isSnapshot = now.UnixNano() >= w.until; isSnapshot {
		keys, w.until = nil, eventtime.Forever
	}
	writer := newRowWriter(w.Plan)
	if w.byBucket {
		w.until = min(w.until, w.viewByBucket(now.UnixNano(), keys, writer))
	} else {
		w.until = min(w.until, w.strategy.view(now.UnixNano(), keys, func(table *accumulator.Table) {
			for row := range table.Len() {
				writer.live(table, row)
			}
		}))
	}
	if !isSnapshot && w.Plan.Upserts() && len(writer.entries) < keys.Len() {
		writer.addRemovals(keys) // a compaction may have dropped an emptied cell since it changed
	}
	w.changed.Clear()
	return writer.entries, isSnapshot, w.State.Err()
}
