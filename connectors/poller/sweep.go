package poller

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"troupe/connectors/database"
)

// sweepSchedule is for a sweep that reads the changes of the last span, or with zero, all watched rows. It then sleeps
// for a multiple of what its queries took, which bounds its load on the database. Time spent waiting for the log does
// not count, or one slow commit would delay deletes for minutes.
type sweepSchedule struct {
	span, minDelay time.Duration
	delayFactor    int
}

func (s Source) listSweeps() []sweepSchedule {
	if s.Cursor == "" {
		return []sweepSchedule{{0, 500 * time.Millisecond, 10}}
	}
	return []sweepSchedule{
		{time.Second, 100 * time.Millisecond, 8},
		{time.Minute, time.Second, 30},
		{0, 2 * time.Second, 30},
	}
}

// runSweeps returns only with an error. It turns a panic into one, since no supervisor guards its goroutine.
func (p *poller) runSweeps(ctx context.Context, schedule sweepSchedule) (err error) {
	defer func() {
		reason := recover()
		if reason != nil {
			err = fmt.Errorf("panic: %v", reason)
			p.out.Logger().Error("actor panicked", "panic", reason, "stack", string(debug.Stack()))
		}
	}()
	var queryTime time.Duration
	for round := uint32(1); err == nil; round++ {
		select {
		case <-time.After(max(schedule.minDelay, time.Duration(schedule.delayFactor)*queryTime)):
		case <-ctx.Done():
			return ctx.Err()
		}
		p.journal.countSweep(1)
		if schedule.span == 0 {
			queryTime, err = p.sweepAll(ctx, round)
		} else {
			queryTime, err = p.sweep(ctx, p.journal.headAt(time.Now().Add(-schedule.span)), 0)
		}
		p.journal.countSweep(-1)
	}
	return err
}

// sweep has the poller check each row that differs from what was written.
func (p *poller) sweep(ctx context.Context, from database.Position, round uint32) (queryTime time.Duration, err error) {
	j, began := p.journal, time.Now()
	var ids []string
	err = p.table.Load().Since(ctx, from, round != 0, func(r database.Row) error {
		j.mu.Lock()
		defer j.mu.Unlock()
		if row := j.rows[string(r.ID)]; row.hash != hash(r) && j.dropped[string(r.ID)] != hash(r) && len(ids) < MaxWatched {
			ids = append(ids, string(r.ID))
		} else if row.hash != 0 && round != 0 {
			row.seen = round
			j.rows[string(r.ID)] = row
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	readTime := time.Since(began)
	checkTime, err := p.suspect(ctx, ids)
	return readTime + checkTime, err
}

// sweepAll also suspects the rows that it did not come across.
func (p *poller) sweepAll(ctx context.Context, round uint32) (queryTime time.Duration, err error) {
	j := p.journal
	j.mu.Lock()
	floor, before := j.floor, j.next
	j.mu.Unlock()
	sweepTime, err := p.sweep(ctx, floor, round)
	if err != nil {
		return 0, err
	}
	var missing []string
	j.mu.Lock()
	for id, row := range j.rows {
		if row.seen != round && row.page < before {
			missing = append(missing, id)
		}
	}
	j.mu.Unlock()
	checkTime, err := p.suspect(ctx, missing)
	return sweepTime + checkTime, err
}

func (j *journal) countSweep(change int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.sweeping += change
	if j.sweeping == 0 || j.dropped == nil {
		j.dropped = map[string]uint64{}
	}
}

func (p *poller) suspect(ctx context.Context, ids []string) (queryTime time.Duration, err error) {
	for some := range slices.Chunk(ids, 200) {
		request := &suspects{ids: some, checked: make(chan struct{})}
		select {
		case p.suspects <- request:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
		select {
		case <-request.checked:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
		queryTime += request.queryTime
	}
	return queryTime, nil
}
