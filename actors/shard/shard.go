// Package shard is the actor that owns some of a pipeline's keys: their state, their results and their commits.
package shard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"troupe/actors/bucket"
	"troupe/actors/tree"
	"troupe/codecs/peer"
	"troupe/codecs/stored"
	"troupe/engine/eventtime"
	"troupe/engine/executor"
	"troupe/engine/operator"
	"troupe/engine/operator/process"
	"troupe/engine/operator/window"
	"troupe/engine/plan"
	"troupe/engine/state"
	"troupe/storage/log"
	"troupe/storage/statedb"
)

const trimEvery = 10 * time.Second

// Config is a shard's surroundings.
type Config struct {
	Plan *plan.Plan
	// Function is nil for a shard of windows.
	Function  *process.KeyedProcessFunction
	Log       log.Log
	Lease     log.Lease
	Transport tree.Transport
	// ShardCount, WholeFrom and InputFrom are as in executor.Config.
	ShardCount int
	WholeFrom  int64
	InputFrom  []int64
	// Memory returns the bytes of state past which it goes to StateDB.
	Memory  func() int
	StateDB *statedb.DB
	// Generation is added to the log's, so that a shard of a new build follows those of the old.
	Generation int64
	// Opening, if set, returns records for the shard's very first commit.
	Opening func(context.Context) ([]log.Write, error)
	// WrapStore, if set, is called each time that the shard has opened its store.
	WrapStore StoreWrapper
	// The numbers of partitions of the output topics.
	Results, Rejects int32
	// Report is told of each commit, and Align of each step in event time. Neither may wait.
	Report func(*Status)
	Align  func(slowest int64)
}

// StoreWrapper returns the store that a shard is to commit through. Position is that of the last commit.
type StoreWrapper func(c *tree.Context, store log.Store, position int64) (log.Store, error)

// Status is a shard's committed progress.
type Status struct {
	Metadata   *stored.CheckpointMetadata `json:"head"`
	Generation int64                      `json:"generation"`
	// WrittenTo is the time up to which all windows are written, for the input that Metadata has.
	WrittenTo int64          `json:"written_to"`
	HeldBy    int            `json:"held_by"`
	Usage     operator.Usage `json:"usage"`
	// Delay is a moving mean of how old the newest event of a batch is when the shard has it.
	Delay time.Duration `json:"delay"`
}

// Ends tells the shard the end offsets of the input partitions. It is also the shard's only clock tick.
type Ends = executor.EndOffsets

// Drain asks the shard to commit what it has and take no more.
type Drain struct{}

type committed struct{}

// commitDue wakes the shard at the end of a commit interval.
type commitDue struct{}

// Spec describes the actor.
func Spec(config Config) tree.Spec {
	return tree.Spec{Name: strconv.Itoa(int(config.Lease.Partition())), Kind: "shard", New: func() tree.Actor { return &shard{Config: config} }}
}

type shard struct {
	Config
	store    log.Store
	reader   log.Reader
	state    *executor.Shard
	disk     *statedb.Disk
	live     live
	problems problemLog

	commitTimer   tree.Timer
	commitTimerAt time.Time
	credit        tree.Credit
	holding       bool // the reader's credit
	// unapplied is a fetch that waits while the shard is blocked.
	unapplied             log.Fetch
	drained               bool
	position              int64
	flushed               int64 // the position as of the last commit
	status                Status
	committing            chan error // the outcome of the commit under way, or nil
	more                  bool       // windows are due that the last commit had no room for
	committedAt, nextTrim time.Time
}

func (s *shard) Start(c *tree.Context) error {
	s.disk = s.StateDB.NewDisk()
	restoredState, percent := state.NewStore(state.Options{Memory: s.Memory, Disk: s.disk}), -1
	store, restored, err := s.Lease.Open(c, func(entry stored.Entry, share float64) {
		restoredState.Restore(entry)
		if now := int(100 * share); now > percent {
			percent = now
			c.Note(fmt.Sprintf("restoring: %d%%", percent))
		}
	})
	if err != nil {
		return err
	}
	s.store, s.position, s.flushed = store, restored.Position, restored.Position
	if s.WrapStore != nil {
		store, err = s.WrapStore(c, store, s.position)
		if err != nil {
			return err
		}
		s.store = store
	}
	s.state, err = executor.NewShard(executor.Config{
		Plan: s.Plan, Function: s.Function, Index: int(s.Lease.Partition()), Count: s.ShardCount, WholeFrom: s.WholeFrom, InputFrom: s.InputFrom,
		StartWorker: func(start time.Time) window.Worker { return bucket.Spawn(c, start) },
	}, restoredState, time.Now())
	if err == nil && s.Opening != nil && s.state.Metadata().Sequence == 0 {
		err = s.commitOpening(c)
	}
	if err != nil {
		return err
	}
	if s.reader, err = s.Log.Read(s.Lease.Topic(), s.Lease.Partition(), s.position); err != nil {
		return err
	}
	c.Note("")
	s.status = Status{Metadata: s.state.Metadata(), Generation: s.Generation + restored.Generation, WrittenTo: eventtime.Never, HeldBy: -1, Usage: s.state.Usage()}
	s.report()
	s.live = newLive(c, s)
	s.problems = problemLog{plan: s.Plan, logger: c.Logger(), since: time.Now(), logsFields: true}
	s.credit, s.commitTimer = tree.NewCredit(1), c.NewTimer(commitDue{})
	tree.Pump(c, s.credit, s.reader.Next)
	return nil
}

// commitOpening stores state too, so that it happens once.
func (s *shard) commitOpening(ctx context.Context) error {
	writes, err := s.Opening(ctx)
	if err != nil {
		return err
	}
	commit, err := s.flush(time.Now())
	if err != nil {
		return err
	}
	commit.Writes = append(commit.Writes, writes...)
	defer s.state.NotifyCommitted()
	return s.store.Commit(ctx, commit)
}

