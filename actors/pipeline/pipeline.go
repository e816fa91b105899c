// Package pipeline is the actor that prepares a pipeline's topics, joins its group, and runs a source or
// shard for each partition that this node is given. It also rebuilds a pipeline beside its running build.
//
// Invariants:
//   - A build's state belongs to one definition, and to a group and topics that are named for its generation.
//   - Only the active build writes to the result topic, and only once the build before it has been fenced.
//   - A rebuild's records are staged, and then published once each, in the order in which they were staged.
//   - Results are deleted only by Reset, or for a build that has ReplacesResults.
package pipeline

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"troupe/actors/shard"
	"troupe/actors/source"
	"troupe/actors/tree"
	"troupe/cluster/catalog"
	"troupe/codecs/stored"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
	"troupe/engine/operator/process"
	"troupe/engine/plan"
	"troupe/storage/log"
	"troupe/storage/statedb"
)

const (
	pollEvery    = 250 * time.Millisecond
	drainTimeout = 3 * time.Second
)

// Config is a pipeline's surroundings.
type Config struct {
	Plan *plan.Plan
	// Generation is what GetRebuildGeneration returns for the build to run. If it is empty, the stage runs the
	// active build, which it starts if need be.
	Generation string
	Catalog    *catalog.Catalog
	// Function makes it a keyed stage, in place of windows.
	Function *process.KeyedProcessFunction
	// Await, if set, returns once what the plan reads besides its input is there.
	Await func(context.Context) error
	// Final is, for a pipeline that reads results, the time up to which they are all written for the last time.
	Final func(context.Context) int64
	// EndEarlierOutput, if set, returns the records that end what earlier definitions have left open in the output below some offsets.
	EndEarlierOutput func(ctx context.Context, below []int64) ([]log.Write, error)
	Log              log.Log
	Transport        tree.Transport
	// Topics has the configured settings, by name.
	Topics map[string]log.Topic
	// Compute is false on a node that only serves the pipeline's views.
	Compute bool
	// Memory is this pipeline's part of the node's limit on state.
	Memory  func() int
	StateDB *statedb.DB
	// SpillDir takes the temporary files of a verification.
	SpillDir string
	// Counters outlive the pipeline, so that a reload does not reset them.
	Counters *Counters
	// Refuse is told of a fault that no restart can mend. If it is nil, the actor fails with that, and keeps trying.
	Refuse func(error)
}

// Pipeline is the handle that outlives the actor's restarts.
type Pipeline struct {
	Config
	ref *tree.Ref
	// shardPrefix is the start of each of ShardPaths.
	shardPrefix string
	aligner     source.WatermarkAligner
	drained     atomic.Bool
	// hasJoined is set once the actor has started, and has joined its group if it is to.
	hasJoined atomic.Bool
	// verifyProgress is nil unless a verification is running on this node.
	verifyProgress atomic.Pointer[string]

	mu      sync.Mutex
	build   *stored.Pipeline // nil until the pipeline has started
	ends    shard.Ends
	pollErr error
	owned   map[log.Lease]*owned
	// catalogState is the one that build and replacedUpstream were last refreshed from.
	catalogState     *catalog.State
	replacedUpstream string
}

type owned struct {
	ref    *tree.Ref
	window bool
	status *shard.Status // nil until restored
}

type membership struct{}

// Start spawns the pipeline under parent.
func Start(parent *tree.Ref, config Config) (p *Pipeline, err error) {
	p = &Pipeline{Config: config, owned: map[log.Lease]*owned{}}
	p.shardPrefix = parent.Path() + "/" + config.getAddress() + "/" + config.stage() + "/"
	p.ref, err = parent.Spawn(tree.Spec{Name: config.getAddress(), Kind: config.kind(), New: func() tree.Actor { return &actor{Pipeline: p} }})
	return p, err
}

