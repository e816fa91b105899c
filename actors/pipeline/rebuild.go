package pipeline

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"troupe/cluster/catalog"
	"troupe/codecs/stored"
	"troupe/engine/eventtime"
	"troupe/engine/plan"
	"troupe/storage/log"
)

const (
	// A build has caught up once it commits the input's end offsets within this time of their being sampled.
	maxTakeoverLag = 3 * time.Second
	// readerTimeout is how long the deletion of old results waits for the rules and actors that have not read them.
	readerTimeout = 30 * time.Second
	stepTimeout   = 20 * time.Second
)

// Rebuilder takes rebuilds through their phases. Every node runs one, with no leader: each step is idempotent, and
// ends with a compare-and-set of the catalog. Records are deleted only below offsets that the catalog has.
type Rebuilder struct {
	Log     log.Log
	Catalog *catalog.Catalog
	Logger  *slog.Logger
	// Summarize adds up a stage's shards on all nodes.
	Summarize func(context.Context, *Pipeline) *Summary

	attempts map[string]*attempt // by pipeline; only Advance uses it
	failures sync.Map            // pipeline → the error of its last step
}

// Scope is what the configuration of one node has.
type Scope struct {
	Pipelines []string
	Topics    map[string]log.Topic
	// Stages are those that run on the node, keyed stages and rebuilds included.
	Stages  []*Pipeline
	Compile func(*stored.Definition) (*plan.Plan, error)
}

// attempt is what a node remembers of one phase of one build. Losing it only repeats work.
type attempt struct {
	generation string
	phase      stored.Phase
	goal       []int64 // end offsets of the input
	goalTime   time.Time
	fenceTime  time.Time
}

// step is one call of Advance for one pipeline.
type step struct {
	*Rebuilder
	*attempt
	scope Scope
	name  string
	entry catalog.Entry
}

// Advance takes at most one step for each pipeline in scope. Calls must not overlap.
// The node's stages must be those of state.
func (r *Rebuilder) Advance(ctx context.Context, state *catalog.State, scope Scope) {
	for _, name := range scope.Pipelines {
		entry := state.Get(name)
		s := step{Rebuilder: r, attempt: r.getAttempt(name, entry.GetTarget()), scope: scope, name: name, entry: entry}
		err := s.run(ctx)
		if err == nil || ctx.Err() != nil {
			r.failures.Delete(name)
			continue
		}
		previous, _ := r.failures.Swap(name, err.Error())
		if previous != err.Error() {
			r.Logger.Warn("a rebuild is held up", "pipeline", name, "error", err)
		}
	}
}

func (r *Rebuilder) getAttempt(name string, target *stored.Pipeline) *attempt {
	if r.attempts == nil {
		r.attempts = map[string]*attempt{}
	}
	a := r.attempts[name]
	if a == nil || a.generation != target.GetGeneration() || a.phase != target.GetPhase() {
		a = &attempt{generation: target.GetGeneration(), phase: target.GetPhase()}
		r.attempts[name] = a
	}
	return a
}

func (s step) run(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	switch s.phase {
	case stored.Phase_WAITING:
		err = s.begin(ctx)
	case stored.Phase_BUILDING:
		err = s.switchIfCaughtUp(ctx)
	case stored.Phase_SWITCHING:
		err = s.activate(ctx)
	case stored.Phase_TRIMMING:
		err = s.trim(ctx)
	case stored.Phase_PUBLISHING:
		err = s.finishIfPublished(ctx)
	}
	return errors.Join(err, s.deleteRetired(ctx))
}

// update replaces the entry with what edit returns, unless the target build has left the step's phase.
func (s step) update(ctx context.Context, edit func(*catalog.Transaction, catalog.Entry) (catalog.Entry, error)) error {
	return s.Catalog.Update(ctx, func(transaction *catalog.Transaction) error {
		entry := transaction.Get(s.name)
		if entry.GetTarget().GetGeneration() != s.generation || entry.GetPhase() != s.phase {
			return nil
		}
		entry, err := edit(transaction, entry)
		if err == nil {
			transaction.Put(s.name, entry)
		}
		return err
	})
}

func (s step) setPhase(ctx context.Context, phase stored.Phase) error {
	return s.update(ctx, func(_ *catalog.Transaction, entry catalog.Entry) (catalog.Entry, error) {
		return entry.WithPhase(phase), nil
	})
}

