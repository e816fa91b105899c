package source

import (
	"context"
	"sync"
	"time"

	"troupe/engine/eventtime"
)

// lead is how far in event time a source may be ahead of the slowest partition.
const maxDrift = 10 * time.Second

// WatermarkAligner pauses the sources that are far ahead in a backlog, since nothing that they bring can be
// written or expire until the slowest partition has come as far. The node's shards set it.
type WatermarkAligner struct {
	mu      sync.Mutex
	slowest map[int32]int64 // by window shard
	moved   chan struct{}   // nil if nobody waits
}

// Set takes the event time of the slowest partition with unread records, as one shard sees it.
// A shard that stops sets eventtime.Forever.
func (p *WatermarkAligner) Set(shard int32, slowest int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.slowest == nil {
		p.slowest = map[int32]int64{}
	}
	if p.slowest[shard] != slowest && p.moved != nil {
		close(p.moved)
		p.moved = nil
	}
	p.slowest[shard] = slowest
}

func (p *WatermarkAligner) wait(ctx context.Context, clock int64) error {
	for moved := p.ahead(clock); moved != nil; moved = p.ahead(clock) {
		select {
		case <-moved:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// ahead returns nil if a source at this clock may go on. One slow shard does not hold it: its batches wait in the log.
func (p *WatermarkAligner) ahead(clock int64) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	held := false
	for _, slowest := range p.slowest {
		if slowest == eventtime.Forever {
			continue
		}
		if held = clock > slowest+int64(maxDrift); !held {
			break
		}
	}
	if !held {
		return nil
	}
	if p.moved == nil {
		p.moved = make(chan struct{})
	}
	return p.moved
}