// Stop ends the pipeline on this node, after a last commit.
func (p *Pipeline) Stop(ctx context.Context) {
	if p.hasJoined.Load() { // otherwise it has nothing to commit, and its start may be waiting
		_ = p.SetDrained(ctx, true) // what it does not get to is recovered from the log
	}
	p.ref.Stop()
	<-p.ref.Done()
	p.dropIfRetired(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.build != nil {
		p.Log.Release(group(p.Plan.Name, p.build, "").Name)
	}
}

// Failure returns why the pipeline's own actor is down, or nil.
func (p *Pipeline) Failure() error { return p.ref.Failure() }

func (c Config) kind() string {
	if c.Function != nil {
		return c.Function.Kind
	}
	return "pipeline"
}

// stage names the second stage.
func (c Config) stage() string {
	if c.Function != nil {
		return "keyed"
	}
	return "window"
}

// SetDrained commits what the node's shards have and hands them to the group, or joins it again.
func (p *Pipeline) SetDrained(ctx context.Context, drained bool) error {
	p.drained.Store(drained)
	if err := p.ref.Call(ctx, membership{}); !errors.Is(err, tree.ErrStopped) { // a restart sees to it too
		return err
	}
	return nil
}

// ShardPaths returns the path of each shard, on whichever node it is, or none before the pipeline has started.
func (p *Pipeline) ShardPaths() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	paths := make([]string, p.build.GetShards())
	for i := range paths {
		paths[i] = p.shardPrefix + strconv.Itoa(i)
	}
	return paths
}

type actor struct {
	*Pipeline
	context          *tree.Context
	prepared         prepared
	sources, windows *tree.Ref
	backpressure     *source.Backpressure
	leaveGroup       func()
}

func (a *actor) Start(c *tree.Context) (err error) {
	if a.context = c; a.Await != nil {
		if err := a.Await(c); err != nil {
			return err
		}
	}
	if a.prepared, err = prepare(c, a.Config); errors.Is(err, ErrRefused) && a.Refuse != nil {
		a.Refuse(err)
		return nil
	} else if err != nil {
		return err
	}
	if requested := a.Topics[a.Plan.From].Partitions; requested != 0 && requested < int(a.prepared.input) {
		c.Logger().Warn("a topic's partitions cannot be lowered", "topic", a.Plan.From, "configured", requested, "kept", a.prepared.input)
	}
	a.backpressure = source.NewBackpressure(int(a.prepared.build.Shards))
	a.sources, a.windows = c.Spawn(tree.Group("source")), c.Spawn(tree.Group(a.stage()))
	a.mu.Lock()
	a.build, a.catalogState = a.prepared.build, nil
	a.mu.Unlock()
	if err := a.Receive(c, membership{}); err != nil {
		return err
	}
	a.hasJoined.Store(true)
	c.Go(a.poll)
	c.Go(func() error {
		a.followCatalog(c)
		return nil
	})
	c.Go(func() error {
		a.backpressure.Monitor(c, a.Log, group(a.Plan.Name, a.prepared.build, a.Plan.From))
		return nil
	})
	return nil
}

// Receive has one message, which means that the node may have been drained or taken back.
func (a *actor) Receive(c *tree.Context, _ any) (err error) {
	if !a.Compute || a.drained.Load() || a.sources == nil {
		a.Stop()
	} else if a.leaveGroup == nil {
		a.leaveGroup, err = a.Log.Join(c, group(a.Plan.Name, a.prepared.build, a.Plan.From), a)
	}
	return err
}

func (a *actor) Stop() {
	if a.leaveGroup != nil {
		a.leaveGroup()
		a.leaveGroup = nil
	}
}

