package sourcetask

import (
	"context"
	"log/slog"
	"slices"

	"troupe/actors/pipeline"
	"troupe/actors/tree"
	"troupe/codecs/stored"
	"troupe/connectors"
	"troupe/engine/plan"
	"troupe/storage/log"
)

// A batch is full at either limit.
const (
	maxBatchRecords = 5000
	maxBatchBytes   = 4 << 20
)

// output implements connectors.Output for one incarnation of a runner.
type output struct {
	actor       *tree.Context
	log         log.Log
	topic       string
	partitioner log.Partitioner

	writes      []log.Write // the pending batch, by partition
	data        []byte      // backs the entries of writes
	recordCount int
	// commitErr is the error of a failed commit. The log may still be reading that batch, so its buffers are not reused.
	commitErr error

	// awaitedPipelines have not started with their present definition, as of the last NeedsSnapshot.
	awaitedPipelines []*plan.Plan
}

func newOutput(actor *tree.Context, l log.Log, topic log.Topic, info connectors.SourceInfo) *output {
	o := &output{actor: actor, log: l, topic: topic.Name, awaitedPipelines: slices.Clone(info.UpsertPipelines)}
	for partition := range topic.Partitions {
		o.writes = append(o.writes, log.Write{Topic: topic.Name, Partition: int32(partition), Sender: info.Sender})
	}
	return o
}

func (o *output) Emit(key, value []byte) {
	if o.commitErr != nil {
		return
	}
	write := &o.writes[o.partitioner.Of(key, len(o.writes))]
	write.Entries = append(write.Entries, stored.Entry{Key: o.copyBytes(key), Value: o.copyBytes(value)})
	o.recordCount++
}

// copyBytes keeps nil, which the log distinguishes from an empty slice.
func (o *output) copyBytes(data []byte) []byte {
	if len(data) == 0 {
		return slices.Clone(data)
	}
	start := len(o.data)
	o.data = append(o.data, data...)
	return o.data[start:]
}

func (o *output) IsFull() bool {
	return o.recordCount >= maxBatchRecords || len(o.data) >= maxBatchBytes
}

func (o *output) Commit(ctx context.Context, checkpoint ...stored.Entry) error {
	if o.commitErr == nil {
		o.commitErr = o.actor.Self().Call(ctx, log.Commit{Writes: o.writes, State: checkpoint})
	}
	if o.commitErr != nil {
		return o.commitErr
	}
	for i := range o.writes {
		o.writes[i].Entries = o.writes[i].Entries[:0]
	}
	o.data = o.data[:0]
	o.recordCount = 0
	return nil
}

func (o *output) FetchEndOffsets(ctx context.Context) ([]int64, error) {
	return o.log.Ends(ctx, o.topic)
}

func (o *output) NeedsSnapshot(ctx context.Context, snapshotOffsets []int64) (bool, error) {
	if len(o.awaitedPipelines) == 0 {
		return false, nil
	}
	builds, err := pipeline.Builds(ctx, o.log)
	if err != nil {
		return false, err
	}
	lacksRows := false
	o.awaitedPipelines = slices.DeleteFunc(o.awaitedPipelines, func(plan *plan.Plan) bool {
		build := builds[plan.Name]
		hasStarted := build.GetDefinition() == plan.Definition
		lacksRows = lacksRows || (hasStarted && log.ExceedsOffsets(build.InputFrom, snapshotOffsets))
		return hasStarted
	})
	return lacksRows, nil
}

func (o *output) SetStatus(status string) { o.actor.Note(status) }

func (o *output) Logger() *slog.Logger { return o.actor.Logger() }
