package embedded

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/klauspost/compress/s2"
	"google.golang.org/protobuf/proto"

	"troupe/codecs/stored"
	"troupe/storage/log"
)

const (
	maxWaitingRequests = 4096 // further callers wait to queue
	chunkBytes         = 256 << 10
	smallChunk         = 8 << 10
	batchBytes         = 2 << 20 // no more requests join a batch of this size
)

var errClosed = errors.New("the log is closed")

// request is one caller's change.
type request struct {
	// apply runs on the writing goroutine. If it fails, it must have added nothing to the batch.
	apply func(*batch) error
	// alone gives it a batch of its own, so that it sees all earlier changes.
	alone bool
	ctx   context.Context
	done  chan error
}

// batch is the changes that share one sync.
type batch struct {
	*pebble.Batch
	log      *Log
	tails    map[*partition]*tail
	bytes    int
	synced   func() // runs under Log.mu
	requests []*request

	spare           []*stored.Chunk
	encoded, packed []byte
}

// tail is a partition as it will be.
type tail struct {
	extent *stored.Partition
	chunk  *stored.Chunk // records after extent.End
	newest []byte
}

func (l *Log) change(ctx context.Context, r *request) error {
	ctx, withdraw := context.WithCancel(ctx)
	defer withdraw()
	r.ctx, r.done = ctx, make(chan error, 1)
	stuck := l.disk.stuck()
	for queue := l.requests; ; queue = nil {
		select {
		case queue <- r:
		case err := <-r.done:
			return err
		case <-stuck:
			return log.ErrDiskFull
		case <-l.closed:
			return errClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (l *Log) write() {
	defer close(l.closed)
	b := &batch{Batch: l.db.NewBatch(), log: l, tails: map[*partition]*tail{}}
	for {
		select {
		case <-l.closing:
			return
		case r := <-l.requests:
			if r.alone {
				b.commit()
			}
			if err := r.ctx.Err(); err != nil {
				r.done <- err
			} else if err := r.apply(b); err != nil {
				r.done <- err
			} else {
				b.requests = append(b.requests, r)
			}
			if r.alone || len(l.requests) == 0 || b.bytes > batchBytes {
				b.commit()
			}
		}
	}
}

func (b *batch) commit() {
	if len(b.requests) == 0 {
		return
	}
	for p, t := range b.tails {
		b.cut(p, t)
		b.set(partitionKey(extentKey, p.number, p.topic), stored.Append(nil, t.extent))
		b.spare = append(b.spare, t.chunk)
	}
	err := b.Commit(pebble.Sync)
	if err == nil {
		b.publish()
	}
	for _, r := range b.requests {
		r.done <- err
	}
	_ = b.Close() // fails only if closed twice
	clear(b.tails)
	b.Batch, b.requests, b.synced, b.bytes = b.log.db.NewBatch(), nil, nil, 0
	b.spare = b.spare[:min(len(b.spare), 8)]
}

func (b *batch) publish() {
	b.log.mu.Lock()
	defer b.log.mu.Unlock()
	for p, t := range b.tails {
		close(p.grown)
		p.extent, p.newest, p.grown = t.extent, t.newest, make(chan struct{})
	}
	if b.synced != nil {
		b.synced()
	}
}

// set deletes the key if value is nil. Neither can fail in a batch with no index.
func (b *batch) set(key, value []byte) {
	if b.bytes += len(value); value == nil {
		_ = b.Delete(key, nil)
	} else {
		_ = b.Set(key, value, nil)
	}
}

func (b *batch) tail(p *partition) *tail {
	t := b.tails[p]
	if t == nil {
		extent, _ := b.log.extent(p)
		t = &tail{extent: proto.CloneOf(extent), chunk: &stored.Chunk{}}
		if n := len(b.spare); n > 0 {
			t.chunk, b.spare = b.spare[n-1], b.spare[:n-1]
		}
		b.tails[p] = t
	}
	return t
}

func (b *batch) append(writes []log.Write) error {
	partitions := make([]*partition, len(writes))
	for i, w := range writes {
		var err error
		if partitions[i], err = b.log.partition(w.Topic, w.Partition); err != nil {
			return err
		}
	}
	for i, w := range writes {
		if len(w.Entries) == 0 {
			continue
		}
		t := b.tail(partitions[i])
		for _, entry := range w.Entries {
			if c, n := t.chunk, len(t.chunk.Senders); (n > 0 && string(c.Senders[n-1]) != w.Sender) || (n == 0 && w.Sender != "") {
				c.SenderStarts, c.Senders = append(c.SenderStarts, uint32(len(c.Lengths)/2)), append(c.Senders, []byte(w.Sender))
			}
			t.chunk.Data = append(append(t.chunk.Data, entry.Key...), entry.Value...)
			t.chunk.Lengths = append(t.chunk.Lengths, uint32(len(entry.Key)), uint32(len(entry.Value)))
			if b.bytes += len(entry.Value); len(t.chunk.Data) >= chunkBytes {
				b.cut(partitions[i], t)
			}
		}
	}
	return nil
}

// cut stores a tail's records as a chunk.
func (b *batch) cut(p *partition, t *tail) {
	if len(t.chunk.Lengths) == 0 {
		return
	}
	t.chunk.Arrival = time.Now().UnixNano()
	b.encoded = stored.Append(b.encoded[:0], t.chunk)
	b.packed = s2.Encode(b.packed[:cap(b.packed)], b.encoded)
	t.extent.End += int64(len(t.chunk.Lengths) / 2)
	t.extent.Bytes += int64(len(b.packed))
	b.set(p.chunkKey(t.extent.End), b.packed)
	if t.newest = nil; len(b.packed) <= smallChunk {
		t.newest = bytes.Clone(b.packed)
	}
	t.chunk.Data, t.chunk.Lengths, t.chunk.SenderStarts, t.chunk.Senders = t.chunk.Data[:0], t.chunk.Lengths[:0], nil, nil
}

func (p *partition) chunkKey(end int64) []byte {
	return append(p.prefix[:len(p.prefix):len(p.prefix)], number(end)...)
}

// Append implements log.Log. Here the writes are stored all or none.
func (l *Log) Append(ctx context.Context, writes ...log.Write) error {
	size := 0
	for _, w := range writes {
		for i := 0; i < len(w.Entries) && !log.IsInternal(w.Topic); i++ {
			size += len(w.Entries[i].Value)
		}
	}
	if err := l.disk.admit(size); err != nil {
		return err
	}
	return l.change(ctx, &request{apply: func(b *batch) error { return b.append(writes) }})
}