// poll tells the shards where the input ends, which is how they know that a partition is idle.
func (a *actor) poll() error {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for polls, final := 0, eventtime.Never; ; polls++ {
		if a.Final != nil && a.Compute && polls%4 == 0 { // before the ends, which then cover those results
			final = a.Final(a.context)
		}
		ends := shard.Ends{Asked: time.Now(), Final: final}
		var err error
		ends.Offsets, err = a.Log.Ends(a.context, a.Plan.From)
		a.mu.Lock()
		if a.pollErr = err; err == nil {
			a.ends = ends
		}
		shards := slices.Collect(maps.Values(a.owned))
		a.mu.Unlock()
		for _, o := range shards {
			if o.window && err == nil {
				o.ref.Offer(ends)
			}
		}
		select {
		case <-ticker.C:
		case <-a.context.Done():
			return nil
		}
	}
}

// Assigned implements log.Owner.
func (a *actor) Assigned(lease log.Lease) {
	build := a.prepared.build
	o := &owned{window: lease.Topic() != a.Plan.From}
	sourceLog := a.Log
	if a.Function == nil && a.Plan.Changes == definition.Results {
		sourceLog = pausableLog{a.Log, a.isInputReplaced}
	}
	parent, spec := a.sources, source.Spec(source.Config{
		Plan: a.Plan, Log: sourceLog, Lease: lease, RepartitionTopic: repartitionTopicName(a.Plan.Name, build), Shards: int(build.Shards), Aligner: &a.aligner,
		First: offsetIn(build.InputFrom, lease.Partition()), Backpressure: a.backpressure,
	})
	if o.window {
		var opening func(context.Context) ([]log.Write, error)
		if a.EndEarlierOutput != nil && build.Previous != "" && lease.Partition() == 0 {
			opening = func(ctx context.Context) ([]log.Write, error) { return a.EndEarlierOutput(ctx, build.ResultsFrom) }
		}
		var wrapStore shard.StoreWrapper
		if a.Function == nil {
			wrapStore = func(c *tree.Context, store log.Store, position int64) (log.Store, error) {
				return a.wrapStore(c, store, build.Generation, lease.Partition(), position)
			}
		}
		parent, spec = a.windows, shard.Spec(shard.Config{
			Plan: a.Plan, Function: a.Function, Log: a.Log, Lease: lease, Transport: a.Transport, Results: a.prepared.results, Rejects: a.prepared.rejects,
			Generation: cmp.Or(build.Began, build.Made), Opening: opening, WrapStore: wrapStore,
			ShardCount: int(build.Shards), WholeFrom: build.WholeFrom, InputFrom: build.InputFrom,
			Memory: func() int { return a.Memory() / int(build.Shards) }, StateDB: a.StateDB,
			Align: func(slowest int64) {
				if a.Function == nil { // a keyed stage takes records as they come
					a.aligner.Set(lease.Partition(), slowest)
				}
			},
			Report: func(status *shard.Status) {
				a.mu.Lock()
				defer a.mu.Unlock()
				// The first status has what earlier owners committed. A rebuild's records are the old build's again.
				if o.status != nil && o.status.Metadata != status.Metadata && a.build.Phase != stored.Phase_BUILDING {
					a.Counters.addCommit(o.status.Metadata.Counts, status.Metadata.Counts)
				}
				o.status = status
			},
		})
	}
	var err error
	if o.ref, err = parent.Spawn(spec); err != nil {
		return // the pipeline is stopping
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.owned[lease] = o
}

// Revoked implements log.Owner. Draining only saves the next owner some work: nothing depends on it.
func (a *actor) Revoked(leases []log.Lease, orderly bool) {
	ctx, cancel := context.WithTimeout(a.context, drainTimeout)
	defer cancel()
	var stopping sync.WaitGroup
	for _, lease := range leases {
		a.mu.Lock()
		o := a.owned[lease]
		delete(a.owned, lease)
		a.mu.Unlock()
		if o == nil {
			continue
		}
		stopping.Go(func() {
			if orderly && o.window {
				_ = o.ref.Call(ctx, shard.Drain{})
			} else if orderly {
				_ = o.ref.Call(ctx, source.Drain{})
			}
			o.ref.Stop()
			<-o.ref.Done()
		})
	}
	stopping.Wait()
}
