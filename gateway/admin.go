package gateway

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"troupe/actors/pipeline"
	"troupe/actors/tree"
	"troupe/codecs/settings"
	"troupe/codecs/wire"
	"troupe/engine/eventtime"
)

func (g *Gateway) actors(w http.ResponseWriter, r *http.Request) (err error) {
	query := r.URL.Query()
	q := tree.Query{Path: query.Get("path"), After: query.Get("after")}
	if q.Depth, err = number(query, "depth", 5, 0); err != nil {
		return err
	}
	if q.Limit, err = number(query, "limit", 100, 1); err != nil {
		return err
	}
	answers, silent := askActors.AskAll(r.Context(), g, q)
	var found []tree.Info
	for _, info := range answers {
		if info != nil {
			found = append(found, *info)
		}
	}
	if found == nil {
		return wire.Errorf(wire.NotFound, "there is no actor at %.200q", q.Path)
	}
	return reply(w, struct {
		tree.Info
		unanswered
	}{tree.Merge(found, q.Limit), silent})
}

func (g *Gateway) allPipelines(w http.ResponseWriter, r *http.Request) error {
	summaries, silent := g.summaries(r.Context(), "")
	return reply(w, struct {
		Pipelines []*pipeline.Summary `json:"pipelines"`
		unanswered
	}{summaries, silent})
}

type gatheredSummary struct {
	*pipeline.Summary
	unanswered
}

func (g *Gateway) pipeline(r *http.Request) (*pipeline.Pipeline, error) {
	name, all := r.PathValue("pipeline"), g.Topology().Pipelines
	if all[name] == nil {
		return nil, wire.Errorf(wire.NotFound, "there is no pipeline named %.100q; %s", name, settings.Suggest(name, slices.Sorted(maps.Keys(all))))
	}
	return all[name], nil
}

func (g *Gateway) summary(r *http.Request) (*pipeline.Pipeline, gatheredSummary, error) {
	p, err := g.pipeline(r)
	if err != nil {
		return nil, gatheredSummary{}, err
	}
	answers, silent := askShards.AskAll(r.Context(), g, p.Plan.Name)
	return p, gatheredSummary{g.summarizeWithRebuild(r.Context(), p, answers), silent}, nil
}

func (g *Gateway) onePipeline(w http.ResponseWriter, r *http.Request) error {
	_, summary, err := g.summary(r)
	if err != nil {
		return err
	}
	return reply(w, summary)
}

func (g *Gateway) verify(w http.ResponseWriter, r *http.Request) error {
	if !g.verifying.TryLock() { // each takes a core, and disk for its whole input
		return wire.Errorf(wire.Unavailable, "another verification is running on this node")
	}
	defer g.verifying.Unlock()
	p, summary, err := g.summary(r)
	if err == nil {
		err = p.CheckVerifiable()
	}
	if err != nil {
		return err
	}
	report, err := p.Verify(r.Context(), summary.Summary)
	if err != nil {
		return err
	}
	return reply(w, report)
}

func (g *Gateway) searchActors(w http.ResponseWriter, r *http.Request) (err error) {
	query := r.URL.Query()
	s := tree.Search{Text: query.Get("text"), Busiest: query.Get("order") == "busiest"}
	if s.Limit, err = number(query, "limit", 100, 1); err != nil {
		return err
	}
	answers, silent := askSearch.AskAll(r.Context(), g, s)
	all := tree.Found{Actors: []tree.Info{}}
	for _, found := range answers {
		all.Actors, all.Count = append(all.Actors, found.Actors...), all.Count+found.Count
	}
	all.Cut(s)
	return reply(w, struct {
		tree.Found
		unanswered
	}{all, silent})
}

// Final returns the time up to which a pipeline's windows all have their last revision.
func (g *Gateway) Final(ctx context.Context, name string) int64 {
	summaries, _ := g.summaries(ctx, name)
	if len(summaries) == 0 {
		return eventtime.Never
	}
	return summaries[0].Final()
}

func (g *Gateway) explain(w http.ResponseWriter, r *http.Request) error {
	p, err := g.pipeline(r)
	if err != nil {
		return err
	}
	query := r.URL.Query()
	at, err := timeOf(query, "window", p.Plan.Zone, time.Time{})
	limit, fault := number(query, "limit", 1000, 1)
	if err = cmp.Or(err, fault); err != nil {
		return err
	}
	explanation, err := p.Explain(r.Context(), query["key"], at, limit)
	if err != nil {
		return err
	}
	return reply(w, explanation)
}

func (g *Gateway) rejects(w http.ResponseWriter, r *http.Request) error {
	p, err := g.pipeline(r)
	limit, fault := number(r.URL.Query(), "limit", 100, 1)
	if err = cmp.Or(err, fault); err != nil {
		return err
	}
	return g.replyNewest(w, r, p.Plan.Rejects(), limit)
}
