package tree

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"
)

// Ref is an actor's address. It stays the same across restarts.
type Ref struct {
	tree    *Tree
	parent  *Ref
	spec    Spec
	pid     *actor.PID
	mailbox mailbox
	done    chan struct{}
	// As of the last search.
	counted uint32
	rate    float32

	mu       sync.Mutex
	children map[string]*Ref
	current  *Context
	stopped  bool
	restarts int
	failure  *failure
	note     string
}

type failure struct {
	err   error
	at    time.Time
	inRow int
}

func (t *Tree) newRef(parent *Ref, spec Spec) *Ref {
	t.actors.Add(1)
	return &Ref{tree: t, parent: parent, spec: spec, done: make(chan struct{})}
}

func (r *Ref) props() *actor.Props {
	return actor.PropsFromProducer(func() actor.Actor { return &Context{self: r} }, actor.WithMailbox(func() actor.Mailbox { return &r.mailbox }))
}

// Path returns the actor's place in the tree, such as /node/pipelines/sales.
func (r *Ref) Path() string {
	if r.parent == nil {
		return "/" + r.spec.Name
	}
	return r.parent.Path() + "/" + r.name()
}

func (r *Ref) name() string {
	r.parent.mu.Lock()
	defer r.parent.mu.Unlock()
	return r.spec.Name
}

// Rename is for an actor that learns who it is. Like Spawn, it takes over the name from any other.
func (r *Ref) Rename(name string) {
	parent := r.parent
	parent.mu.Lock()
	defer parent.mu.Unlock()
	if parent.children[r.spec.Name] == r {
		delete(parent.children, r.spec.Name)
		r.spec.Name, parent.children[name] = name, r
	}
}

// Send queues a message, and reports whether the actor is up to take it. A failure may still discard it.
func (r *Ref) Send(message any) bool { return r.mailbox.post(message, false) }

// Offer is Send for a message that is sent again anyway. It drops it rather than lengthen a backlog.
func (r *Ref) Offer(message any) {
	const backlog = 1024
	if r.mailbox.UserMessageCount() < backlog {
		r.Send(message)
	}
}

// Call returns once the actor has dealt with a message, with the error if that made it fail.
func (r *Ref) Call(ctx context.Context, message any) error {
	c := &call{message, make(chan error, 1)}
	if !r.mailbox.post(c, r.spec.Inline) {
		return ErrStopped
	}
	select {
	case err := <-c.done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

type spawn struct {
	spec  Spec
	child *Ref
}

// Spawn starts a child from outside the actor.
func (r *Ref) Spawn(spec Spec) (*Ref, error) {
	request := &spawn{spec: spec}
	err := r.Call(context.Background(), request)
	return request.child, err
}

// ErrRestartAsked is the failure of an actor that was told to restart.
var ErrRestartAsked = errors.New("a restart was asked for")

// Fail makes the actor fail after what it is doing, as if by a fault of its own.
func (r *Ref) Fail(reason error) bool { return r.Send(failed{reason}) }

type failed struct{ err error }

// Stop ends the actor and its children, and discards its mailbox. It does not wait.
func (r *Ref) Stop() {
	r.interrupt()
	r.tree.system.Root.Stop(r.pid)
}

// StopChildren is Stop for each child.
func (r *Ref) StopChildren() {
	r.mu.Lock()
	children := slices.Collect(maps.Values(r.children))
	r.mu.Unlock()
	for _, child := range children {
		child.Stop()
	}
}

// Restartable is false for a group, which would come back without its children.
func (r *Ref) Restartable() bool { return r.parent != nil && r.spec.Kind != "group" }

// Note returns what the actor last said of itself.
func (r *Ref) Note() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.note
}

// interrupt cancels contexts, since an actor that is waiting for something cannot see a message.
func (r *Ref) interrupt() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped = true; r.current != nil {
		r.current.cancel()
	}
}

// Done is closed when the actor and its children have stopped for good.
func (r *Ref) Done() <-chan struct{} { return r.done }

// Child returns the child with this name, or nil.
func (r *Ref) Child(name string) *Ref {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.children[name]
}

// Failure returns why the actor is down, or nil if it is up.
func (r *Ref) Failure() error {
	_, _, down := r.mailbox.counts()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !down || r.failure == nil {
		return nil
	}
	return r.failure.err
}

// FailedSince reports whether the actor, or one below it, has failed after a time.
func (r *Ref) FailedSince(t time.Time) bool {
	r.mu.Lock()
	failure, children := r.failure, slices.Collect(maps.Values(r.children))
	r.mu.Unlock()
	return (failure != nil && failure.at.After(t)) || slices.ContainsFunc(children, func(child *Ref) bool { return child.FailedSince(t) })
}
