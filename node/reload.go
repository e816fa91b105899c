package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"troupe/actors/pipeline"
	"troupe/cluster/catalog"
	"troupe/codecs/wire"
	"troupe/config"
	"troupe/gateway"
)

// Reload reads the configuration's file again, and applies what has changed while clients stay connected. A changed
// pipeline goes into the catalog, and so reaches every node. A file that fails the checks, or a component that fails
// to start, changes nothing.
func (n *Node) Reload(ctx context.Context, options gateway.ReloadOptions) (result gateway.ReloadResult, err error) {
	err = n.checkReloadable(ctx)
	if err != nil {
		return result, err
	}
	n.changing.Lock()
	defer n.changing.Unlock()
	if n.gateway.Stopping.Err() != nil {
		return result, errNotRunning
	}
	file, err := n.rereadFile(ctx, options)
	if err != nil {
		return result, err
	}
	dryRun := n.catalogState.Begin()
	redefined, err := n.proposeFile(ctx, dryRun, file, options)
	if err != nil {
		return result, err
	}
	c, err := resolveConfig(file, dryRun.State)
	if len(c.Pipelines) < len(file.Pipelines) { // the version that is serving must go on until the takeover
		return result, err
	}
	components := n.listComponents(c, dryRun.State)
	err = n.checkReload(ctx, file, components, redefined)
	if err != nil {
		return result, err
	}
	previous := n.file
	result.Changed, err = n.reconcile(ctx, c, components)
	if err != nil {
		return result, err
	}
	err = n.catalog.Update(ctx, func(transaction *catalog.Transaction) (err error) {
		redefined, err = n.proposeFile(ctx, transaction, file, options)
		return err
	})
	if err != nil {
		file = previous
	}
	n.file = file
	n.applyState(ctx, n.catalog.GetState(), nil)
	n.publishComponents(ctx, n.config, n.components, nil)
	if err != nil {
		return gateway.ReloadResult{}, err
	}
	result = n.describeReload(result.Changed, redefined)
	n.warnOfStalePipelines(file)
	n.options.Logger.Info("configuration reloaded", "changed", result.Changed, "rebuilding", result.Rebuilding)
	return result, nil
}

var errNotRunning = errors.New("the node is not running")

// checkReloadable waits a little for a node that has just started.
func (n *Node) checkReloadable(ctx context.Context) error {
	if n.initialConfig.Reread == nil {
		return errors.New("the node was not started from a file")
	}
	select {
	case <-n.started:
	default:
		return errNotRunning
	}
	if n.failure != nil {
		return errNotRunning
	}
	ctx, cancel := context.WithTimeout(ctx, componentStartTimeout)
	defer cancel()
	_ = n.awaitCatalog(ctx) // the next call gives the reason
	return n.checkCatalogLoaded()
}

// rereadFile also brings the components up to date with the catalog, which the file is compared with.
func (n *Node) rereadFile(ctx context.Context, options gateway.ReloadOptions) (configFile, error) {
	c, err := n.initialConfig.Reread()
	if err == nil {
		err = checkRestartFree(n.config, c)
	}
	if err == nil {
		_, err = n.catalog.Sync(ctx)
	}
	if err != nil {
		return configFile{}, err
	}
	n.applyCatalog(n.gateway.Stopping)
	state := n.catalogState
	return newConfigFile(c, state, func(name string) bool { // a file that was up to date has been edited back on purpose
		return options.Force || n.file.versions[name] == catalog.ComputeVersion(state.Get(name).GetTarget().Settings)
	}), nil
}

func checkRestartFree(before, after config.Config) error {
	if after.IsEmpty() && !before.IsEmpty() { // as a failed write leaves it
		return errors.New("the file is empty; to stop all that it had, write {}")
	}
	for _, section := range []string{"devices", "video", "ocr"} {
		if after.Fingerprint(section) != before.Fingerprint(section) {
			return fmt.Errorf("a change to the section %s needs a restart", section)
		}
	}
	return nil
}

// checkReload returns the refusal that the reload would meet, before it stops anything.
func (n *Node) checkReload(ctx context.Context, file configFile, components []*component, redefined []string) error {
	err := n.checkMembership(ctx, n.listGroupNames(components))
	if err != nil {
		return err
	}
	for _, p := range components {
		if p.plan == nil || p.isNext {
			continue
		}
		err = pipeline.Check(ctx, n.log, n.catalogState, p.plan, p.keyed, len(n.alive()) == 1)
		if err != nil {
			return errors.New(strings.TrimPrefix(err.Error(), pipeline.ErrRefused.Error()+": "))
		}
	}
	for _, p := range file.Pipelines {
		if !slices.Contains(redefined, p.Name) {
			continue
		}
		_, _, _, err = pipeline.EnsureTopics(ctx, n.log, listTopics(file.Config), p)
		if err != nil {
			return fmt.Errorf("pipelines.%s: %w", p.Name, err)
		}
	}
	return file.CheckDatabases(ctx, n.options.Logger)
}

// proposeFile puts the file's pipelines in the transaction, and returns the names of those that it has redefined.
// A pipeline that the catalog has no settings of is left to its first start.
func (n *Node) proposeFile(ctx context.Context, transaction *catalog.Transaction, file configFile, options gateway.ReloadOptions) ([]string, error) {
	for _, p := range file.Pipelines {
		if transaction.Get(p.Name).Build.GetSettings() == nil || slices.Contains(file.stale, p.Name) {
			continue
		}
		compared := n.catalogState.Get(p.Name).GetTarget().GetSettings()
		if compared != nil && !proto.Equal(compared, transaction.Get(p.Name).GetTarget().Settings) {
			return nil, fmt.Errorf("another node has changed pipeline %s during this reload", p.Name)
		}
		err := pipeline.ProposeDefinition(ctx, n.log, transaction, p, options.Replace)
		if err != nil {
			return nil, err
		}
	}
	return transaction.ListChanged(), nil
}

func (n *Node) describeReload(changed, redefined []string) gateway.ReloadResult {
	result := gateway.ReloadResult{Stale: n.file.stale}
	state := n.catalog.GetState()
	var rebuilding []string
	for _, name := range redefined {
		changed = append(changed, "pipelines."+name)
		next := state.Get(name).Next
		if next.GetReplacesResults() {
			rebuilding = append(rebuilding, pipeline.ListAffected(state, name)...)
		} else if next != nil {
			rebuilding = append(rebuilding, name)
		}
	}
	for _, p := range n.file.Pipelines { // each is after the one whose results it reads
		if slices.Contains(rebuilding, p.Name) {
			result.Rebuilding = append(result.Rebuilding, p.Name)
		}
	}
	result.Changed = slices.Compact(slices.Sorted(slices.Values(changed)))
	return result
}

// ReloadFor is Reload with nobody to answer: it logs a fault, and audits the attempt.
func (n *Node) ReloadFor(ctx context.Context, who string) {
	if n.awaitStart(ctx) != nil {
		return
	}
	_, err := n.Reload(ctx, gateway.ReloadOptions{})
	if err != nil {
		n.options.Logger.Error("the configuration is unchanged", "error", err)
		err = wire.Errorf(wire.BadRequest, "%v", err)
	}
	n.gateway.Audit(who, "", "reload", "", err)
}
