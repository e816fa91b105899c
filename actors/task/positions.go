package task

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"troupe/actors/pipeline"
	"troupe/storage/log"
)

// This file reads and changes the positions of consumers that no node is running.

// IsConsumerName reports whether name is KIND.NAME for some kind of Consumer, as in sink.archive.
func IsConsumerName(name string) bool {
	kind, _, found := strings.Cut(name, ".")
	return found && (kind == "sink" || kind == "webhook" || kind == "registry-feed")
}

// ResetConsumer deletes the positions of the consumer KIND.NAME, so that it next starts as if it were new.
func ResetConsumer(ctx context.Context, l log.Log, name string) error {
	groups, err := findGroups(ctx, l, name)
	if err == nil && len(groups) == 0 {
		return fmt.Errorf("nothing named %q has a position on this log", name)
	}
	for group := range groups {
		err = errors.Join(err, pipeline.DropGroup(ctx, l, log.Group{Name: group}))
	}
	if errors.Is(err, log.ErrInUse) {
		return fmt.Errorf("stop the nodes that run %s first, or remove it from their configuration and reload", name)
	}
	return err
}

// CountUnread returns the number of offsets in topic past the positions of the consumer KIND.NAME.
func CountUnread(ctx context.Context, l log.Log, name, topic string) (unreadCount int64, err error) {
	groups, err := findGroups(ctx, l, name)
	if err != nil || len(groups) == 0 {
		return 0, err
	}
	ends, err := l.Ends(ctx, topic)
	if err != nil {
		return 0, err
	}
	for group := range groups {
		offsets, err := l.Positions(ctx, group, topic)
		if err != nil {
			return 0, err
		}
		for partition, offset := range offsets {
			unreadCount += ends[partition] - offset
		}
	}
	return unreadCount, nil
}

func findGroups(ctx context.Context, l log.Log, name string) (map[string][]log.Member, error) {
	return l.Groups(ctx, func(group string) bool { return log.GetComponentName(group) == name })
}

// MigratePositions makes each consumer of topic go on from the same record in the topic's copy on another log.
func MigratePositions(ctx context.Context, from, to log.Log, topic string) error {
	groups, err := from.Groups(ctx, func(group string) bool { return IsConsumerName(log.GetComponentName(group)) })
	if err != nil {
		return err
	}
	translate, partitionCount, err := pipeline.NewOffsetTranslator(ctx, from, to, topic)
	if err != nil {
		return err
	}
	for name := range groups {
		offsets, err := from.Positions(ctx, name, topic)
		if err == nil && len(offsets) > 0 {
			group := log.Group{Name: name, Stateless: topic}
			err = log.EachLease(ctx, to, group, partitionCount, func(lease log.Lease) error {
				offset, saved := offsets[lease.Partition()]
				if !saved {
					return nil
				}
				return lease.Advance(ctx, log.Position{Offset: max(translate(int(lease.Partition()), offset), 0)})
			})
		}
		if err != nil {
			return fmt.Errorf("%s: %w", log.GetComponentName(name), err)
		}
	}
	return nil
}
