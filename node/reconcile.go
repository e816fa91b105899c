package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"troupe/actors/pipeline"
	"troupe/config"
)

// This file changes the running components to those of a configuration. The caller holds Node.changing.

const componentStartTimeout = 10 * time.Second

// startComponents starts those of components that are not running, without waiting for them. Refuse is told of a fault
// that a restart of the component cannot fix.
func (n *Node) startComponents(components []*component, refuse func(error)) error {
	for _, p := range components {
		if p.running != nil {
			continue
		}
		started, err := p.start(refuse)
		if err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
		p.running = started
		p.updateRole()
	}
	return nil
}

// stopComponents stops those of components that are running.
func stopComponents(ctx context.Context, components []*component) {
	for _, p := range components {
		if p.running == nil {
			continue
		}
		stopping, cancel := context.WithTimeout(ctx, stopTimeout)
		p.Stop(stopping)
		cancel()
		p.running = nil
	}
}

// updateRole tells a running stage whether it is the one that serves.
func (p *component) updateRole() {
	stage, isStage := p.running.(*pipeline.Pipeline)
	if isStage {
		stage.SetServing(!p.isNext)
	}
}

// configureServices applies the settings that components share, and the roles of those that go on running.
func (n *Node) configureServices(c config.Config, components []*component) {
	n.alarms.Configure(c.Fences)
	sharers := 0
	for _, p := range components {
		p.updateRole()
		if p.plan != nil {
			sharers++
		}
	}
	n.sharers.Store(int64(sharers))
}

// publishComponents makes the gateway serve components, of which those named in changed have been started or stopped.
func (n *Node) publishComponents(ctx context.Context, c config.Config, components []*component, changed []string) {
	before := n.topology.Swap(n.buildTopology(c, components))
	n.components, n.config = components, c
	for i := 0; i < len(components) && n.gateway.Drained(); i++ {
		_ = components[i].SetDrained(ctx, true) // a restart sees to it too
	}
	n.renewChannels(before, n.topology.Load(), changed)
}

// componentChanges is what takes the running components to others.
type componentChanges struct {
	removed, added []*component
	// replacements start with another definition than a component of their name has.
	replacements []*component
}

func (c componentChanges) listNames() (names []string) {
	for _, p := range slices.Concat(c.removed, c.added, c.replacements) {
		names = append(names, p.name)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// compareComponents also hands each running component that is unchanged to its equal in components.
func (n *Node) compareComponents(components []*component) (changes componentChanges) {
	changes.removed = slices.Clone(n.components)
	for _, p := range components {
		i := slices.IndexFunc(changes.removed, func(old *component) bool { return old.name == p.name && old.fingerprint == p.fingerprint })
		isRedefined := func(old *component) bool {
			return old.name == p.name && old.plan != nil && old.plan.Definition != p.plan.Definition
		}
		switch {
		case i >= 0:
			p.running = changes.removed[i].running
			changes.removed = slices.Delete(changes.removed, i, i+1)
		case slices.ContainsFunc(n.components, isRedefined):
			changes.replacements = append(changes.replacements, p)
		default:
			changes.added = append(changes.added, p)
		}
	}
	return changes
}

// reconcile stops the components that are gone or changed, starts the new ones, and returns the names of both.
// If one fails to start, it runs the previous components again.
func (n *Node) reconcile(ctx context.Context, c config.Config, components []*component) (changed []string, err error) {
	changes := n.compareComponents(components)
	changed = changes.listNames()
	stopComponents(ctx, changes.removed)
	n.configureServices(c, components)
	err = n.startAndAwait(changes.added)
	if err == nil { // last, since a new definition deletes the state of the old one
		err = n.startAndAwait(changes.replacements)
	}
	if err != nil {
		stopComponents(ctx, slices.Concat(changes.added, changes.replacements))
		c, components = n.config, n.components
		n.configureServices(c, components)
		n.restartComponents(changes.removed)
		components = slices.DeleteFunc(components, func(p *component) bool { return p.running == nil })
	}
	n.publishComponents(ctx, c, components, changed)
	return changed, err
}

// restartComponents starts each of components even if another fails.
func (n *Node) restartComponents(components []*component) {
	for _, p := range components {
		err := n.startAndAwait([]*component{p})
		if err != nil {
			n.options.Logger.Error("a part of the previous configuration has not started again", "error", err)
		}
	}
}

// startAndAwait returns once components have joined their groups, since a new alarm skips what is sent before it has.
// After componentStartTimeout, a component that has failed meanwhile is an error, and one that is only slow is not.
func (n *Node) startAndAwait(components []*component) error {
	ctx, cancel := context.WithTimeout(n.gateway.Stopping, componentStartTimeout)
	defer cancel()
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	err := n.startComponents(components, func(refusal error) {
		n.options.Logger.Error("a part cannot run", "error", refusal)
		refuse(refusal)
	})
	if err != nil {
		return err
	}
	failures := map[*component]error{}
	for pending := slices.Clone(components); len(pending) > 0 && ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		pending = slices.DeleteFunc(pending, func(p *component) bool { return p.Joined() })
		for _, p := range pending {
			failure := p.Failure()
			if failure != nil {
				failures[p] = fmt.Errorf("%s: %w", p.name, failure)
			}
		}
	}
	if !errors.Is(context.Cause(ctx), ctx.Err()) {
		return context.Cause(ctx) // the refusal
	}
	for _, p := range components {
		if !p.Joined() {
			err = errors.Join(err, failures[p])
		}
	}
	return err
}
