package pipeline

import (
	"context"
	"errors"
	"fmt"

	"troupe/codecs/stored"
	"troupe/engine/executor"
	"troupe/engine/plan"
	"troupe/storage/log"
)

// MigrateState moves the state of a keyed stage, which no node may be running, to another log.
// Its input must have been copied there, and it goes on from the same records.
func MigrateState(ctx context.Context, from, to log.Log, plan *plan.Plan) error {
	old, err := findBuild(ctx, from, plan.Name)
	if err != nil || old.GetDefinition() != plan.Definition {
		return err
	}
	moved, partitionCount, err := NewOffsetTranslator(ctx, from, to, plan.From)
	if err != nil {
		return err
	}
	states := map[int32][]stored.Entry{}
	err = eachStore(ctx, from, plan.Name, old, func(shard int32, _ log.Store, state []stored.Entry) error {
		states[shard] = state
		return executor.MoveOffsets(state, moved)
	})
	if err != nil {
		return err
	}
	tried, err := findBuild(ctx, to, plan.Name) // a node may have run there with no input
	if err == nil && tried != nil {
		err = drop(ctx, to, plan.Name, tried)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", plan.Name, err)
	}
	build := &stored.Pipeline{Definition: old.Definition, Kind: old.Kind, To: old.To, Shards: old.Shards, WholeFrom: old.WholeFrom}
	for partition := range partitionCount {
		build.InputFrom = append(build.InputFrom, moved(partition, offsetIn(old.InputFrom, int32(partition))))
	}
	if build, err = propose(ctx, to, plan.Name, tried, build); err != nil {
		return err
	}
	return eachStore(ctx, to, plan.Name, build, func(shard int32, store log.Store, _ []stored.Entry) error {
		return store.Commit(ctx, log.Commit{State: states[shard]})
	})
}

// OffsetTranslator maps an offset of a topic to that of the same record in the topic's copy on another log.
type OffsetTranslator func(partition int, offset int64) int64

// NewOffsetTranslator returns the translator for topic, and the copy's number of partitions.
func NewOffsetTranslator(ctx context.Context, from, to log.Log, topic string) (OffsetTranslator, int, error) {
	oldEnds, oldErr := from.Ends(ctx, topic)
	newEnds, newErr := to.Ends(ctx, topic)
	return func(partition int, offset int64) int64 { // a copy ends with the same record
		return offset - offsetIn(oldEnds, int32(partition)) + newEnds[partition]
	}, len(newEnds), errors.Join(oldErr, newErr)
}

func eachStore(ctx context.Context, l log.Log, name string, build *stored.Pipeline, visit func(shard int32, store log.Store, state []stored.Entry) error) error {
	if _, err := l.Ensure(ctx, log.Topic{Name: repartitionTopicName(name, build), Partitions: int(build.Shards), Retention: log.Unlimited}); err != nil {
		return err
	}
	return log.EachLease(ctx, l, group(name, build, ""), int(build.Shards), func(lease log.Lease) error {
		store, _, state, err := log.OpenState(ctx, lease)
		if err != nil {
			return err
		}
		defer store.Close()
		return visit(lease.Partition(), store, state)
	})
}