// findCoordinatingStage returns the target build's stage if this node has its first shard, so that only one node polls.
func (s step) findCoordinatingStage() *Pipeline {
	for _, stage := range s.scope.Stages {
		if stage.Plan.Name == s.name && stage.Generation == s.generation && stage.ownsFirstShard() {
			return stage
		}
	}
	return nil
}

// begin fixes where the build starts in its input. A roll-up waits until its input is final.
func (s step) begin(ctx context.Context) error {
	if findChangingUpstream(s.Catalog.GetState(), s.entry.Next.Settings) != "" {
		return nil
	}
	return s.update(ctx, func(transaction *catalog.Transaction, entry catalog.Entry) (catalog.Entry, error) {
		if findChangingUpstream(transaction.State, entry.Next.Settings) != "" {
			return entry, nil
		}
		p, err := s.scope.Compile(entry.Next.Settings)
		if err != nil {
			return entry, err
		}
		input, _, _, err := EnsureTopics(ctx, s.Log, s.scope.Topics, p)
		if err != nil {
			return entry, err
		}
		entry = entry.WithTargetEdit(func(next *stored.Pipeline) {
			next.Phase = stored.Phase_BUILDING
			next.Began = time.Now().UnixNano()
			next.Made = next.Began
			err = locateInput(ctx, Config{Log: s.Log, Plan: p}, transaction.State, input, next)
		})
		return entry, err
	})
}

func (s step) switchIfCaughtUp(ctx context.Context) error {
	stage := s.findCoordinatingStage()
	if stage == nil || !s.hasCaughtUp(s.Summarize(ctx, stage)) {
		return nil
	}
	return s.update(ctx, func(transaction *catalog.Transaction, entry catalog.Entry) (catalog.Entry, error) {
		isTakingOver := func(rollUp string) bool { return transaction.Get(rollUp).IsTakingOver() }
		if findChangingUpstream(transaction.State, entry.Next.Settings) != "" ||
			slices.ContainsFunc(listRollUps(transaction.State, entry.Next.To, false), isTakingOver) {
			return entry, nil
		}
		isBlocked, err := needsApproval(ctx, s.Log, entry)
		if err != nil || isBlocked {
			return entry, err
		}
		return entry.WithPhase(stored.Phase_SWITCHING), nil
	})
}

func (s step) hasCaughtUp(summary *Summary) bool {
	if !summary.Complete || len(summary.ends) == 0 {
		return false
	}
	if s.goal == nil {
		s.goal, s.goalTime = summary.ends, time.Now()
	}
	for partition, end := range s.goal {
		if offsetIn(summary.nextOffsets, int32(partition)) < end {
			return false
		}
	}
	s.goal = nil
	return summary.hasWrittenDueWindows() && time.Since(s.goalTime) <= maxTakeoverLag
}

// hasWrittenDueWindows is false while some shard has no watermark yet, or has more rows than fit its last commit.
func (s *Summary) hasWrittenDueWindows() bool { return s.writtenTo > eventtime.Never || s.Counted == 0 }

// needsApproval reports whether the active build has written results that the operator has not agreed to lose.
// It can have, since a change to a pipeline that has no results yet is accepted without that agreement.
func needsApproval(ctx context.Context, l log.Log, entry catalog.Entry) (bool, error) {
	if entry.Next.ReplacesResults || entry.Next.To != entry.Build.To {
		return false, nil
	}
	return hasRecords(ctx, l, entry.Next.To)
}

// activate fences the old build, and stores the offsets at which its output ends.
func (s step) activate(ctx context.Context) error {
	if s.fenceTime.IsZero() {
		isFenced, err := s.fenceActiveBuild(ctx)
		if err != nil || !isFenced {
			return err
		}
		s.fenceTime = time.Now()
	}
	return s.update(ctx, func(transaction *catalog.Transaction, entry catalog.Entry) (catalog.Entry, error) {
		resultEnds, resultsErr := s.Log.Ends(ctx, entry.Next.To)
		rejectEnds, rejectsErr := s.Log.Ends(ctx, plan.RejectsOf(s.name))
		if resultsErr != nil || rejectsErr != nil {
			return entry, errors.Join(resultsErr, rejectsErr)
		}
		if entry.Next.ReplacesResults && time.Since(s.fenceTime) < readerTimeout {
			hasUnread, err := s.hasUnreadResults(ctx, transaction.State, resultEnds)
			if err != nil || hasUnread {
				return entry, err
			}
		}
		err := s.resetRollUps(ctx, transaction, entry.Next)
		if err != nil {
			return entry, err
		}
		entry = entry.WithTargetEdit(func(next *stored.Pipeline) {
			next.Phase = stored.Phase_TRIMMING
			next.Made = time.Now().UnixNano()
			next.ResultsFrom, next.RejectsFrom = resultEnds, rejectEnds
		})
		entry.Build, entry.Next = entry.Next, nil
		return entry, nil
	})
}

