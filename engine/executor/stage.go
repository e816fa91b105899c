package executor

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"troupe/codecs/stored"
	"troupe/engine/accumulator"
	"troupe/engine/eventtime"
	"troupe/engine/exchange"
	"troupe/engine/operator"
)

// stage is an operator, with the exchanges before and after it. It is that operator's Collector.
type stage struct {
	operator.Operator
	shard *Shard
	index int
	batch exchange.Batch
	// in is nil in the first stage. out and writer are nil in the last.
	in, out *stored.Exchange
	writer  *exchange.Writer
	catchUp catchUpTracker // the first stage uses that of the inputTracker
}

func newStage(s *Shard, index int, op operator.Operator) *stage {
	st := &stage{Operator: op, shard: s, index: index}
	metadata, count := s.input.metadata, s.config.Count
	if index > 0 {
		st.in = metadata.Exchanges[index-1]
	}
	if index == len(s.config.Plan.Stages)-1 {
		return st
	}
	if index == len(metadata.Exchanges) {
		added := &stored.Exchange{Sent: make([]int64, count), Received: make([]int64, count), SentProgress: st.describeProgress()}
		for range count { // only state of the first release, which had one shard, has progress and no exchange
			added.ReceivedProgress = append(added.ReceivedProgress, added.SentProgress)
		}
		metadata.Exchanges = append(metadata.Exchanges, added)
	}
	st.out = metadata.Exchanges[index]
	st.writer = exchange.NewWriter(index+1, s.config.Index, st.out.Sent, st.send)
	return st
}

func (st *stage) apply(b *stored.Batch) error {
	width := st.shard.config.Plan.CountInputs(st.index)
	process := func() error { return st.ProcessBatch(&st.batch, st.getProgress(), st) }
	if st.in == nil {
		return st.shard.input.applyBatch(b, &st.batch, width, process)
	}
	if expected := st.in.Received[b.Source]; b.From != expected {
		return fmt.Errorf("%w: shard %d has sent batch %d, and %d was expected", ErrInputLost, b.Source, b.From, expected)
	}
	st.in.Received[b.Source] = b.To
	if err := st.batch.Decode(b, 0, width); err != nil {
		return err
	}
	err := process()
	if b.Progress != nil {
		st.in.ReceivedProgress[b.Source] = b.Progress
	}
	return err
}

// checkCaughtUp compares a later stage's offsets with the input's end offsets.
func (st *stage) checkCaughtUp() {
	if st.in == nil {
		return
	}
	previous := st.shard.stages[st.index-1]
	if previous.GetCommitPriority(previous.getProgress()) != operator.Blocked { // as it is while it migrates its rows
		st.catchUp.latest = st.shard.input.catchUp.latest
		st.catchUp.update(st.getNextOffset)
	}
}

// isIdle reports whether time follows the wall clock.
func (st *stage) isIdle() bool {
	if st.in == nil {
		return st.shard.input.isIdle()
	}
	return !slices.ContainsFunc(st.in.ReceivedProgress, func(p *stored.StageProgress) bool { return !p.Idle })
}

func (st *stage) getProgress() operator.Progress {
	in := &st.shard.input
	progress := operator.Progress{
		Now: in.now, Watermark: in.metadata.Watermark, CleanupTime: in.metadata.CleanupTime, Passed: in.watermarks.passed,
		CaughtUpAt: in.getCaughtUpAt(), IsBacklogged: in.isBacklogged(),
	}
	if st.in == nil {
		progress.FireTime = in.watermarks.getFireTime(in.now, in.isIdle())
	} else {
		progress.Watermark, progress.CleanupTime, progress.FireTime, progress.Passed = eventtime.Forever, eventtime.Forever, eventtime.Forever, eventtime.Never
		progress.CaughtUpAt = st.catchUp.reached.Asked
		progress.IsBacklogged = in.now.Sub(progress.CaughtUpAt) > backlogDelay
		for _, upstream := range st.in.ReceivedProgress {
			limit := upstream.Watermark
			if upstream.Idle && !progress.IsBacklogged { // a shard that is down cannot send that it is no longer idle
				limit = max(limit, in.now.Add(-in.plan.Window.Lateness).UnixNano())
			}
			progress.Watermark, progress.CleanupTime = min(progress.Watermark, upstream.Watermark), min(progress.CleanupTime, upstream.CleanupTime)
			progress.FireTime = min(progress.FireTime, limit)
		}
	}
	if replay := st.shard.replay; replay != nil {
		progress.FireTime, progress.IsReplay, progress.IsFinished = replay.limit, true, replay.isFinished
	}
	return progress
}

