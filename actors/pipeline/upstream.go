package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cenkalti/backoff/v5"

	"troupe/cluster/catalog"
	"troupe/codecs/stored"
	"troupe/engine/definition"
	"troupe/engine/plan"
	"troupe/storage/log"
)

// This file relates roll-ups to the pipelines whose results they read.

// upstream is what the catalog says of the pipeline whose results a roll-up reads.
type upstream struct {
	name string
	// build is its newest, which has no definition between a reset and its next start. It is nil if none has run.
	build *stored.Pipeline
	// wasReset means that its results have been deleted, by a reset or a takeover, since the roll-up's active build began.
	wasReset bool
}

func isRollUp(settings *stored.Definition) bool {
	return settings.GetChanges() == int32(definition.Results)
}

// deletesResults reports whether the records below a build's ResultsFrom and RejectsFrom are deleted for it.
func deletesResults(build *stored.Pipeline) bool {
	return build.Definition == "" || build.ReplacesResults
}

func getUpstream(state *catalog.State, rollUp *stored.Definition) (u upstream) {
	if !isRollUp(rollUp) {
		return u
	}
	for _, activation := range state.ListActivations() {
		build := activation.Build
		if activation.Name == rollUp.Name {
			u.wasReset = false
		} else if build.To == rollUp.From {
			u.name, u.build = activation.Name, build
			hadResults := slices.ContainsFunc(build.ResultsFrom, func(offset int64) bool { return offset > 0 })
			u.wasReset = u.wasReset || (deletesResults(build) && hadResults)
		}
	}
	return u
}

func findUpstream(ctx context.Context, l log.Log, plan *plan.Plan) (upstream, error) {
	if plan.Changes != definition.Results {
		return upstream{}, nil
	}
	state, err := catalog.Load(ctx, l)
	if err != nil {
		return upstream{}, err
	}
	return getUpstream(state, plan.Encode()), nil
}

// checkUpstream refuses a roll-up that has counted results which have since been deleted, since nothing retracts those.
// It accepts one that is being rebuilt.
func checkUpstream(state *catalog.State, plan *plan.Plan) error {
	u := getUpstream(state, plan.Encode())
	if !u.wasReset || state.Get(plan.Name).Next != nil {
		return nil
	}
	return fmt.Errorf("%w: pipeline %s has been reset, and its roll-up %s still has the old rows. "+
		"Run `troupe reset %[3]s` too, or to keep its results, set its `to:` to a new topic", ErrRefused, u.name, plan.Name)
}

// awaitUpstream is findUpstream once a pipeline that was reset has started again.
func awaitUpstream(ctx context.Context, l log.Log, plan *plan.Plan) (upstream, error) {
	policy := backoff.NewExponentialBackOff()
	policy.InitialInterval = startingFor / 100
	return backoff.Retry(ctx, func() (upstream, error) {
		u, err := findUpstream(ctx, l, plan)
		if err == nil && u.build != nil && u.build.Definition == "" {
			err = errors.New("waiting for pipeline " + u.name + " to start")
		}
		return u, err
	}, backoff.WithBackOff(policy), backoff.WithMaxElapsedTime(2*startingFor))
}

// listRollUps returns the pipelines whose target reads the results in topic. With allLevels, their own roll-ups follow.
func listRollUps(state *catalog.State, topic string, allLevels bool) (names []string) {
	for topics := []string{topic}; len(topics) > 0; topics = topics[1:] {
		for _, name := range state.ListNames() {
			settings := state.Get(name).GetTarget().GetSettings()
			if !isRollUp(settings) || settings.From != topics[0] || slices.Contains(names, name) {
				continue
			}
			names = append(names, name)
			if allLevels {
				topics = append(topics, settings.To)
			}
		}
	}
	return names
}

// findChangingUpstream returns a pipeline that is being rebuilt and that a roll-up depends on at any level, or "".
func findChangingUpstream(state *catalog.State, rollUp *stored.Definition) string {
	for _, name := range state.ListNames() {
		entry := state.Get(name)
		if entry.GetPhase() != stored.Phase_LIVE && name != rollUp.Name &&
			slices.Contains(listRollUps(state, entry.GetTarget().To, true), rollUp.Name) {
			return name
		}
	}
	return ""
}

// findReplacedUpstream returns the pipeline whose results are no longer those that a roll-up's active build has
// counted, or are about not to be. Otherwise it returns "".
func findReplacedUpstream(state *catalog.State, rollUp *stored.Definition) string {
	u := getUpstream(state, rollUp)
	next := state.Get(u.name).Next
	if u.wasReset || (next.GetPhase() == stored.Phase_SWITCHING && next.ReplacesResults && next.To == rollUp.From) {
		return u.name
	}
	return ""
}

// pausableLog is the log of a roll-up's sources. Once isPaused is true its readers return nothing, and no error either,
// so that the build neither mixes the results of two upstream builds nor fails over the deleted ones.
type pausableLog struct {
	log.Log
	isPaused func() bool
}

func (l pausableLog) Resume(topic string, partition int32, from log.Position) (log.Reader, error) {
	reader, err := l.Log.Resume(topic, partition, from)
	if err != nil {
		return nil, err
	}
	return pausableReader{reader, l.isPaused}, nil
}

type pausableReader struct {
	log.Reader
	isPaused func() bool
}

func (r pausableReader) Next(ctx context.Context) (log.Fetch, error) {
	fetch, err := r.Reader.Next(ctx)
	if !r.isPaused() {
		return fetch, err
	}
	<-ctx.Done()
	return log.Fetch{}, ctx.Err()
}
