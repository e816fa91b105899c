package embedded

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/klauspost/compress/s2"
	"google.golang.org/protobuf/proto"

	"troupe/codecs/stored"
	"troupe/storage/log"
)

type reader struct {
	log       *Log
	partition *partition
	next      int64
	records   []log.Record
	data      []byte // behind records
	unpacker  unpacker
}

// Read implements log.Log.
func (l *Log) Read(topic string, n int32, from int64) (log.Reader, error) {
	p, err := l.partition(topic, n)
	if err != nil {
		return nil, err
	}
	return &reader{log: l, partition: p, next: from}, nil
}

// Resume implements log.Log. This log never reuses an offset, so it has no lineage to check.
func (l *Log) Resume(topic string, partition int32, from log.Position) (log.Reader, error) {
	return l.Read(topic, partition, from.Offset)
}

func (r *reader) Close() {}

func (r *reader) Next(ctx context.Context) (log.Fetch, error) {
	for {
		extent, grown := r.log.extent(r.partition)
		if r.next < extent.Start || r.next > extent.End {
			return log.Fetch{}, r.trimmed()
		}
		if r.next < extent.End {
			return r.fetch()
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return log.Fetch{}, ctx.Err()
		}
	}
}

func (r *reader) trimmed() error {
	return fmt.Errorf("%s partition %d offset %d: %w", r.partition.topic, r.partition.number, r.next, log.ErrTrimmed)
}

// fetch reads no further than the synced end, because Pebble shows a batch before it is durable.
func (r *reader) fetch() (log.Fetch, error) {
	r.records, r.data = r.records[:0], r.data[:0]
	r.log.mu.RLock()
	syncedEnd, newest := r.partition.extent.End, r.partition.newest
	r.log.mu.RUnlock()
	if newest != nil && r.add(newest, syncedEnd) == nil {
		return log.Fetch{Records: r.records, Next: r.next}, nil
	}
	err := r.log.eachFrom(r.partition.prefix, r.partition.chunkKey(r.next+1), func(key, value []byte) error {
		if err := r.add(value, int64(binary.BigEndian.Uint64(key))); err != nil || (r.next < syncedEnd && len(r.data) < chunkBytes) {
			return err
		}
		return log.ErrStop
	})
	if errors.Is(err, errNotNext) || (err == nil && len(r.records) == 0) {
		err = r.trimmed()
	}
	return log.Fetch{Records: r.records, Next: r.next}, err
}

var errNotNext = errors.New("the chunk does not have the next record")

func (r *reader) add(packed []byte, end int64) error {
	chunk, err := r.unpacker.unpack(packed)
	if err != nil {
		return err
	}
	offset := end - int64(len(chunk.Lengths)/2)
	if offset > r.next {
		return errNotNext
	}
	r.data = append(r.data, chunk.Data...)
	data := r.data[len(r.data)-len(chunk.Data):]
	var sender []byte
	for lengths, first, senders := chunk.Lengths, offset, 0; len(lengths) > 1; lengths, offset = lengths[2:], offset+1 {
		if senders < len(chunk.Senders) && first+int64(chunk.SenderStarts[senders]) == offset {
			sender, senders = chunk.Senders[senders], senders+1
		}
		k, n := lengths[0], lengths[0]+lengths[1]
		if offset >= r.next {
			r.records = append(r.records, log.Record{Entry: stored.Entry{Key: data[:k:k], Value: data[k:n:n]}, Offset: offset, Arrival: chunk.Arrival, Sender: sender})
		}
		data = data[n:]
	}
	r.next = end
	return nil
}

type unpacker struct {
	encoded []byte
	chunk   stored.Chunk
}

// unpack returns a chunk that is valid until the next call.
func (u *unpacker) unpack(value []byte) (_ *stored.Chunk, err error) {
	if u.encoded, err = s2.Decode(u.encoded[:cap(u.encoded)], value); err != nil {
		return nil, err
	}
	u.chunk.Lengths = u.chunk.Lengths[:0]
	u.chunk.Data, u.chunk.SenderStarts, u.chunk.Senders = nil, nil, nil
	return &u.chunk, proto.UnmarshalOptions{Merge: true}.Unmarshal(u.encoded, &u.chunk)
}
