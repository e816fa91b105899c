package gateway

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"troupe/actors/pipeline"
	"troupe/actors/tree"
	"troupe/cluster/membership"
	"troupe/cluster/rpc"
	"troupe/codecs/wire"
)

const (
	answerTimeout = time.Second
	actionTimeout = 10 * time.Second
)

// These are the methods that nodes call on each other. Each must also be listed in Answer.
var (
	askActors = rpc.NewMethod("actors", answerTimeout, func(g *Gateway, q tree.Query) (*tree.Info, error) {
		if info, found := g.Tree.Describe(q); found {
			return &info, nil
		}
		return nil, nil
	})
	askShards  = rpc.NewMethod("shards", answerTimeout, (*Gateway).localShards)
	askRestart = rpc.NewMethod("restart", answerTimeout, (*Gateway).restartLocal)
	askReplace = rpc.NewMethod("replace", answerTimeout, func(g *Gateway, c claim) (bool, error) { g.clients.take(holder{claim: c}); return true, nil })
	askDrain   = rpc.NewMethod("drain", actionTimeout, func(g *Gateway, drain bool) (bool, error) { return drain, g.setDrained(drain) })
	askSearch  = rpc.NewMethod("search", 3*answerTimeout, func(g *Gateway, s tree.Search) (tree.Found, error) { return g.Tree.Search(s), nil })
	askStats   = rpc.NewMethod("stats", answerTimeout, (*Gateway).stats)
	askLoad    = rpc.NewMethod("load", answerTimeout, (*Gateway).load)
	askDemand  = rpc.NewMethod("demand", answerTimeout/2, (*Gateway).demand)
	askStreams = rpc.NewMethod("streams", answerTimeout, (*Gateway).localStreams)
	askUnknown = rpc.NewMethod("unknown", answerTimeout, (*Gateway).localUnknown)
	askCommand = rpc.NewMethod("command", mostCommandTime+answerTimeout, (*Gateway).obey)
)

// Answer answers another node.
func (g *Gateway) Answer(kind string, body []byte) ([]byte, error) {
	handlers := []rpc.Handler[*Gateway]{
		askActors, askShards, askRestart, askReplace, askDrain, askSearch,
		askStats, askLoad, askDemand, askStreams, askUnknown, askCommand,
	}
	return rpc.Dispatch(g, handlers, kind, body)
}

// GetPeers implements rpc.Server.
func (g *Gateway) GetPeers() rpc.Peers {
	if g.Cluster == nil {
		return rpc.Peers{Self: g.Self}
	}
	return rpc.Peers{Self: g.Self, Transport: g.Cluster}
}

// unanswered is in every answer that is gathered from the cluster.
type unanswered = rpc.Unanswered

func (g *Gateway) members() (alive []membership.Member, failed []string) {
	return g.GetPeers().ListMembers()
}

func (g *Gateway) member(name string) error {
	if alive, _ := g.members(); !slices.ContainsFunc(alive, func(m membership.Member) bool { return m.Name == name }) {
		return wire.Errorf(wire.NotFound, "no running node is named %.200q", name)
	}
	return nil
}

// localShards lists one pipeline's partitions, or with no name, those of all.
func (g *Gateway) localShards(name string) (map[string][]pipeline.Owned, error) {
	owned := map[string][]pipeline.Owned{}
	topology := g.Topology()
	for _, stages := range []map[string]*pipeline.Pipeline{topology.Pipelines, topology.Rebuilds} {
		for _, p := range stages {
			if name == "" || name == p.Plan.Name {
				owned[p.Plan.Name] = append(owned[p.Plan.Name], p.Local()...)
			}
		}
	}
	return owned, nil
}

// summaries returns those of the named pipeline, or with no name, of all.
func (g *Gateway) summaries(ctx context.Context, name string) ([]*pipeline.Summary, unanswered) {
	answers, silent := askShards.AskAll(ctx, g, name)
	summaries := []*pipeline.Summary{}
	all := g.Topology().Pipelines
	for _, each := range slices.Sorted(maps.Keys(all)) {
		if name == "" || name == each {
			summaries = append(summaries, g.summarizeWithRebuild(ctx, all[each], answers))
		}
	}
	return summaries, silent
}

func summarize(p *pipeline.Pipeline, answers []map[string][]pipeline.Owned) *pipeline.Summary {
	var owned []pipeline.Owned
	for _, answer := range answers {
		owned = append(owned, answer[p.Plan.Name]...)
	}
	return p.Summarize(owned)
}

func (g *Gateway) cluster(w http.ResponseWriter, r *http.Request) error {
	summaries, silent := g.summaries(r.Context(), "")
	answer := struct {
		Members []membership.Member `json:"members"`
		Shards  []pipeline.Shard    `json:"shards"`
		unanswered
	}{Shards: []pipeline.Shard{}, unanswered: silent}
	answer.Members, _ = g.members()
	for _, s := range summaries {
		answer.Shards = append(answer.Shards, s.Shards...)
	}
	return reply(w, answer)
}
