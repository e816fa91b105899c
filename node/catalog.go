package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"troupe/actors/pipeline"
	"troupe/cluster/catalog"
	"troupe/codecs/stored"
	"troupe/config"
	"troupe/engine/plan"
)

// This file keeps a node's components in step with the catalog.
// The file says which pipelines the node runs, and the catalog says which version of each.

const (
	// catalogInterval separates the steps of a rebuild that wait for something other than the catalog.
	catalogInterval = 100 * time.Millisecond
	// catalogRetryDelay follows a failure to read the catalog.
	catalogRetryDelay = 500 * time.Millisecond
)

// configFile is a configuration file, as it related to the catalog when the node read it.
type configFile struct {
	// Config has the catalog's version of each pipeline in stale.
	config.Config
	// versions has each pipeline's version as it is written.
	versions map[string]string
	// stale lists the pipelines that are written in a version which the catalog has replaced or cancelled.
	stale []string
	// replaces has, for a pipeline that was edited while the node was stopped, the generation that it is to replace.
	// The node runs the file's definition, and is refused if that would lose results or other nodes run the old one.
	replaces map[string]string
}

// newConfigFile takes a pipeline for stale if its version is obsolete, unless isIntended accepts its name.
func newConfigFile(c config.Config, state *catalog.State, isIntended func(name string) bool) configFile {
	file := configFile{versions: map[string]string{}, replaces: map[string]string{}}
	newer := map[string]*stored.Definition{}
	for name, settings := range c.ListDefinitions() {
		file.versions[name] = catalog.ComputeVersion(settings)
		entry := state.Get(name)
		if entry.IsObsolete(settings) && entry.GetTarget().Settings != nil && !isIntended(name) {
			newer[name] = entry.GetTarget().Settings
		}
	}
	file.stale = slices.Sorted(maps.Keys(newer))
	file.Config, _ = c.WithDefinitions(newer) // applyState reports what does not fit
	return file
}

// resolveConfig returns the file's configuration with the version of each pipeline that is serving.
// The error is that of config.Config.WithDefinitions, and leaves the result usable.
func resolveConfig(file configFile, state *catalog.State) (config.Config, error) {
	definitions := file.ListDefinitions()
	for name := range file.versions {
		serving := state.Get(name).GetServing()
		if serving.GetSettings() != nil && serving.Generation != file.replaces[name] {
			definitions[name] = serving.Settings
		}
	}
	return file.WithDefinitions(definitions)
}

func (n *Node) warnOfStalePipelines(file configFile) {
	for _, name := range file.stale {
		n.options.Logger.Warn("the file has a version of the pipeline that was replaced or cancelled, so the node runs the catalog's; "+
			"update the file, or apply it with `troupe reload --force`", "pipeline", name)
	}
}

// followCatalog applies the catalog to the components, and takes rebuilds through their phases, until ctx ends.
func (n *Node) followCatalog(ctx context.Context, refuse func(error)) {
	for ctx.Err() == nil {
		err := n.loadCatalog(ctx, refuse)
		if err == nil {
			break
		}
		n.catalogFailure.Store(&err)
		sleep(ctx, catalogRetryDelay)
	}
	for ctx.Err() == nil {
		_, changed := n.catalog.Watch()
		interval := sweepEvery // a reload may add a pipeline whose rebuild is pending
		if n.advanceRebuilds(ctx) {
			interval = catalogInterval
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(interval):
		}
	}
}

// tailCatalog reads the catalog's new records until ctx ends.
func (n *Node) tailCatalog(ctx context.Context) {
	for reported := ""; ctx.Err() == nil; sleep(ctx, catalogRetryDelay) {
		if n.awaitCatalog(ctx) != nil {
			return
		}
		err := n.catalog.Follow(ctx)
		if ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			n.options.Logger.Warn("could not read the catalog, and will try again", "error", err)
		}
	}
}