// getNextOffset returns the offset below which the stage has had all that comes of an input partition.
func (st *stage) getNextOffset(partition int) int64 {
	if st.in == nil {
		return st.shard.input.getNextOffset(partition)
	}
	offset := eventtime.Forever
	for _, upstream := range st.in.ReceivedProgress {
		if partition >= len(upstream.NextOffsets) {
			return 0
		}
		offset = min(offset, upstream.NextOffsets[partition])
	}
	return offset
}

func (st *stage) describeProgress() *stored.StageProgress {
	progress := st.getProgress()
	described := &stored.StageProgress{Watermark: progress.Watermark, CleanupTime: progress.CleanupTime, Idle: st.isIdle()}
	for partition := range st.shard.input.metadata.Sources {
		described.NextOffsets = append(described.NextOffsets, st.getNextOffset(partition))
	}
	return described
}

func (st *stage) hasUnsentProgress() bool {
	return st.out != nil && !proto.Equal(st.describeProgress(), st.out.SentProgress)
}

// sendLocalRows applies the rows for this shard's next stage, so that its live view need not wait for a commit.
func (st *stage) sendLocalRows() {
	if st.out != nil {
		st.writer.Flush(st.shard.config.Index, st.describeProgressIfChanged(st.out.ReceivedProgress[st.shard.config.Index]))
	}
}

func (st *stage) describeProgressIfChanged(last *stored.StageProgress) *stored.StageProgress {
	if progress := st.describeProgress(); !proto.Equal(progress, last) {
		return progress
	}
	return nil
}

// sendAll ends every batch, for a commit.
func (st *stage) sendAll() {
	if st.out == nil {
		return
	}
	st.sendLocalRows()
	progress := st.describeProgressIfChanged(st.out.SentProgress)
	for shard := range st.shard.config.Count {
		if shard != st.shard.config.Index {
			st.writer.Flush(shard, progress)
		}
	}
	if progress != nil {
		st.out.SentProgress = progress
	}
}

func (st *stage) send(shard int, b *stored.Batch) {
	s := st.shard
	if shard == s.config.Index {
		s.store.Fail(s.stages[st.index+1].apply(b))
		return
	}
	if s.commit.Batches == nil {
		s.commit.Batches = make([][]stored.Entry, s.config.Count)
	}
	encoded := stored.Append(nil, b)
	s.commit.Batches[shard] = append(s.commit.Batches[shard], stored.Entry{Value: encoded})
	s.batchBytes += len(encoded)
}

// Emit implements operator.Collector.
func (st *stage) Emit(kind exchange.Kind, key []byte, row *accumulator.Event) {
	st.writer.Add(kind, key, row)
}

// Write implements operator.Collector.
func (st *stage) Write(results ...stored.Entry) {
	if commit := &st.shard.commit; commit.Results == nil {
		commit.Results = slices.Clip(results)
	} else {
		commit.Results = append(commit.Results, results...)
	}
}

// Account implements operator.Collector.
func (st *stage) Account(counted, filtered int) { st.shard.input.account(counted, filtered) }

// Reject implements operator.Collector.
func (st *stage) Reject(partition int32, reject *stored.Reject) {
	st.shard.input.reject(partition, reject)
}
