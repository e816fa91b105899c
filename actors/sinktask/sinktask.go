// Package sinktask runs a connectors.Sink for the partitions that its consumer group gives this node. A sink reads
// the log at its own rate, so a destination that is slow or unavailable delays nothing else.
//
// Invariants:
//   - A partition's position passes a record only once it has been written, or has been reported as undelivered.
//   - Only a sink with a connectors.Expiry has undelivered records. For any other, a failed write restarts the
//     partition's consumer from its position, after a backoff.
package sinktask

import (
	"context"
	"errors"
	"time"

	"troupe/actors/task"
	"troupe/actors/tree"
	"troupe/connectors"
	"troupe/storage/log"
)

// Task is a sink that runs on this node.
type Task struct {
	*task.Task
	writer connectors.SinkWriter
	// reconciler is nil unless the sink stores a pipeline's results.
	reconciler *tree.Ref
}

// Start spawns the sink's task under parent.
func Start(parent *tree.Ref, l log.Log, sink connectors.Sink) (*Task, error) {
	info := sink.Describe()
	writer, err := sink.Open()
	if err != nil {
		return nil, err
	}
	consumerTask, err := newConsumer(l, info, writer).Start(parent)
	if err != nil {
		return nil, errors.Join(err, writer.Close())
	}
	t := &Task{Task: consumerTask, writer: writer}
	retractor, isRetractor := writer.(connectors.Retractor)
	if !isRetractor || info.Pipeline == nil {
		return t, nil
	}
	newReconciler := func() tree.Actor {
		return &reconciler{log: l, topic: info.Topic.Name, plan: info.Pipeline, retractor: retractor}
	}
	t.reconciler, err = parent.Spawn(tree.Spec{Name: info.Name + "@reconciler", Kind: "reconciler", New: newReconciler})
	if err != nil {
		t.Stop(context.Background())
		return nil, err
	}
	return t, nil
}

func newConsumer(l log.Log, info connectors.SinkInfo, writer connectors.SinkWriter) task.Consumer {
	consumer := task.Consumer{
		Name:        info.Name,
		Kind:        info.Kind,
		Log:         l,
		Topic:       info.Topic,
		Purpose:     writer.GetDestination(),
		Gather:      info.Linger,
		SkipDeleted: info.Expiry != nil,
		Take: func(c *tree.Context, partition int32, records []log.Record) error {
			if info.Expiry != nil {
				return writeExpiring(c, writer, info.Expiry, partition, records)
			}
			return writer.Write(c, partition, records)
		},
	}
	if info.Lookback > 0 {
		consumer.Since = time.Now().Add(-info.Lookback)
	}
	return consumer
}

// Failing reports whether the task or the reconciler has failed in the last minute.
func (t *Task) Failing() bool {
	return t.Task.Failing() || (t.reconciler != nil && t.reconciler.FailedSince(time.Now().Add(-time.Minute)))
}

// Stop ends the sink on this node.
func (t *Task) Stop(ctx context.Context) {
	t.Task.Stop(ctx)
	if t.reconciler != nil {
		t.reconciler.Stop()
		<-t.reconciler.Done()
	}
	_ = t.writer.Close() // every write has returned, and no position depends on it
}
