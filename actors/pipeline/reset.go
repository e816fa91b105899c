package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"troupe/cluster/catalog"
	"troupe/codecs/stored"
	"troupe/engine/plan"
	"troupe/storage/log"
)

// Reset deletes a stage's state, results and rejects, so that it next starts anew. No node may be running it.
// If results is set, that earlier topic of its results is emptied, and not the present one.
func Reset(ctx context.Context, l log.Log, name, results string) error {
	state, err := catalog.Load(ctx, l)
	if err != nil {
		return err
	}
	entry := state.Get(name)
	build := entry.Build
	switch {
	case build == nil:
		return fmt.Errorf("nothing named %q has run on this log; name a pipeline, an actor, devices, or a rule as alarm.NAME", name)
	case results != "" && findLastWriter(state, results) != name:
		return fmt.Errorf("%s does not hold the results of %s", results, name)
	case results == "" && build.Definition == "" && cmp.Or(findLastWriter(state, build.To), name) != name:
		return fmt.Errorf("%s is reset already, and %s has the results of %s: reset that", name, build.To, findLastWriter(state, build.To))
	}
	err = dropAllBuilds(ctx, l, name, entry)
	if errors.Is(err, log.ErrInUse) {
		return fmt.Errorf("stop the nodes that run %s first. A running pipeline is reset through a node, with --url", name)
	} else if err != nil {
		return err
	}
	results = cmp.Or(results, build.To)
	marker := &stored.Pipeline{To: results}
	marker.RejectsFrom, err = l.Ends(ctx, plan.RejectsOf(name))
	if err == nil && findLastWriter(state, results) == name {
		marker.ResultsFrom, err = l.Ends(ctx, results)
	}
	if err != nil {
		return err
	}
	// From here on, a start is refused until the results are gone too.
	if _, err := propose(ctx, l, name, build, marker); err != nil {
		return err
	}
	return errors.Join(trimTopic(ctx, l, plan.RejectsOf(name), marker.RejectsFrom), trimTopic(ctx, l, results, marker.ResultsFrom))
}

func dropAllBuilds(ctx context.Context, l log.Log, name string, entry catalog.Entry) error {
	entry = entry.WithNext(nil)
	for _, generation := range slices.Concat([]string{entry.Build.Generation}, entry.RetiredGenerations) {
		err := drop(ctx, l, name, &stored.Pipeline{Generation: generation})
		if err != nil {
			return err
		}
	}
	return nil
}

// findLastWriter returns the stage whose results a topic has, or "". Rules share theirs, so it has none.
func findLastWriter(state *catalog.State, topic string) (name string) {
	for _, activation := range state.ListActivations() {
		build := activation.Build
		if build.Definition != "" && build.To != "" && build.To == topic && !strings.Contains(activation.Name, ".") {
			name = activation.Name
		}
	}
	return name
}

// trimTopic deletes the records below an offset for each partition.
func trimTopic(ctx context.Context, l log.Log, topic string, below []int64) (err error) {
	for p := 0; err == nil && p < len(below); p++ {
		err = l.Trim(ctx, topic, int32(p), below[p])
	}
	return err
}

// FindResetOffset returns the offset below which Reset or a takeover has deleted a partition's records, or 0.
// A consumer that had not read those has lost nothing.
func FindResetOffset(ctx context.Context, l log.Log, topic string, partition int32) (offset int64, err error) {
	state, err := catalog.Load(ctx, l)
	if err != nil {
		return 0, err
	}
	for _, activation := range state.ListActivations() {
		build := activation.Build
		if deletesResults(build) && topic == build.To {
			offset = offsetIn(build.ResultsFrom, partition)
		} else if deletesResults(build) && topic == plan.RejectsOf(activation.Name) {
			offset = offsetIn(build.RejectsFrom, partition)
		}
	}
	return offset, nil
}
