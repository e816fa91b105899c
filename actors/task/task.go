// Package task shares work among the nodes: it runs actors for the partitions that a consumer group gives this node.
package task

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"troupe/actors/tree"
	"troupe/storage/log"
)

// Config describes some work.
type Config struct {
	// Name and Kind are the actor's. Its workers lie in a group named Workers.
	Name, Kind, Workers string
	Log                 log.Log
	// Topics are made before the group is joined.
	Topics []log.Topic
	Group  log.Group
	// NewWorkers returns the actors for one partition.
	NewWorkers func(log.Lease) []tree.Spec
}

// Task is the handle that outlives the actor's restarts.
type Task struct {
	Config
	ref     *tree.Ref
	drained atomic.Bool
	joined  atomic.Bool
}

// Start spawns the task under parent.
func Start(parent *tree.Ref, config Config) (d *Task, err error) {
	d = &Task{Config: config}
	d.ref, err = parent.Spawn(tree.Spec{Name: d.Name, Kind: d.Kind, New: func() tree.Actor { return &owner{Task: d, staff: map[log.Lease][]*tree.Ref{}} }})
	return d, err
}

// SetDrained hands the node's share to the others, or takes one again.
func (d *Task) SetDrained(ctx context.Context, drained bool) error {
	d.drained.Store(drained)
	if err := d.ref.Call(ctx, struct{}{}); !errors.Is(err, tree.ErrStopped) { // a restart sees to it too
		return err
	}
	return nil
}

// Stop ends the task on this node.
func (d *Task) Stop(ctx context.Context) {
	_ = d.SetDrained(ctx, true) // or else the group finds out by itself
	d.ref.Stop()
	<-d.ref.Done()
	d.Log.Release(d.Group.Name)
}

// Failure returns why the task's own actor is down, or nil.
func (d *Task) Failure() error { return d.ref.Failure() }

// Failing reports whether the task, or one of its workers here, has failed within the longest pause between two tries.
func (d *Task) Failing() bool { return d.ref.FailedSince(time.Now().Add(-time.Minute)) }

// Joined reports whether the log knows what the task has read.
func (d *Task) Joined() bool { return d.joined.Load() }

type owner struct {
	*Task
	workers *tree.Ref
	staff   map[log.Lease][]*tree.Ref
	leave   func()
}

func (o *owner) Start(c *tree.Context) error {
	for _, topic := range o.Topics {
		if _, err := o.Log.Ensure(c, topic); err != nil {
			return err
		}
	}
	o.workers = c.Spawn(tree.Group(cmp.Or(o.Workers, "owned")))
	return o.Receive(c, nil)
}

func (o *owner) Receive(c *tree.Context, _ any) (err error) {
	if o.drained.Load() {
		o.Stop()
	} else if o.leave == nil {
		o.leave, err = o.Log.Join(c, o.Group, o)
		o.joined.Store(err == nil)
	}
	return err
}

func (o *owner) Stop() {
	if o.leave != nil {
		o.leave()
		o.leave = nil
	}
}

// Assigned implements log.Owner.
func (o *owner) Assigned(lease log.Lease) {
	for _, spec := range o.NewWorkers(lease) {
		if ref, err := o.workers.Spawn(spec); err == nil { // it fails only if the node is stopping
			o.staff[lease] = append(o.staff[lease], ref)
		}
	}
}

// Revoked implements log.Owner.
func (o *owner) Revoked(leases []log.Lease, _ bool) {
	for _, lease := range leases {
		for _, ref := range o.staff[lease] {
			ref.Stop()
			<-ref.Done()
		}
		delete(o.staff, lease)
	}
}
