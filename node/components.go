package node

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"troupe/actors/alarms"
	"troupe/actors/channel"
	"troupe/actors/pipeline"
	"troupe/actors/sinktask"
	"troupe/actors/sourcetask"
	"troupe/actors/tree"
	"troupe/cluster/catalog"
	"troupe/codecs/stored"
	"troupe/codecs/tracker"
	"troupe/config"
	"troupe/engine/alarm"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
	"troupe/engine/geofence"
	"troupe/engine/plan"
	"troupe/gateway"
	"troupe/storage/log"
	"troupe/storage/statedb"
)

// component is something that the configuration names, and that a reload can start, replace or stop by itself.
type component struct {
	name string
	// groupName is the name in its consumer groups, as log.GetComponentName returns it.
	groupName string
	// fingerprint differs whenever the component must be started anew.
	fingerprint string
	// plan is set for a pipeline or a keyed stage.
	plan  *plan.Plan
	keyed bool
	// isNext is set for a pipeline's stage that builds beside the serving one.
	isNext bool
	start  func(refuse func(error)) (running, error)
	running
}

type running interface {
	gateway.Task
	Joined() bool
	Failure() error
	Stop(context.Context)
}

func listTopics(c config.Config) map[string]log.Topic {
	topics := map[string]log.Topic{}
	for name, topic := range c.Topics {
		topics[name] = topic.Topic
	}
	return topics
}

// getGeneration returns the pipeline.Config.Generation for a pipeline's serving version. The plan may be nil.
func getGeneration(state *catalog.State, p *plan.Plan) string {
	if p == nil || state.Get(p.Name).GetServing().GetDefinition() != p.Definition {
		return ""
	}
	return pipeline.GetRebuildGeneration(state.Get(p.Name).GetServing())
}

