// Package executor runs one shard of a plan: its part of every stage, with one state store and one commit.
// It is a state machine that is told the time. Package actors/shard gives it batches, and stores its commits.
//
// Invariants:
//   - Each record is counted, filtered or rejected once, in the commit that has its effect on the first stage's state.
//   - Rows for another shard leave only in a commit. Rows for this one are applied at once, and share that commit.
//   - A later stage's time is the least that the shards before it have sent in band, after their rows.
//   - While an operator is blocked, the shard takes no batch.
package executor

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"troupe/codecs/stored"
	"troupe/engine/eventtime"
	"troupe/engine/operator"
	"troupe/engine/operator/normalize"
	"troupe/engine/operator/process"
	"troupe/engine/operator/window"
	"troupe/engine/plan"
	"troupe/engine/state"
)

const (
	commitInterval = 200 * time.Millisecond
	// Rows for another shard are committed this soon, unless there is a backlog.
	exchangeInterval = 20 * time.Millisecond
	// A commit starts early at this many bytes of new state and rows for other shards, or at this many rejects.
	maxUnsavedBytes, maxUnsavedRejects = 1 << 20, 10_000
	// When there has been no commit for this long, the state that only waits for late events leaves memory.
	idleEvictionDelay = 2 * time.Second
)

// Config is what a Shard runs.
type Config struct {
	Plan *plan.Plan
	// Function is for a plan.Process stage.
	Function *process.KeyedProcessFunction
	// Index is the shard's number among Count. A Count of zero is one.
	Index, Count int
	// WholeFrom is the event time from which the input is known to be whole, or eventtime.Never.
	WholeFrom int64
	// InputFrom is the offset at which each partition started for this pipeline, if not 0.
	InputFrom []int64
	// StartWorker gives a window bucket its worker. It may be nil.
	StartWorker func(start time.Time) window.Worker
}

// Commit is what must be stored as one unit, together with the position of the batches applied.
// It is valid until the next PrepareCommit.
type Commit struct {
	Results, Rejects []stored.Entry
	// Batches has the encoded batches for each other shard, if the plan has several stages.
	Batches [][]stored.Entry
	// State has the entries that changed. A nil value deletes its key.
	State []stored.Entry
}

// Shard is not safe for concurrent use. After an error it must be restored anew.
type Shard struct {
	config Config
	store  *state.Store
	input  inputTracker
	stages []*stage
	commit Commit // the one to come
	// batchBytes is the size of commit.Batches.
	batchBytes int
	metadata   *stored.CheckpointMetadata
	// replay, if set, overrides the progress.
	replay      *replayProgress
	evictedIdle int64 // the commit before which the idle state was last evicted
}

type replayProgress struct {
	limit      int64
	isFinished bool
}

// NewShard returns a shard that goes on from what store has restored.
func NewShard(config Config, store *state.Store, now time.Time) (*Shard, error) {
	config.Count = max(config.Count, 1)
	s := &Shard{config: config, store: store}
	if err := s.input.restore(config, store); err != nil {
		return nil, err
	}
	store.CheckpointID = s.input.metadata.Sequence + 1
	context := operator.Context{Plan: config.Plan, State: store, Metadata: s.input.metadata, WholeFrom: config.WholeFrom, ShardCount: config.Count}
	if config.Plan.IgnoresWholeFrom() { // a window then has the rows that the input has, however old they are
		context.WholeFrom = eventtime.Never
	}
	for index, planned := range config.Plan.Stages {
		s.stages = append(s.stages, newStage(s, index, newOperator(planned.Operator, config, context, now)))
	}
	s.input.markSaved()
	s.metadata = s.describeMetadata()
	return s, store.FinishRestore()
}

func newOperator(kind plan.OperatorKind, config Config, context operator.Context, now time.Time) operator.Operator {
	switch kind {
	case plan.Normalize:
		return normalize.New(context)
	case plan.Process:
		return process.New(context, config.Function, now)
	}
	return window.New(context, config.StartWorker)
}

// GetOperator returns a stage's operator.
func (s *Shard) GetOperator(stage int) operator.Operator { return s.stages[stage].Operator }

func (s *Shard) getLastStage() *stage { return s.stages[len(s.stages)-1] }

// Apply takes a batch for any stage. The shard must not be blocked.
func (s *Shard) Apply(b *stored.Batch, now time.Time) error {
	s.input.now = now
	if int(b.Stage) >= len(s.stages) {
		return errors.New("a batch is for a stage that the plan does not have")
	}
	err := s.stages[b.Stage].apply(b)
	s.propagate()
	s.store.Evict()
	return cmp.Or(err, s.store.Err())
}

// Observe takes the end offsets of the input, as of some time before now.
func (s *Shard) Observe(ends EndOffsets, now time.Time) {
	s.input.observe(ends, now)
	s.propagate()
	if s.evictedIdle != s.store.CheckpointID && s.store.UnsavedBytes() == 0 && now.Sub(time.Unix(0, s.metadata.Made)) >= idleEvictionDelay {
		s.evictedIdle = s.store.CheckpointID
		s.store.EvictIdle(true)
	}
}

// propagate shows each stage its progress, and hands on the rows that stay in this shard.
func (s *Shard) propagate() {
	for _, stage := range s.stages {
		stage.checkCaughtUp()
		if observer, ok := stage.Operator.(operator.Observer); ok {
			observer.ObserveProgress(stage.getProgress(), stage)
		}
		stage.sendLocalRows()
	}
}

