package gateway

import (
	"context"
	"net/http"
	"slices"
	"strconv"

	"troupe/actors/pipeline"
	"troupe/cluster/catalog"
	"troupe/codecs/wire"
	"troupe/engine/access"
)

// This file has the admin routes that change the catalog.

// ReloadOptions are the operator's choices for the pipelines that a reload changes.
type ReloadOptions struct {
	// Replace allows a changed pipeline, and its roll-ups, to delete their stored results.
	Replace bool
	// Force applies a version of a pipeline even if the catalog has replaced or cancelled it.
	Force bool
}

// ReloadResult says what a reload has done.
type ReloadResult struct {
	// Changed has the components that were started, stopped or redefined.
	Changed []string `json:"changed"`
	// Rebuilding has the pipelines that are rebuilt as a result, each before its roll-ups.
	Rebuilding []string `json:"rebuilding"`
	// Stale has the pipelines whose version in the file was not applied, since the catalog has a newer one.
	Stale []string `json:"stale"`
}

func (g *Gateway) reload(w http.ResponseWriter, r *http.Request) error {
	var options ReloadOptions
	options.Replace, _ = strconv.ParseBool(r.URL.Query().Get("replace")) // checkQuery has refused other values
	options.Force, _ = strconv.ParseBool(r.URL.Query().Get("force"))
	result, err := g.Reload(context.WithoutCancel(r.Context()), options)
	if err != nil {
		return wire.Errorf(wire.BadRequest, "the configuration is unchanged: %v", err)
	}
	return reply(w, ReloadResult{
		Changed: append([]string{}, result.Changed...), Rebuilding: append([]string{}, result.Rebuilding...), Stale: append([]string{}, result.Stale...),
	})
}

func (g *Gateway) resetPipeline(w http.ResponseWriter, r *http.Request) error {
	rebuilding, err := g.changePipeline(r, func(transaction *catalog.Transaction, name string) ([]string, error) {
		isUnknown := func(rollUp string) bool { return !g.namesPipeline(rollUp) }
		return slices.DeleteFunc(pipeline.ListAffected(transaction.State, name), isUnknown), pipeline.ProposeReset(transaction, name)
	})
	if err != nil {
		return err
	}
	return reply(w, map[string][]string{"rebuilding": rebuilding})
}

func (g *Gateway) cancelRebuild(w http.ResponseWriter, r *http.Request) error {
	cancelled, err := g.changePipeline(r, pipeline.ProposeCancel)
	if err != nil {
		return err
	}
	return reply(w, map[string][]string{"cancelled": cancelled})
}

// changePipeline stores what propose does to the route's pipeline, if the caller has the admin grant for every
// pipeline that propose names as affected.
func (g *Gateway) changePipeline(r *http.Request, propose func(*catalog.Transaction, string) ([]string, error)) (affected []string, err error) {
	p, err := g.pipeline(r)
	if err != nil {
		return nil, err
	} else if p.Function != nil {
		return nil, wire.Errorf(wire.BadRequest, "%s is not a pipeline, and cannot be rebuilt while it runs; "+
			"stop its nodes, and run `troupe reset %[1]s` with their --data or --kafka", p.Plan.Name)
	}
	id, err := g.checkAdmin(r)
	if err != nil {
		return nil, err
	}
	err = g.UpdateCatalog(r.Context(), func(transaction *catalog.Transaction) (err error) {
		affected, err = propose(transaction, p.Plan.Name)
		for i := 0; err == nil && i < len(affected); i++ {
			err = id.Check(access.Admin, affected[i])
		}
		return err
	})
	return affected, err
}

// summarizeWithRebuild adds up the nodes' answers for a serving stage, and for the one that builds beside it.
func (g *Gateway) summarizeWithRebuild(ctx context.Context, p *pipeline.Pipeline, answers []map[string][]pipeline.Owned) *pipeline.Summary {
	topology, name := g.Topology(), p.Plan.Name
	var next *pipeline.Summary
	if topology.Rebuilds[name] != nil {
		next = summarize(topology.Rebuilds[name], answers)
	}
	summary := summarize(p, answers)
	summary.Rebuild = g.Rebuilder.Describe(ctx, p, next)
	version := catalog.ComputeVersion(p.Catalog.GetState().Get(name).GetTarget().GetSettings())
	summary.StaleFile = version != "" && version != topology.FileVersions[name]
	return summary
}

// Summarize adds up one stage's shards on all nodes.
func (g *Gateway) Summarize(ctx context.Context, p *pipeline.Pipeline) *pipeline.Summary {
	answers, _ := askShards.AskAll(ctx, g, p.Plan.Name)
	return summarize(p, answers)
}
