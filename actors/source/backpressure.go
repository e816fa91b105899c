package source

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"troupe/storage/log"
)

// The limits are on the bytes that one node has written for one shard, and that the shard has not committed.
const (
	// Below minBacklogBytes, no request is made to measure the backlog.
	minBacklogBytes = 1 << 20
	// Past stalledBacklogBytes, the sources pause if the shard has not committed a batch within stallTimeout.
	stalledBacklogBytes = 4 << 20
	// stallTimeout is longer than a failover, so the shards that do not move get their input meanwhile.
	stallTimeout = 15 * time.Second
	// Past maxBacklogBytes, the sources pause whatever the shard does.
	maxBacklogBytes = 256 << 20

	backlogPollInterval = 250 * time.Millisecond
)

// Backpressure bounds the repartition topic: it pauses a node's sources while a shard, on any node, is not consuming.
// The backlog then stays in the input topic, which has a retention limit.
type Backpressure struct {
	mu       sync.Mutex
	backlogs []shardBacklog
	reason   string        // why the sources are paused
	resumed  chan struct{} // nil unless they are paused
}

// shardBacklog counts the bytes written for one shard.
type shardBacklog struct {
	writtenBytes, committedBytes int64
	marker                       *backlogMarker // nil if none is pending
}

// backlogMarker relates bytes to offsets: once the shard has committed endOffset, it has committed writtenBytes.
type backlogMarker struct {
	writtenBytes, endOffset int64
	createdAt               time.Time
}

func (b shardBacklog) pendingBytes() int64 { return b.writtenBytes - b.committedBytes }

func (b shardBacklog) isFull(now time.Time) bool {
	stalled := b.marker != nil && now.Sub(b.marker.createdAt) > stallTimeout
	return b.pendingBytes() > maxBacklogBytes || (stalled && b.pendingBytes() > stalledBacklogBytes)
}

// NewBackpressure returns the backpressure of a repartition topic with shardCount partitions.
func NewBackpressure(shardCount int) *Backpressure {
	return &Backpressure{backlogs: make([]shardBacklog, shardCount)}
}

// Monitor follows the commits of group in its stateful topic until ctx ends.
func (b *Backpressure) Monitor(ctx context.Context, l log.Log, group log.Group) {
	ticker := time.NewTicker(backlogPollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		b.mu.Lock()
		before := slices.Clone(b.backlogs)
		b.mu.Unlock()
		if !slices.ContainsFunc(before, func(backlog shardBacklog) bool { return backlog.pendingBytes() > minBacklogBytes }) {
			continue
		}
		ends, endsErr := l.Ends(ctx, group.Stateful)
		committed, positionsErr := l.Positions(ctx, group.Name, group.Stateful)
		if endsErr == nil && positionsErr == nil && len(ends) >= len(before) { // the sources report an outage
			b.update(before, ends, committed, time.Now())
		}
	}
}

// update takes the backlogs as they were before ends was fetched, and each shard's committed offset.
func (b *Backpressure) update(before []shardBacklog, ends []int64, committed map[int32]int64, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reason = ""
	for shard := range b.backlogs {
		backlog := &b.backlogs[shard]
		if backlog.marker == nil {
			backlog.marker = &backlogMarker{before[shard].writtenBytes, ends[shard], now}
		}
		if committed[int32(shard)] >= backlog.marker.endOffset {
			backlog.committedBytes, backlog.marker = backlog.marker.writtenBytes, nil
		}
		if backlog.isFull(now) {
			b.reason = fmt.Sprintf("paused until shard %d has committed its backlog", shard)
		}
	}
	if b.reason != "" && b.resumed == nil {
		b.resumed = make(chan struct{})
	} else if b.reason == "" && b.resumed != nil {
		close(b.resumed)
		b.resumed = nil
	}
}

// addWrites counts batches that are stored. If isForwarded, one shard gets all rows, and may send them on to any other.
func (b *Backpressure) addWrites(writes []log.Write, isForwarded bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, write := range writes {
		for shard := range b.backlogs {
			if isForwarded || shard == int(write.Partition) {
				b.backlogs[shard].writtenBytes += int64(len(write.Entries[0].Value))
			}
		}
	}
}

// wait returns once a source may read. If that is not at once, it calls report with the reason, and then with "".
func (b *Backpressure) wait(ctx context.Context, report func(reason string)) error {
	b.mu.Lock()
	reason, resumed := b.reason, b.resumed
	b.mu.Unlock()
	if resumed == nil {
		return nil
	}
	report(reason)
	defer report("")
	select {
	case <-resumed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