// SetReplayLimit makes the caller, and not the input, say up to when windows are written and timers fire.
// isFinished tells that there will be no more input.
func (s *Shard) SetReplayLimit(limit int64, isFinished bool) {
	s.replay = &replayProgress{limit, isFinished}
	s.propagate()
}

func (s *Shard) getCommitPriority() (demand operator.CommitPriority) {
	for _, stage := range s.stages {
		demand = max(demand, stage.GetCommitPriority(stage.getProgress()))
	}
	return demand
}

func (s *Shard) countUnsentBytes() int {
	bytes := s.batchBytes
	for _, stage := range s.stages[:len(s.stages)-1] {
		bytes += stage.writer.Bytes()
	}
	return bytes
}

// HasUnsentRows reports whether another shard waits for rows that only a commit sends.
func (s *Shard) HasUnsentRows() bool { return s.countUnsentBytes() > 0 }

// IsDirty reports whether PrepareCommit has anything to store.
func (s *Shard) IsDirty(now time.Time) bool {
	s.input.now = now
	return s.input.hasMoved() || s.store.UnsavedBytes() > 0 || s.store.Err() != nil || s.getCommitPriority() > operator.NotNeeded ||
		slices.ContainsFunc(s.stages, (*stage).hasUnsentProgress)
}

// IsFull reports whether the shard should be given no more batches until it has been flushed.
func (s *Shard) IsFull() bool {
	return s.store.UnsavedBytes()+s.countUnsentBytes() > maxUnsavedBytes || len(s.input.rejects) > maxUnsavedRejects || s.getCommitPriority() >= operator.Urgent
}

// IsBlocked reports whether it must be.
func (s *Shard) IsBlocked() bool { return s.getCommitPriority() == operator.Blocked }

// GetCommitInterval returns how long after the last commit the next is due, unless the shard is full.
func (s *Shard) GetCommitInterval() time.Duration {
	switch {
	case s.config.Function != nil:
		return s.config.Function.CommitEvery
	case s.HasUnsentRows() && !s.input.isBacklogged():
		return exchangeInterval
	}
	return commitInterval
}

// PrepareCommit does what is due, and returns the commit. If more is true, the commit filled up and more is due.
func (s *Shard) PrepareCommit(now time.Time) (c Commit, more bool, err error) {
	s.input.now = now
	for _, stage := range s.stages {
		// While a stage is unfinished, the next lacks some of its rows.
		more = more || stage.AdvanceTime(stage.getProgress(), stage)
		stage.sendAll()
		stage.Checkpoint()
	}
	c, s.commit, s.batchBytes = s.commit, Commit{}, 0
	c.State, err = s.store.Checkpoint()
	c.Rejects = s.input.takeRejects()
	c.State = append(c.State, s.input.encodeMetadata(len(c.Results)))
	s.metadata = s.describeMetadata()
	return c, more, err
}

// NotifyCommitted is told that the last PrepareCommit is stored.
func (s *Shard) NotifyCommitted() {
	for _, stage := range s.stages {
		if observer, ok := stage.Operator.(operator.Observer); ok {
			observer.NotifyCommitted()
		}
	}
}

// Watch starts to follow the live view.
func (s *Shard) Watch(byBucket bool) operator.Watcher {
	return s.getLastStage().Operator.(operator.View).Watch(byBucket)
}

// Usage returns how much state the shard has.
func (s *Shard) Usage() operator.Usage {
	usage := s.getLastStage().Operator.(operator.View).GetUsage()
	usage.Bytes, usage.DiskBytes = s.store.Size(), s.store.DiskSize()
	return usage
}

// Metadata returns the accounting as of the last PrepareCommit, with the offsets and times that the last stage had reached.
// The caller must not change it.
func (s *Shard) Metadata() *stored.CheckpointMetadata { return s.metadata }

func (s *Shard) describeMetadata() *stored.CheckpointMetadata {
	if len(s.stages) == 1 {
		return s.input.saved
	}
	metadata, last := proto.CloneOf(s.input.saved), s.getLastStage()
	progress := last.getProgress()
	metadata.Watermark, metadata.CleanupTime, metadata.Exchanges = progress.Watermark, progress.CleanupTime, nil
	for partition, source := range metadata.Sources {
		source.NextOffset = last.getNextOffset(partition)
	}
	return metadata
}

// WrittenTo returns the time up to which every window is written, for the input that Metadata has. Call it after a PrepareCommit.
func (s *Shard) WrittenTo() int64 {
	last := s.getLastStage()
	if s.config.Function == nil && s.getCommitPriority() > operator.NotNeeded {
		return eventtime.Never
	}
	return last.getProgress().FireTime
}

// CaughtUpAt returns the last time as of which the live view has had all that comes of the input, or zero.
func (s *Shard) CaughtUpAt() time.Time { return s.getLastStage().getProgress().CaughtUpAt }

// SlowestEventTime returns the event time of the slowest partition that has unread records, or eventtime.Forever.
func (s *Shard) SlowestEventTime() int64 { return s.input.watermarks.slowestEventTime() }

// HeldBy returns the partition that holds the watermark back, or -1 if all are idle.
func (s *Shard) HeldBy() int { return s.input.watermarks.heldBy }
