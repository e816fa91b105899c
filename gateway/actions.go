package gateway

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"troupe/actors/tree"
	"troupe/cluster/membership"
	"troupe/codecs/wire"
	"troupe/storage/log/embedded"
)

// The roles of a node.
const (
	RoleGateway = "gateway" // takes events and serves clients
	RoleCompute = "compute" // runs shards
	RoleVision  = "vision"  // runs detectors and pulls cameras
)

// Task is work that the nodes share, and that a drained node hands over.
type Task interface {
	SetDrained(ctx context.Context, drained bool) error
}

// restart restarts the actor at a path on one node, or wherever there is one.
func (g *Gateway) restart(w http.ResponseWriter, r *http.Request) (err error) {
	path, node := r.FormValue("path"), r.FormValue("node")
	answers, silent := make([]bool, 1), unanswered{Nodes: []string{}}
	if node == "" {
		answers, silent = askRestart.AskAll(r.Context(), g, path)
	} else if err = g.member(node); err == nil {
		answers[0], err = askRestart.Ask(r.Context(), g, node, path)
	}
	restarted := len(slices.DeleteFunc(answers, func(done bool) bool { return !done }))
	if err != nil {
		return err
	} else if restarted == 0 {
		return wire.Errorf(wire.NotFound, "there is no running actor at %.200q that can be restarted; groups cannot", path)
	}
	return reply(w, struct {
		Restarted int `json:"restarted"`
		unanswered
	}{restarted, silent})
}

func (g *Gateway) restartLocal(path string) (bool, error) {
	ref := g.Tree.Find(path)
	return ref != nil && ref.Restartable() && ref.Fail(tree.ErrRestartAsked), nil
}

func (g *Gateway) drain(drain bool) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		node := r.PathValue("node")
		if err := g.member(node); err != nil {
			return err
		}
		alive, _ := g.members()
		if drain && !slices.ContainsFunc(alive, func(m membership.Member) bool {
			return m.Name != node && !m.Drained && slices.Contains(m.Roles, RoleCompute)
		}) {
			return wire.Errorf(wire.BadRequest, "no other node could take the shards of %s", node)
		}
		if _, err := askDrain.Ask(r.Context(), g, node, drain); err != nil {
			return err
		}
		return reply(w, map[string]bool{"drained": drain})
	}
}

// setDrained hands the node's shards over and sends its subscribers elsewhere, or takes work again.
func (g *Gateway) setDrained(drained bool) (err error) {
	if g.drained.Swap(drained) == drained {
		return nil
	}
	ctx, cancel := context.WithTimeout(g.Stopping, actionTimeout)
	defer cancel()
	for _, task := range g.Topology().Tasks {
		err = errors.Join(err, task.SetDrained(ctx, drained))
	}
	if drained {
		g.Connections.StopChildren()
	}
	g.Cluster.SetDrained(drained)
	return err
}

// Drained reports whether the node has handed its work over.
func (g *Gateway) Drained() bool { return g.drained.Load() }

var errDrained = errors.New("the node is drained or stopping")

// backup is a POST, so that it is audited.
func (g *Gateway) backup(w http.ResponseWriter, _ *http.Request) error {
	l, ok := g.Log.(*embedded.Log)
	if !ok {
		return wire.Errorf(wire.BadRequest, "this node keeps everything in Kafka, so back that up")
	}
	w.Header().Set("Content-Type", "application/gzip")
	if err := l.Backup(writerFunc(func(data []byte) error { return write(w, data) })); err != nil {
		g.Logger.Error("a backup failed", "error", err)
		panic(http.ErrAbortHandler) // breaks the connection, so that the client cannot take a part for the whole
	}
	return nil
}

type writerFunc func([]byte) error

func (f writerFunc) Write(data []byte) (int, error) { return len(data), f(data) }
