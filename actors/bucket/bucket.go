// Package bucket is the actor for one slice of time in a shard.
package bucket

import (
	"time"

	"troupe/actors/tree"
	"troupe/engine/operator/window"
)

// Spawn starts a bucket's actor under its shard. If it fails, the shard restarts from its last commit.
func Spawn(shard *tree.Context, start time.Time) window.Worker {
	return worker{shard, shard.Spawn(tree.Spec{
		Name: start.Format(time.RFC3339Nano), Kind: "bucket", OnFailure: tree.Escalate, Inline: true,
		New: func() tree.Actor { return actor{} },
	})}
}

type actor struct{ tree.Idle }

func (actor) Receive(_ *tree.Context, message any) error {
	message.(window.BucketBatch).Fold()
	return nil
}

type worker struct {
	shard *tree.Context
	ref   *tree.Ref
}

func (w worker) ProcessBatch(batch window.BucketBatch) error { return w.ref.Call(w.shard, batch) }
func (w worker) Close()                                      { w.ref.Stop() }
