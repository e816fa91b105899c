// Package sourcetask runs a connectors.Source on the node that its consumer group picks.
//
// Invariants:
//   - Restoring the checkpoint fences every earlier reader, so at most one can commit.
//   - Any error ends the reader. After a backoff, a new one starts from the committed checkpoint, and so records that
//     were emitted but not committed are read again.
package sourcetask

import (
	"cmp"
	"errors"

	"troupe/actors/task"
	"troupe/actors/tree"
	"troupe/connectors"
	"troupe/storage/log"
)

// Start spawns the source's task under parent.
func Start(parent *tree.Ref, l log.Log, source connectors.Source) (*task.Task, error) {
	info := source.Describe()
	// The topic has no records. Its one partition is the lease on the source and its checkpoint.
	leaseTopic := log.Topic{Name: log.InternalPrefix + "source." + info.Name, Partitions: 1}
	return task.Start(parent, task.Config{
		Name:   info.Name,
		Kind:   "source",
		Log:    l,
		Topics: []log.Topic{leaseTopic},
		Group:  log.Group{Name: leaseTopic.Name, Stateful: leaseTopic.Name},
		NewWorkers: func(lease log.Lease) []tree.Spec {
			newRunner := func() tree.Actor { return &runner{source: source, info: info, log: l, lease: lease} }
			return []tree.Spec{{Name: info.Kind, Kind: info.Kind, New: newRunner}}
		},
	})
}

// runner owns the store. The reader runs beside it, and sends it each log.Commit.
type runner struct {
	source connectors.Source
	info   connectors.SourceInfo
	log    log.Log
	lease  log.Lease
	reader connectors.SourceReader
	store  log.Store
}

// Start connects before it restores, so that the retries during an outage do not each read the checkpoint.
func (r *runner) Start(c *tree.Context) error {
	reader, err := r.source.Open(c)
	if err != nil {
		return err
	}
	r.reader = reader
	topic, err := r.log.Ensure(c, r.info.Topic)
	if err != nil {
		return err
	}
	store, _, restored, err := log.OpenState(c, r.lease)
	if err != nil {
		return err
	}
	r.store = store
	out := newOutput(c, r.log, topic, r.info)
	c.Go(func() error {
		checkpoint := restored
		restored = nil // or this closure would retain it for the whole run
		err := reader.Run(c, checkpoint, out)
		return cmp.Or(err, errors.New("the source's reader returned without an error"))
	})
	return nil
}

func (r *runner) Receive(c *tree.Context, message any) error {
	return r.store.Commit(c, message.(log.Commit))
}

func (r *runner) Stop() {
	if r.reader != nil {
		_ = r.reader.Close() // nothing that is committed depends on it
	}
	if r.store != nil {
		r.store.Close()
	}
}