// resetRollUps gives the roll-ups in scope a rebuild on the results of upstream. If upstream deletes no results,
// a roll-up that has results of its own keeps them.
func (s step) resetRollUps(ctx context.Context, transaction *catalog.Transaction, upstream *stored.Pipeline) error {
	for _, name := range listRollUps(transaction.State, upstream.To, false) {
		entry := transaction.Get(name)
		hasResults, err := hasRecords(ctx, s.Log, entry.Build.To)
		if err != nil {
			return err
		}
		replace := (upstream.ReplacesResults || !hasResults) && slices.Contains(s.scope.Pipelines, name)
		if replace || entry.Next != nil {
			putReset(transaction, name, replace)
		}
	}
	return nil
}

// fenceActiveBuild deletes the active build's group and state once every node has left the group.
func (s step) fenceActiveBuild(ctx context.Context) (isFenced bool, err error) {
	name := groupName(s.name, s.entry.Build.Generation)
	groups, err := s.Log.Groups(ctx, func(group string) bool { return group == name })
	if err != nil || len(groups[name]) > 0 {
		return false, err
	}
	isBlocked, err := needsApproval(ctx, s.Log, s.entry)
	if err != nil {
		return false, err
	} else if isBlocked { // its last commit had its first results
		return false, s.setPhase(ctx, stored.Phase_BUILDING)
	}
	err = dropBuild(ctx, s.Log, s.name, s.entry.Build.Generation)
	if errors.Is(err, log.ErrInUse) {
		return false, nil
	}
	return err == nil, err
}

// hasUnreadResults reports whether a keyed stage has yet to read the old results. Deleting them would stop it.
func (s step) hasUnreadResults(ctx context.Context, state *catalog.State, ends []int64) (bool, error) {
	for _, stage := range s.scope.Stages {
		build := state.Get(stage.Plan.Name).Build
		if stage.Function == nil || stage.Plan.From != s.entry.Next.To || build == nil {
			continue
		}
		positions, err := s.Log.Positions(ctx, groupName(stage.Plan.Name, build.Generation), stage.Plan.From)
		if err != nil {
			return false, err
		}
		for partition := range int32(len(ends)) {
			if max(positions[partition], offsetIn(build.InputFrom, partition)) < ends[partition] {
				return true, nil
			}
		}
	}
	return false, nil
}

func (s step) trim(ctx context.Context) error {
	build := s.entry.Build
	if build.ReplacesResults {
		err := errors.Join(
			trimTopic(ctx, s.Log, build.To, build.ResultsFrom),
			trimTopic(ctx, s.Log, plan.RejectsOf(s.name), build.RejectsFrom),
		)
		if err != nil {
			return fmt.Errorf("deleting the old results: %w", err)
		}
	}
	return s.setPhase(ctx, stored.Phase_PUBLISHING)
}

func (s step) finishIfPublished(ctx context.Context) error {
	if s.findCoordinatingStage() == nil {
		return nil
	}
	progress, err := readPublishProgress(ctx, s.Log, s.name, s.entry.Build)
	if err != nil || slices.ContainsFunc(progress, func(shard *stored.PublishProgress) bool { return !shard.GetComplete() }) {
		return err
	}
	err = s.update(ctx, func(_ *catalog.Transaction, entry catalog.Entry) (catalog.Entry, error) {
		return entry.WithPhase(stored.Phase_LIVE).WithRetired(s.generation), nil
	})
	if err == nil {
		s.Logger.Info("a new build has taken over", "pipeline", s.name, "build", s.generation)
	}
	return err
}

func (s step) deleteRetired(ctx context.Context) error {
	for _, generation := range s.entry.RetiredGenerations {
		drop := dropBuild
		if generation == s.entry.Build.Generation {
			drop = dropStagingTopic
		}
		err := drop(ctx, s.Log, s.name, generation)
		if errors.Is(err, log.ErrInUse) { // a node has yet to stop it
			continue
		} else if err != nil {
			return fmt.Errorf("deleting the build %s: %w", generation, err)
		}
		err = s.Catalog.Update(ctx, func(transaction *catalog.Transaction) error {
			transaction.Put(s.name, transaction.Get(s.name).WithoutRetired(generation))
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
