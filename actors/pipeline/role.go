package pipeline

import (
	"context"
	"fmt"
	"strings"

	"troupe/actors/tree"
	"troupe/cluster/catalog"
	"troupe/codecs/stored"
	"troupe/codecs/wire"
)

// This file has what changes about a running stage when its build, or that of its upstream, moves to another phase.

// getShortName returns the name without the prefix that a rule has.
func (c Config) getShortName() string { return c.Plan.Name[strings.IndexByte(c.Plan.Name, '.')+1:] }

// getAddress returns the name by which peers reach the stage's shards. It has the generation of a rebuild for good,
// so that a live view never takes another build's rows, which may have other keys, while nodes switch over.
func (c Config) getAddress() string {
	if c.Generation == "" {
		return c.getShortName()
	}
	return c.getShortName() + "@" + c.Generation
}

// FindShard returns the actor for a path that ShardPaths has returned on any node, or nil if this stage does not have it.
func (p *Pipeline) FindShard(path string) *tree.Ref {
	number, isOwn := strings.CutPrefix(path, p.shardPrefix)
	if !isOwn {
		return nil
	}
	shards := p.ref.Child(p.stage())
	if shards == nil {
		return nil
	}
	return shards.Child(number)
}

// SetServing gives a rebuild's actor the pipeline's own name in the tree, or takes that away.
func (p *Pipeline) SetServing(isServing bool) {
	if isServing {
		p.ref.Rename(p.getShortName())
	} else {
		p.ref.Rename(p.getAddress())
	}
}

// followCatalog calls refresh for each state until ctx ends.
func (p *Pipeline) followCatalog(ctx context.Context) {
	_ = p.Catalog.WaitUntil(ctx, func(*catalog.State) bool { // it returns only the error of ctx
		p.refresh()
		return false
	})
}

// refresh updates build and replacedUpstream.
func (p *Pipeline) refresh() {
	p.mu.Lock()
	defer p.mu.Unlock()
	state := p.Catalog.GetState()
	if p.build == nil || p.Function != nil || state == p.catalogState {
		return
	}
	p.catalogState = state
	entry := state.Get(p.Plan.Name)
	build := entry.FindBuild(p.build.Generation)
	if build == nil {
		return
	}
	p.build = build
	if build == entry.Build {
		p.replacedUpstream = findReplacedUpstream(state, p.Plan.Encode())
	}
}

func (p *Pipeline) isInputReplaced() bool {
	p.refresh()
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.replacedUpstream != ""
}

// describeReplacedInput returns why a roll-up does not advance, or nil.
func (p *Pipeline) describeReplacedInput(upstream string) error {
	if upstream == "" {
		return nil
	}
	state := p.Catalog.GetState()
	if state.Get(p.Plan.Name).Next != nil || state.Get(upstream).Next != nil {
		return fmt.Errorf("the results of %s are replaced, so it reads nothing until its own new build takes over", upstream)
	}
	return fmt.Errorf("the results of %s were replaced, so it reads nothing until you run `troupe reset %s`", upstream, p.Plan.Name)
}

// CheckVerifiable returns an error while the result topic is not the output of this build over its input topic.
func (p *Pipeline) CheckVerifiable() error {
	isInputReplaced := p.isInputReplaced()
	p.mu.Lock()
	isLive := p.build.GetPhase() == stored.Phase_LIVE
	p.mu.Unlock()
	if isInputReplaced || !isLive || p.Catalog.GetState().Get(p.Plan.Name).IsTakingOver() {
		return wire.Errorf(wire.Conflict, "the results of %s are being replaced; verify it once its rebuild is complete", p.Plan.Name)
	}
	return nil
}

func (p *Pipeline) ownsFirstShard() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for lease, o := range p.owned {
		if o.window && lease.Partition() == 0 {
			return true
		}
	}
	return false
}

// dropIfRetired deletes what a rebuild that was cancelled has created after the Rebuilder deleted its topics.
// If another node still runs it, that node does so in turn.
func (p *Pipeline) dropIfRetired(ctx context.Context) {
	entry := p.Catalog.GetState().Get(p.Plan.Name)
	if p.Generation != "" && entry.Build != nil && entry.FindBuild(p.Generation) == nil {
		_ = dropBuild(ctx, p.Log, p.Plan.Name, p.Generation)
	}
}
