package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"troupe/cluster/catalog"
	"troupe/codecs/stored"
	"troupe/engine/eventtime"
	"troupe/engine/plan"
	"troupe/storage/log"
)

// ErrRefused nextOffsets a definition that cannot run on what the log holds.
var ErrRefused = errors.New("refusing to start")

// errReplaced is the failure of a stage that its node has yet to stop.
var errReplaced = errors.New("another build of the pipeline has replaced this one")

// A node joins the group of a build that it has made within this time.
const startingFor = 5 * time.Second

type prepared struct {
	build                   *stored.Pipeline
	input, results, rejects int32 // partitions
}

func groupName(name, generation string) string { return log.InternalPrefix + name + "." + generation }

func group(name string, build *stored.Pipeline, from string) log.Group {
	return log.Group{Name: groupName(name, build.Generation), Stateless: from, Stateful: repartitionTopicName(name, build)}
}

func repartitionTopicName(name string, build *stored.Pipeline) string {
	return groupName(name, build.Generation) + ".batches"
}

// GetRebuildGeneration returns the generation of a build that began beside another, and "" for any other or for nil.
func GetRebuildGeneration(build *stored.Pipeline) string {
	if build.GetBegan() == 0 {
		return ""
	}
	return build.Generation
}

// EnsureTopics creates the topics that a plan reads and writes, with the settings in topics.
func EnsureTopics(ctx context.Context, l log.Log, topics map[string]log.Topic, p *plan.Plan) (input, results, rejects log.Topic, err error) {
	var ensured [3]log.Topic
	for i, name := range []string{p.From, cmp.Or(p.To, p.Rejects()), p.Rejects()} {
		requested := topics[name]
		requested.Name = name
		ensured[i], err = l.Ensure(ctx, requested)
		if err != nil {
			break
		}
	}
	return ensured[0], ensured[1], ensured[2], err
}

// prepare makes the pipeline's topics, and finds or starts the build that fits its definition.
func prepare(ctx context.Context, c Config) (p prepared, err error) {
	input, results, rejects, err := EnsureTopics(ctx, c.Log, c.Topics, c.Plan)
	if err != nil {
		return p, err
	}
	p.input, p.results, p.rejects = int32(input.Partitions), int32(results.Partitions), int32(rejects.Partitions)
	p.build, err = findOrStartBuild(ctx, c, input, results)
	if err != nil {
		return p, err
	}
	shards := int(p.build.Shards)
	_, err = c.Log.Ensure(ctx, log.Topic{Name: repartitionTopicName(c.Plan.Name, p.build), Partitions: shards, Retention: log.Unlimited})
	if err == nil && p.build.Phase == stored.Phase_BUILDING {
		_, err = c.Log.Ensure(ctx, log.Topic{Name: stagingTopicName(c.Plan.Name, c.Generation), Partitions: shards + 1, Retention: log.Unlimited})
	}
	return p, err
}

func findOrStartBuild(ctx context.Context, c Config, input, results log.Topic) (*stored.Pipeline, error) {
	// In this order, so that if another node starts the same build meanwhile, its results do not count against us.
	hasResults, err := hasRecords(ctx, c.Log, results.Name)
	if err != nil {
		return nil, err
	}
	state, err := c.Catalog.Sync(ctx)
	if err != nil {
		return nil, err
	}
	entry := state.Get(c.Plan.Name)
	build := entry.Build
	if c.Generation != "" {
		build = entry.FindBuild(c.Generation)
	}
	isSameDefinition := build.GetDefinition() == c.Plan.Definition
	switch {
	case isSameDefinition && GetRebuildGeneration(build) == c.Generation && isRunnable(entry, build):
		if c.Function != nil {
			return build, nil
		}
		return build, checkUpstream(state, c.Plan)
	case isSameDefinition || c.Generation != "" || entry.IsObsolete(c.Plan.Encode()):
		return nil, errReplaced
	case entry.GetPhase() != stored.Phase_LIVE:
		return nil, fmt.Errorf("%w: pipeline %s is being rebuilt, and this node's file has neither its old nor its new definition. "+
			"Start the node with one of those, and then run `troupe reload`", ErrRefused, c.Plan.Name)
	case c.Function == nil && hasResults:
		return nil, refusal(c.Plan, build)
	}
	build, err = startBuild(ctx, c, state, input, results)
	if err == nil && build.Definition != c.Plan.Definition {
		err = runningOtherwise(c.Plan)
	}
	return build, err
}

// isRunnable is false for nil, and for an active build that is being fenced.
func isRunnable(entry catalog.Entry, build *stored.Pipeline) bool {
	return build != nil && (build == entry.Next || build == entry.GetServing())
}

func hasRecords(ctx context.Context, l log.Log, topic string) (bool, error) {
	starts, ends, err := log.Bounds(ctx, l, topic)
	if errors.Is(err, log.ErrNoTopic) {
		return false, nil
	}
	return !slices.Equal(starts, ends), err
}

// Check returns the refusal that a start would meet, with nothing changed.
// If alone is false, a definition other than the active build's returns ErrRefused.
func Check(ctx context.Context, l log.Log, state *catalog.State, plan *plan.Plan, keyed, alone bool) error {
	entry := state.Get(plan.Name)
	old := entry.GetServing()
	switch {
	case old.GetDefinition() == plan.Definition && keyed:
		return nil
	case old.GetDefinition() == plan.Definition:
		return checkUpstream(state, plan)
	case !alone && old.GetDefinition() != "":
		return runningOtherwise(plan)
	case keyed:
		return nil
	}
	hasResults, err := hasRecords(ctx, l, plan.To)
	if err == nil && hasResults {
		return refusal(plan, old)
	}
	return err
}