// loadCatalog compares the file that the node was started with to the catalog, and lets the components start.
func (n *Node) loadCatalog(ctx context.Context, refuse func(error)) error {
	var file configFile
	err := n.catalog.Update(ctx, func(transaction *catalog.Transaction) error {
		file = newConfigFile(n.initialConfig, transaction.State, func(string) bool { return false })
		for _, p := range file.Pipelines {
			entry := transaction.Get(p.Name)
			if entry.Build.GetDefinition() != p.Definition && entry.Next.GetDefinition() != p.Definition {
				file.replaces[p.Name] = entry.GetServing().GetGeneration()
			} else if n.checkMember() == nil {
				n.proposeSettings(transaction, p)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	n.warnOfStalePipelines(file)
	n.changing.Lock()
	defer n.changing.Unlock()
	if ctx.Err() == nil {
		n.file = file
		n.applyState(ctx, n.catalog.GetState(), refuse)
		n.publishComponents(ctx, n.config, n.components, nil)
		close(n.catalogLoaded)
	}
	return nil
}

// proposeSettings stores the settings that the node was started with. They make the earlier ones obsolete only where
// another node may restart with those, and where `troupe reload --force` could bring them back.
func (n *Node) proposeSettings(transaction *catalog.Transaction, p *plan.Plan) {
	obsoleteVersions := transaction.Get(p.Name).ObsoleteVersions
	pipeline.ProposeSettings(transaction, p)
	if n.cluster == nil || n.initialConfig.Reread == nil {
		entry := transaction.Get(p.Name)
		entry.ObsoleteVersions = obsoleteVersions
		transaction.Put(p.Name, entry)
	}
}

// advanceRebuilds reports whether some rebuild has further steps.
func (n *Node) advanceRebuilds(ctx context.Context) (isPending bool) {
	n.changing.Lock()
	defer n.changing.Unlock()
	n.applyCatalog(ctx)
	scope := pipeline.Scope{Topics: listTopics(n.config), Compile: n.config.CompileDefinition, Pipelines: slices.Sorted(maps.Keys(n.file.versions))}
	for _, p := range n.components {
		stage, isStage := p.running.(*pipeline.Pipeline)
		if isStage {
			scope.Stages = append(scope.Stages, stage)
		}
	}
	if n.checkMember() == nil {
		n.rebuilder.Advance(ctx, n.catalogState, scope)
	}
	n.applyCatalog(ctx) // before retention can delete the input of a build that has just begun
	return slices.ContainsFunc(scope.Pipelines, func(name string) bool {
		entry := n.catalogState.Get(name)
		return entry.GetPhase() != stored.Phase_LIVE || len(entry.RetiredGenerations) > 0
	})
}

// applyCatalog applies the newest state, unless it is applied already. The caller holds Node.changing.
func (n *Node) applyCatalog(ctx context.Context) {
	state := n.catalog.GetState()
	if state != n.catalogState && ctx.Err() == nil {
		n.applyState(ctx, state, nil)
	}
}

// applyState changes the components to those of Node.file under state. Unlike a reload, it neither waits nor rolls
// back: a component that cannot start tells refuse, or if that is nil, keeps trying.
func (n *Node) applyState(ctx context.Context, state *catalog.State, refuse func(error)) {
	n.catalogState = state
	c, err := resolveConfig(n.file, state)
	if err != nil {
		n.options.Logger.Warn("a part of the configuration does not fit the pipelines that are serving, and does not run until it does", "error", err)
	}
	components := n.listComponents(c, state)
	changes := n.compareComponents(components)
	if len(changes.listNames()) == 0 {
		return
	}
	stopComponents(ctx, changes.removed)
	n.configureServices(c, components)
	for _, p := range components {
		err := n.startComponents([]*component{p}, refuse)
		if err != nil && refuse != nil {
			refuse(err)
		} else if err != nil {
			n.options.Logger.Error("a component has not started", "error", err)
		}
	}
	n.publishComponents(ctx, c, slices.DeleteFunc(components, func(p *component) bool { return p.running == nil }), changes.listNames())
}

// updateCatalog is Catalog.Update for a request of the operator.
func (n *Node) updateCatalog(ctx context.Context, edit func(*catalog.Transaction) error) error {
	err := n.checkMember()
	if err != nil {
		return err
	}
	return n.catalog.Update(ctx, edit)
}

// checkMember returns why the node may not change the catalog, or nil.
func (n *Node) checkMember() error {
	if n.membership == nil {
		return nil
	}
	return n.membership.getReason()
}

// awaitCatalog returns once loadCatalog has stopped the stages whose version in the file is not the one to run.
func (n *Node) awaitCatalog(ctx context.Context) error {
	select {
	case <-n.catalogLoaded:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// checkCatalogLoaded returns why awaitCatalog would wait, or nil.
func (n *Node) checkCatalogLoaded() error {
	select {
	case <-n.catalogLoaded:
		return nil
	default:
	}
	failure := n.catalogFailure.Load()
	if failure == nil {
		return errors.New("the catalog is being read")
	}
	return fmt.Errorf("the catalog is not loaded yet: %w", *failure)
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
