package pipeline

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"time"

	"troupe/codecs/wire"
	"troupe/engine/replay"
	"troupe/storage/log"
)

// Explanation is the lineage of one row.
type Explanation struct {
	replay.Explanation
	// Written is the row's last revision in the result topic, if it has one.
	Written json.RawMessage `json:"written"`
	// Whole is false if retention may have deleted some of the records.
	Whole bool `json:"whole"`
}

// Explain reads the retained input for the records behind a key's row in the window that starts at a time.
func (p *Pipeline) Explain(ctx context.Context, key []string, at time.Time, limit int) (e Explanation, err error) {
	p.mu.Lock()
	build := p.build
	p.mu.Unlock()
	plan := p.Plan
	switch {
	case p.Function != nil:
		return e, wire.Errorf(wire.BadRequest, "%s has no windows", plan.Name)
	case build == nil:
		return e, errors.New("the pipeline is starting")
	case len(key) != len(plan.Key):
		return e, wire.Errorf(wire.BadRequest, "give one key for each of the pipeline's key fields, which are %q", plan.Key)
	}
	start, end := plan.Bounds(at, time.Now())
	if start, end, e.Written, err = p.lastRevision(ctx, key, at, start, end); err != nil {
		return e, err
	}
	setAside, err := p.loadSetAside(ctx, build)
	if err != nil {
		return e, err
	}
	trace := replay.NewTrace(plan, key, start, end, limit, setAside)
	// No record that counts arrived long before its time. An id's later versions arrive later still.
	read := func() error {
		return log.ScanSince(ctx, p.Log, plan.From, time.Unix(0, start).Add(-plan.Window.Future), func(partition int32, r *log.Record) error {
			trace.Add(partition, r.Offset, r.Arrival, r.Entry, r.Sender)
			return nil
		})
	}
	if err = read(); err == nil && plan.Upserts() {
		trace.Again()
		err = read()
	}
	if err != nil {
		return e, err
	}
	from, err := p.verifiableFrom(ctx, build)
	e.Explanation, e.Whole = trace.Finish(), start >= from
	return e, err
}

// lastRevision also finds a gap window's bounds, which only its row has.
func (p *Pipeline) lastRevision(ctx context.Context, key []string, at time.Time, start, end int64) (_, _ int64, row []byte, err error) {
	gap := p.Plan.Window.Gap != 0
	if gap && at.IsZero() {
		return 0, 0, nil, wire.Errorf(wire.BadRequest, "give a time within the gap window")
	} else if gap {
		start = at.UnixNano()
	}
	matcher := replay.NewTrace(p.Plan, key, 0, 0, 0, nil)
	err = log.ScanSince(ctx, p.Log, p.Plan.To, time.Unix(0, start).Add(-p.Plan.Window.Future), func(_ int32, r *log.Record) error {
		var head struct {
			Start     time.Time `json:"window_start"`
			End       time.Time `json:"window_end"`
			Retracted bool
		}
		if !matcher.KeyMatches(r.Key) || json.Unmarshal(r.Value, &head) != nil {
			return nil
		}
		if gap && !head.Retracted && !head.Start.After(at) && head.End.After(at) {
			start, end = head.Start.UnixNano(), head.End.UnixNano()
		}
		if head.Start.UnixNano() == start && head.End.UnixNano() == end {
			row = bytes.Clone(r.Value)
		}
		return nil
	})
	if err == nil && gap && row == nil {
		err = wire.Errorf(wire.NotFound, "no gap window of this key that has been written has that time")
	}
	return start, end, row, err
}