func (s *shard) Receive(c *tree.Context, message any) (err error) {
	now := time.Now()
	switch message := message.(type) {
	case log.Fetch:
		s.unapplied, s.holding = message, true
	case Ends:
		s.observe(message, now)
	case *peer.Pull:
		s.live.pull(message, now)
	case committed:
		err = s.finishCommit()
	case Drain:
		return s.drain(c, now)
	}
	if err == nil && s.holding && !s.drained {
		err = s.apply(now)
	}
	if err != nil || s.drained {
		return err
	}
	s.Align(s.state.SlowestEventTime())
	return errors.Join(s.live.answer(now), s.advance(c, now))
}

// apply takes the fetch in hand, unless the shard is blocked. Only a flush blocks it.
func (s *shard) apply(now time.Time) error {
	if s.unapplied.Next == 0 || s.state.IsBlocked() {
		return nil
	}
	for _, record := range s.unapplied.Records {
		batch, err := stored.DecodeBatch(record.Value)
		if err == nil {
			err = s.state.Apply(batch, now)
		}
		if err != nil {
			return err
		}
		if batch.Stage == 0 && len(batch.Events) > 0 && batch.Clock > eventtime.Never {
			delay := now.Sub(time.Unix(0, batch.Clock))
			s.status.Delay = cmp.Or(s.status.Delay, delay)/8*7 + delay/8
		}
	}
	s.position, s.unapplied = s.unapplied.Next, log.Fetch{}
	return nil
}

func (s *shard) observe(ends Ends, now time.Time) {
	s.state.Observe(ends, now)
	s.problems.check(s.state.Metadata(), now)
	s.live.dropSilentWatchers(now)
	if s.status.HeldBy = s.state.HeldBy(); s.committing == nil && !s.dirty(now) {
		s.status.WrittenTo = s.state.WrittenTo()
		s.report()
	}
}

// dirty counts `more` even if nothing is due any longer, because only a flush clears it.
func (s *shard) dirty(now time.Time) bool {
	return s.more || s.position != s.flushed || s.state.IsDirty(now)
}

// advance starts a commit when one is due, and lets the reader go on unless output is falling behind.
// Batches are applied while a commit is under way.
func (s *shard) advance(c *tree.Context, now time.Time) error {
	if s.committing == nil {
		dueAt := s.committedAt.Add(s.state.GetCommitInterval())
		isDue := s.more || s.state.IsFull() || !now.Before(dueAt)
		if isDue && s.dirty(now) {
			if err := s.startCommit(c, now); err != nil {
				return err
			}
		} else if !isDue && s.state.HasUnsentRows() && !dueAt.Equal(s.commitTimerAt) { // which must not wait for the next Ends
			s.commitTimerAt = dueAt
			s.commitTimer.Set(dueAt.Sub(now))
		}
	}
	if s.holding && s.unapplied.Next == 0 && !s.more && !s.state.IsFull() {
		s.holding = false
		s.credit.Give()
	}
	return nil
}

func (s *shard) flush(now time.Time) (log.Commit, error) {
	commit, more, err := s.state.PrepareCommit(now)
	s.more, s.flushed = more, s.position
	s.status.Metadata, s.status.Usage, s.status.WrittenTo = s.state.Metadata(), s.state.Usage(), s.state.WrittenTo()
	if more {
		s.status.WrittenTo = eventtime.Never
	}
	partition := s.Lease.Partition() // so a key's revisions stay in order
	writes := []log.Write{{Topic: s.Plan.Rejects(), Partition: partition % s.Rejects, Entries: commit.Rejects}}
	if len(commit.Results) > 0 {
		writes = append(writes, log.Write{Topic: s.Plan.To, Partition: partition % s.Results, Entries: commit.Results})
	}
	for shard, batches := range commit.Batches {
		writes = append(writes, log.Write{Topic: s.Lease.Topic(), Partition: int32(shard), Entries: batches})
	}
	return log.Commit{Position: s.position, State: commit.State, Writes: writes}, err
}

func (s *shard) startCommit(c *tree.Context, now time.Time) error {
	commit, err := s.flush(now)
	if err != nil {
		return err
	}
	outcome, trim := make(chan error, 1), !now.Before(s.nextTrim)
	if s.committing, s.committedAt = outcome, now; trim {
		s.nextTrim = now.Add(trimEvery)
	}
	c.Go(func() error {
		err := s.store.Commit(c, commit)
		outcome <- err
		c.Self().Send(committed{})
		if err == nil && trim {
			if err := s.Log.Trim(c, s.Lease.Topic(), s.Lease.Partition(), commit.Position); err != nil && c.Err() == nil {
				c.Logger().Warn("could not delete batches that are done with", "error", err)
			}
		}
		return nil
	})
	return nil
}

func (s *shard) finishCommit() error {
	if s.committing == nil {
		return nil
	}
	if err := <-s.committing; err != nil {
		return err
	}
	s.committing = nil
	s.state.NotifyCommitted()
	s.report()
	return nil
}

func (s *shard) drain(c *tree.Context, now time.Time) error {
	s.drained = true
	if err := s.finishCommit(); err != nil || !s.dirty(now) {
		return err
	}
	if err := s.startCommit(c, now); err != nil {
		return err
	}
	return s.finishCommit()
}

func (s *shard) report() { s.Report(new(s.status)) }

func (s *shard) Stop() {
	s.Align(eventtime.Forever)
	s.live.stop()
	if s.reader != nil {
		s.reader.Close()
	}
	if s.store != nil {
		s.store.Close()
	}
	if s.disk != nil {
		s.disk.Close()
	}
}