// listComponents lists what this node runs of a configuration, whose pipelines are those that serve in state.
func (n *Node) listComponents(c config.Config, state *catalog.State) (components []*component) {
	if c.IsEmpty() && c.Actors == nil {
		return nil
	}
	topics, computes := listTopics(c), n.options.has(gateway.RoleCompute)
	fingerprint := func(path []string, topicNames ...string) string {
		text := ""
		if path[0] != "pipelines" { // a pipeline's settings are the catalog's, whatever the file has
			text = c.Fingerprint(path...)
		}
		for _, name := range topicNames {
			text += name + c.Fingerprint("topics", name) + fmt.Sprint(c.GetTopic(name).Descriptor)
		}
		return text
	}
	addStage := func(group string, path []string, plan *plan.Plan, complete func(*pipeline.Config) error) *component {
		p := &component{name: strings.Join(path, "."), groupName: plan.Name, plan: plan, keyed: group != "pipelines"}
		p.fingerprint = fingerprint(path, plan.From, plan.To) + plan.Definition + catalog.ComputeVersion(plan.Encode())
		p.start = func(refuse func(error)) (running, error) {
			n.counters[plan.Name] = cmp.Or(n.counters[plan.Name], &pipeline.Counters{})
			stage := pipeline.Config{
				Plan: plan, Log: n.log, Transport: n.newTransport(), Topics: topics, Compute: computes, Refuse: refuse,
				Memory: n.memoryShare, StateDB: n.stateDB, SpillDir: n.spillDir(), Counters: n.counters[plan.Name],
				Catalog: n.catalog, Await: n.awaitCatalog,
			}
			if err := complete(&stage); err != nil {
				return nil, err
			}
			return pipeline.Start(n.group(group), stage)
		}
		components = append(components, p)
		return p
	}
	addPipeline := func(plan *plan.Plan, generation string) *component {
		p := addStage("pipelines", []string{"pipelines", plan.Name}, plan, func(stage *pipeline.Config) error {
			stage.Generation = generation
			if plan.Changes == definition.Results {
				stage.Final = func(ctx context.Context) int64 { return n.fetchFinalTime(ctx, plan.From) }
			}
			return nil
		})
		p.fingerprint += generation
		return p
	}
	addTask := func(kind string, path []string, settings string, start func() (running, error)) {
		if computes {
			components = append(components, &component{
				name: strings.Join(path, "."), groupName: kind + "." + path[1], fingerprint: settings,
				start: func(func(error)) (running, error) { return start() },
			})
		}
	}
	for _, plan := range c.Pipelines {
		addPipeline(plan, getGeneration(state, plan))
		next := state.Get(plan.Name).Next
		if next.GetPhase() != stored.Phase_BUILDING {
			continue
		}
		nextPlan, err := c.CompileDefinition(next.Settings)
		if err != nil {
			n.options.Logger.Error("this node takes no part in a rebuild", "error", err)
			continue
		}
		addPipeline(nextPlan, next.Generation).isNext = true
	}
	for _, a := range c.Alarms {
		checked, _ := a.Compile(&geofence.Set{}, false) // as it was when the file was read
		if path := []string{"alarms", a.Input.Name, "webhook"}; a.Webhook != nil {
			addTask("webhook", path, fingerprint(path), func() (running, error) {
				sink := *a.Webhook
				sink.Topic = c.GetTopic(alarm.Topic).Topic
				return sinktask.Start(n.group("webhooks"), n.log, sink)
			})
		}
		// A new rule reads from the end of its input, so it waits until the results are published, and skips their history.
		upstream := c.FindWriter(a.Input.From)
		if upstream != nil && state.Get(upstream.Name).IsTakingOver() && state.Get(checked.Plan.Name).Build.GetDefinition() != checked.Plan.Definition {
			continue
		}
		rule := addStage("alarms", []string{"alarms", a.Input.Name}, checked.Plan, func(stage *pipeline.Config) (err error) {
			if n.devices != nil && a.Input.From == tracker.Topic && slices.Equal(a.Input.Key, []string{"device"}) {
				a.Listed = func(key []byte) bool { return n.devices.Registry.Get(string(bytes.Trim(key, `"`))) != nil }
			}
			a.Partitioning = c.GetPartitioning(a.Rule)
			stage.EndEarlierOutput = func(ctx context.Context, below []int64) ([]log.Write, error) {
				return alarms.Clearings(ctx, n.log, a.Input.Name, below)
			}
			if stage.Function, err = a.Compile(n.alarms.Set(a.FenceSet), false); err == nil {
				stage.Plan, stage.Await = stage.Function.Plan, n.awaitTables
			}
			return err
		})
		rule.fingerprint += a.Revisable.String()
	}
	for _, program := range c.ListProcessFunctions() {
		addStage(map[string]string{"view": "views", config.ActorKind: "actors"}[program.Kind], []string{program.Kind, program.Plan.Name}, program.Plan,
			func(stage *pipeline.Config) error { stage.Function = program; return nil })
	}
	for _, s := range c.ListSources() {
		path := []string{"sources", s.Name}
		settings := fingerprint(path, s.Topic.Name) + s.DescribeReaders()
		for _, reader := range s.Pipelines { // a poller compares its topic with the active builds when it starts
			settings += pipeline.GetRebuildGeneration(state.Get(reader.Name).Build)
		}
		addTask("source", path, settings, func() (running, error) { return sourcetask.Start(n.group("sources"), n.log, s) })
	}
	for _, topic := range c.Devices.Feeds {
		addTask("registry-feed", []string{"registry", topic.Name}, "", func() (running, error) {
			return n.devices.Registry.Feed(n.log, topic, log.IsInternal(topic.Name)).Start(n.group("registry"))
		})
	}
	for _, s := range c.Sinks {
		path := []string{"sinks", s.Name}
		settings := fingerprint(path, s.Topic.Name)
		if s.Plan != nil {
			// It stops before the new results come, which may have other columns, and starts once the old ones are deleted.
			phase := state.Get(s.Plan.Name).GetPhase()
			if phase == stored.Phase_SWITCHING || phase == stored.Phase_TRIMMING {
				continue
			}
			settings += s.Plan.Definition + getGeneration(state, s.Plan)
		}
		addTask("sink", path, settings, func() (running, error) { return sinktask.Start(n.group("sinks"), n.log, s) })
	}
	return components
}

