package tree

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"
)

// Context is what an incarnation can do. As a context.Context, it ends when the incarnation does.
// It is also the actor that Proto.Actor sees, and the supervisor of its children.
type Context struct {
	context.Context

	self    *Ref
	actor   Actor // nil once it has ended
	proto   actor.Context
	cancel  context.CancelFunc
	started time.Time
	running sync.WaitGroup
	timers  []*time.Timer
}

// Self returns the actor's address.
func (c *Context) Self() *Ref { return c.self }

// Logger returns a logger that names the actor.
func (c *Context) Logger() *slog.Logger { return c.self.tree.logger.With("actor", c.self.Path()) }

// Note sets a line that the admin endpoint shows with the actor.
func (c *Context) Note(note string) {
	c.self.mu.Lock()
	defer c.self.mu.Unlock()
	c.self.note = note
}

// Retrying records a failure that the actor gets over by itself, with no restart.
func (c *Context) Retrying(err error) {
	c.self.mu.Lock()
	previous := c.self.failure
	c.self.failure = &failure{err: err, at: time.Now()}
	c.self.mu.Unlock()
	if previous == nil || previous.err.Error() != err.Error() || time.Since(previous.at) > time.Minute {
		c.Logger().Warn("actor failed and will try again", "error", err)
	}
}

// Spawn starts a child. It takes over the name from any child that is still stopping.
func (c *Context) Spawn(spec Spec) *Ref {
	t, parent := c.self.tree, c.self
	child := t.newRef(parent, spec)
	parent.mu.Lock() // the child's start waits for this, so it finds its pid and its place
	defer parent.mu.Unlock()
	child.pid, _ = c.proto.SpawnNamed(child.props(), strconv.FormatUint(t.serial.Add(1), 36)) // fails only for a used name
	if parent.children == nil {
		parent.children = map[string]*Ref{}
	}
	parent.children[spec.Name] = child
	return child
}

// Go runs work beside the actor. It must return when c ends, and if it fails, so does the actor.
func (c *Context) Go(work func() error) {
	c.running.Go(func() {
		if err := c.guard(work); err != nil && c.Err() == nil {
			c.self.Fail(err)
		}
	})
}

// Aside runs work on a fresh goroutine and waits for it, so that the caller's stack stays small.
func (c *Context) Aside(work func() error) error {
	outcome := make(chan error, 1)
	go func() { growStack(0); outcome <- c.guard(work) }()
	return <-outcome
}

// growStack makes a new goroutine's stack grow once while it is empty, and not three times with frames to move.
//
//go:noinline
func growStack(i int) byte {
	var frame [4 << 10]byte
	return frame[i]
}

// Timer delivers one message to an actor at the time that was last set.
type Timer struct{ timer *time.Timer }

// NewTimer returns a timer that is not set. It is silent once the incarnation has ended.
func (c *Context) NewTimer(message any) Timer {
	timer := time.AfterFunc(time.Hour, func() {
		if c.Err() == nil {
			c.self.Send(message)
		}
	})
	timer.Stop()
	c.timers = append(c.timers, timer)
	return Timer{timer}
}

// Set replaces any earlier setting.
func (t Timer) Set(after time.Duration) { t.timer.Reset(after) }

// Receive is for Proto.Actor.
func (c *Context) Receive(proto actor.Context) {
	c.proto = proto
	switch message := proto.Message().(type) {
	case *actor.Started:
		c.start()
	case *actor.Restarting, *actor.Stopping:
		c.end()
	case *actor.Stopped:
		c.self.leaveTree()
	case *actor.Terminated:
	case *call:
		message.done <- c.deliver(message.message)
	default:
		_ = c.deliver(message) // nobody is waiting, and the failure is logged
	}
}

func (c *Context) start() {
	r, parent := c.self, context.Background()
	if r.parent != nil {
		parent = r.parent.context()
	}
	c.Context, c.cancel = context.WithCancel(parent)
	r.mu.Lock()
	r.current, r.note = c, ""
	stopped := r.stopped
	r.mu.Unlock()
	if stopped || c.Err() != nil {
		c.cancel()
		return
	}
	c.started, c.actor = time.Now(), Idle{}
	if err := c.guard(func() error { c.actor = r.spec.New(); return c.actor.Start(c) }); err != nil {
		c.fail(err)
	}
}

func (c *Context) deliver(message any) (err error) {
	if c.actor == nil {
		return ErrStopped
	}
	switch message := message.(type) {
	case failed:
		err = message.err
	case *spawn:
		message.child = c.Spawn(message.spec)
	default:
		err = c.guard(func() error { return c.actor.Receive(c, message) })
	}
	if err != nil {
		c.fail(err)
	}
	return err
}

func (c *Context) guard(work func() error) (err error) {
	defer func() {
		if reason := recover(); reason != nil {
			err = fmt.Errorf("panic: %v", reason)
			c.Logger().Error("actor panicked", "panic", reason, "stack", string(debug.Stack()))
		}
	}()
	return work()
}

// fail ends the incarnation at once, so that it holds nothing during the back-off.
func (c *Context) fail(err error) {
	if c.actor == nil {
		return
	}
	interrupted := c.Err() != nil // it is being stopped, and the error only says so
	r := c.self
	r.mailbox.PostSystemMessage(&actor.SuspendMailbox{})
	c.end()
	if interrupted {
		return
	}
	f := &failure{err: err, at: time.Now(), inRow: 1}
	r.mu.Lock()
	previous := r.failure
	if previous != nil && f.at.Sub(c.started) < healthyAfter {
		f.inRow += previous.inRow
	}
	r.failure = f
	r.mu.Unlock()
	if r.spec.OnFailure == Restart && (f.inRow == 1 || previous.err.Error() != err.Error()) {
		c.Logger().Warn("actor failed and will restart", "error", err)
	}
	r.mailbox.invoker.EscalateFailure(report{r, f}, nil)
}

type report struct {
	child *Ref
	*failure
}

// HandleFailure is for Proto.Actor, which calls it on the parent of an actor that failed.
func (c *Context) HandleFailure(_ *actor.ActorSystem, supervisor actor.Supervisor, pid *actor.PID, _ *actor.RestartStatistics, reason, _ any) {
	switch r := reason.(report); r.child.spec.OnFailure {
	case Restart:
		time.AfterFunc(getRestartDelay(r.inRow), func() {
			r.child.mu.Lock()
			r.child.restarts++
			r.child.mu.Unlock()
			c.self.tree.restarts.Add(1)
			supervisor.RestartChildren(pid)
		})
	case Escalate:
		c.fail(fmt.Errorf("%s: %w", r.child.spec.Name, r.err))
	case Discard:
		supervisor.StopChildren(pid)
	}
}

func (c *Context) end() {
	ending := c.actor
	if c.actor = nil; c.cancel != nil {
		c.cancel()
	}
	if ending != nil {
		for _, timer := range c.timers {
			timer.Stop()
		}
		c.running.Wait()
		_ = c.guard(func() error { ending.Stop(); return nil }) // a panic here would leave the parent unable to stop
	}
}

func (r *Ref) context() context.Context {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current.Context
}

func (r *Ref) leaveTree() {
	if parent := r.parent; parent != nil {
		parent.mu.Lock()
		if parent.children[r.spec.Name] == r {
			delete(parent.children, r.spec.Name)
		}
		parent.mu.Unlock()
	}
	r.tree.actors.Add(-1)
	close(r.done)
}
