// Package tree is the one way to run an actor. It puts Proto.Actor behind a counting mailbox,
// restarts with a capped back-off, and keeps the index that the admin endpoint shows.
package tree

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/cenkalti/backoff/v5"
	"google.golang.org/protobuf/proto"
)

// ErrStopped is the answer of an actor that has stopped, or has failed and is waiting to restart.
var ErrStopped = errors.New("the actor is not running")

// Actor is one incarnation: a failure discards it, with its mailbox and children, and a new one starts.
// Its methods never run at the same time. An error or a panic is a failure.
type Actor interface {
	Start(c *Context) error
	Receive(c *Context, message any) error
	// Stop releases what Start acquired, even if Start failed. The actor's goroutines have ended by then.
	Stop()
}

// Idle is an actor that does nothing but have children. Others embed it for the methods that they do not need.
type Idle struct{}

// Start implements Actor.
func (Idle) Start(*Context) error { return nil }

// Receive implements Actor.
func (Idle) Receive(*Context, any) error { return nil }

// Stop implements Actor.
func (Idle) Stop() {}

// Policy is what a supervisor does when a child fails.
type Policy uint8

// The policies.
const (
	Restart  Policy = iota // after a back-off, for as long as it takes
	Escalate               // the parent fails too
	Discard                // the child stops for good
)

// Spec describes an actor.
type Spec struct {
	Name, Kind string
	New        func() Actor
	OnFailure  Policy
	// Inline lets Call run an idle actor on the caller's goroutine, which saves two wake-ups.
	// It is for an actor with one caller, who would only wait meanwhile.
	Inline bool
}

// Group returns the spec of an actor that only has children.
func Group(name string) Spec {
	return Spec{Name: name, Kind: "group", New: func() Actor { return Idle{} }}
}

// Tree is a node's actors.
type Tree struct {
	Root *Ref

	node     string
	system   *actor.ActorSystem
	logger   *slog.Logger
	actors   atomic.Int64
	restarts atomic.Int64
	serial   atomic.Uint64

	searching sync.Mutex
	searched  time.Time
}

// NewSystem returns the Proto.Actor system for a tree.
func NewSystem() *actor.ActorSystem {
	return actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.DiscardHandler) // failures are logged here, with their path
	}))
}

// New starts a tree whose root is /node.
func New(system *actor.ActorSystem, node string, logger *slog.Logger) *Tree {
	t := &Tree{system: system, node: node, logger: logger, searched: time.Now()}
	root := Group("node")
	root.Kind = "node"
	t.Root = t.newRef(nil, root)
	t.Root.pid = t.system.Root.Spawn(t.Root.props())
	return t
}

// Totals returns the number of actors, and of restarts since the node started.
func (t *Tree) Totals() (actors, restarts int64) { return t.actors.Load(), t.restarts.Load() }

// Stop stops every actor and waits for them.
func (t *Tree) Stop() {
	t.Root.Stop()
	<-t.Root.Done()
	t.system.Shutdown()
}

const (
	firstBackOff = 50 * time.Millisecond
	mostBackOff  = 5 * time.Second
	// An incarnation that lasts this long starts the back-off over.
	healthyAfter = 10 * time.Second
)

// getRestartDelay doubles with each failure in a row, from firstBackOff up to mostBackOff. Jitter takes off up to half.
func getRestartDelay(failureCount int) (delay time.Duration) {
	policy := backoff.ExponentialBackOff{
		InitialInterval: firstBackOff * 3 / 4, MaxInterval: mostBackOff * 3 / 4, Multiplier: 2, RandomizationFactor: 1.0 / 3,
	}
	for range min(failureCount, 16) {
		delay = policy.NextBackOff()
	}
	return delay
}

// Transport carries messages to actors by node and path. It may lose any of them.
type Transport interface {
	// Node returns this node's name.
	Node() string
	// Deliver sends to one node, or if that is "", to all.
	Deliver(node, path string, message proto.Message)
}

// Node returns the name of the node that the tree is on.
func (t *Tree) Node() string { return t.node }