// fetchFinalTime returns the time before which every result in topic has its last revision.
func (n *Node) fetchFinalTime(ctx context.Context, topic string) int64 {
	for name, upstream := range n.topology.Load().Pipelines {
		if upstream.Function == nil && upstream.Plan.To == topic { // a window that is not final starts this much earlier
			return max(n.gateway.Final(ctx, name)-int64(upstream.Plan.Window.Size), eventtime.Never)
		}
	}
	return eventtime.Never
}

// awaitTables returns once the node has the catalog, and what rules look things up in.
func (n *Node) awaitTables(ctx context.Context) error {
	err := cmp.Or(n.awaitCatalog(ctx), n.alarms.Await(ctx))
	if err != nil || n.devices == nil {
		return err
	}
	return n.devices.Registry.Await(ctx)
}

// memoryShare is each pipeline's, which a reload may change.
func (n *Node) memoryShare() int {
	return statedb.OperatorMemory(n.options.StateMemory) / max(int(n.sharers.Load()), 1)
}

// group returns the actor under the root that has this name, which it starts if need be.
func (n *Node) group(name string) *tree.Ref {
	if n.tree.Root.Child(name) == nil {
		_, _ = n.tree.Root.Spawn(tree.Group(name)) // the root runs for as long as the node does
	}
	return n.tree.Root.Child(name)
}

func (n *Node) buildTopology(c config.Config, components []*component) *gateway.Topology {
	topology := &gateway.Topology{Topics: c.Topics, Writers: c.ListWriters(), Pipelines: map[string]*pipeline.Pipeline{}, Tasks: slices.Clone(n.tasks)}
	topology.Catalog = channel.Catalog{Views: map[string]channel.View{}, TopicKeys: c.ListTopicKeys(), TopicFormats: c.ListTopicFormats()}
	topology.Rebuilds, topology.FileVersions = map[string]*pipeline.Pipeline{}, n.file.versions
	var rules []*pipeline.Pipeline
	for _, p := range components {
		topology.Tasks = append(topology.Tasks, p.running)
		stage, ok := p.running.(*pipeline.Pipeline)
		if !ok {
			continue
		} else if p.isNext {
			topology.Rebuilds[stage.Plan.Name] = stage
			topology.Writers[stage.Plan.To] = "the pipeline " + stage.Plan.Name
			continue
		}
		view := channel.View{KeyFields: stage.Plan.Key, ShardPaths: stage.ShardPaths}
		if topology.Pipelines[stage.Plan.Name] = stage; stage.Plan.To == alarm.Topic && p.keyed {
			rules = append(rules, stage)
			continue
		} else if p.keyed && stage.Function.Kind == "view" {
			view.Overlay = n.devices
		}
		topology.Views[stage.Plan.Name] = view
	}
	if rules != nil {
		topology.Views[alarm.Topic] = channel.View{KeyFields: []string{"key"}, Overlay: n.alarms, ShardPaths: func() (paths []string) {
			for _, rule := range rules {
				if len(rule.ShardPaths()) == 0 { // it has not started, and the channel asks only until it has an answer
					return nil
				}
				paths = append(paths, rule.ShardPaths()...)
			}
			return paths
		}}
	}
	return topology
}

func (n *Node) renewChannels(before, after *gateway.Topology, changed []string) {
	for name := range before.Views {
		if before.Pipelines[name] != after.Pipelines[name] || (name == alarm.Topic && slices.ContainsFunc(changed, func(component string) bool { return strings.HasPrefix(component, "alarms.") })) {
			n.gateway.Channels.Renew(name)
		}
	}
	for _, keys := range []map[string][]string{before.TopicKeys, after.TopicKeys} {
		for topic := range keys {
			if !slices.Equal(before.TopicKeys[topic], after.TopicKeys[topic]) || before.TopicFormats[topic].Changes != after.TopicFormats[topic].Changes {
				n.gateway.Channels.Renew(channel.FeedPrefix + topic)
			}
		}
	}
}