func refusal(plan *plan.Plan, old *stored.Pipeline) error {
	if old.GetTo() != plan.To {
		return fmt.Errorf("%w: pipeline %s would write to %s, which has other records; set `to:` to a new topic. "+
			"If they are its own earlier results, `troupe reset %[2]s --results %[3]s` deletes them", ErrRefused, plan.Name, plan.To)
	}
	return fmt.Errorf("%w: pipeline %s has changed, and %s has the results of its old definition. "+
		"To keep them, set `to:` to a new topic. To replace them, run `troupe reload --replace` on a node that runs the old one, "+
		"or with no node running it, `troupe reset %[2]s` with the same --data or --kafka. "+
		"Either way it is computed again from the retained input", ErrRefused, plan.Name, plan.To)
}

func runningOtherwise(plan *plan.Plan) error {
	return fmt.Errorf("%w: other nodes run pipeline %s with a different definition. Give this node the same one. "+
		"To change a pipeline, run `troupe reload` on a node that runs it; a changed rule needs a new name", ErrRefused, plan.Name)
}

// Builds returns the active build of each stage that has run on a log.
func Builds(ctx context.Context, l log.Log) (map[string]*stored.Pipeline, error) {
	state, err := catalog.Load(ctx, l)
	if err != nil {
		return nil, err
	}
	builds := map[string]*stored.Pipeline{}
	for _, name := range state.ListNames() {
		builds[name] = state.Get(name).Build
	}
	return builds, nil
}

func findBuild(ctx context.Context, l log.Log, name string) (*stored.Pipeline, error) {
	builds, err := Builds(ctx, l)
	return builds[name], err
}

// propose saves a build as the one after old, and returns the one that is, since another node may have been first.
func propose(ctx context.Context, l log.Log, name string, old, build *stored.Pipeline) (*stored.Pipeline, error) {
	return catalog.New(l).StartBuild(ctx, name, old, build)
}

// drop is dropBuild, but waits as DropGroup does.
func drop(ctx context.Context, l log.Log, name string, build *stored.Pipeline) error {
	return retryWhileInUse(func() error { return dropBuild(ctx, l, name, build.Generation) })
}

// dropBuild deletes a build's group, state and internal topics, or returns log.ErrInUse.
func dropBuild(ctx context.Context, l log.Log, name, generation string) error {
	err := l.Drop(ctx, group(name, &stored.Pipeline{Generation: generation}, ""))
	if err != nil {
		return err
	}
	return dropStagingTopic(ctx, l, name, generation)
}

// dropStagingTopic names the topic as that of a group which does not exist, since the log deletes no other topics.
func dropStagingTopic(ctx context.Context, l log.Log, name, generation string) error {
	topic := stagingTopicName(name, generation)
	return l.Drop(ctx, log.Group{Name: topic, Stateful: topic})
}

// DropGroup waits a little for a group's members to leave, since one that was killed stays until its session ends.
func DropGroup(ctx context.Context, l log.Log, group log.Group) error {
	return retryWhileInUse(func() error { return l.Drop(ctx, group) })
}

func retryWhileInUse(drop func() error) error {
	for deadline := time.Now().Add(8 * time.Second); ; time.Sleep(250 * time.Millisecond) {
		err := drop()
		if !errors.Is(err, log.ErrInUse) || time.Now().After(deadline) {
			return err
		}
	}
}

// startBuild replaces the active build, which no node may be running, with one that writes to output at once.
func startBuild(ctx context.Context, c Config, state *catalog.State, input, output log.Topic) (_ *stored.Pipeline, err error) {
	old := state.Get(c.Plan.Name).Build
	build := &stored.Pipeline{Definition: c.Plan.Definition, Kind: c.kind(), To: c.Plan.To}
	if c.Function == nil {
		build.Settings = c.Plan.Encode()
	}
	if old.GetDefinition() != "" {
		// A build that has no group yet may be one that another node is just starting.
		time.Sleep(min(time.Until(time.Unix(0, old.Made).Add(startingFor)), startingFor))
		if err := drop(ctx, c.Log, c.Plan.Name, old); errors.Is(err, log.ErrInUse) {
			return nil, runningOtherwise(c.Plan)
		} else if err != nil {
			return nil, err
		}
	}
	if build.ResultsFrom, err = c.Log.Ends(ctx, output.Name); err != nil {
		return nil, err
	} else if build.RejectsFrom, err = c.Log.Ends(ctx, c.Plan.Rejects()); err != nil {
		return nil, err
	}
	err = locateInput(ctx, c, state, input, build)
	if err != nil {
		return nil, err
	}
	return c.Catalog.StartBuild(ctx, c.Plan.Name, old, build)
}

// locateInput sets the fields of a new build that depend on its input: Shards, InputFrom and WholeFrom.
func locateInput(ctx context.Context, c Config, state *catalog.State, input log.Topic, build *stored.Pipeline) (err error) {
	build.Shards = int32(c.Plan.CountShards(input.Partitions))
	first := c.Log.Starts
	if c.Function != nil && c.Function.FromNow {
		first = c.Log.Ends
	}
	build.InputFrom, err = first(ctx, c.Plan.From)
	build.WholeFrom = eventtime.Never
	if err != nil || c.Function != nil {
		return err
	}
	upstream := getUpstream(state, c.Plan.Encode()).build
	for partition := range int32(len(build.InputFrom)) {
		if upstream.GetReplacesResults() { // the old results may not be deleted yet
			build.InputFrom[partition] = max(build.InputFrom[partition], offsetIn(upstream.ResultsFrom, partition))
		}
	}
	build.WholeFrom, err = wholeFrom(ctx, c.Log, c.Plan, input)
	return err
}
