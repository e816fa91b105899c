package embedded

import (
	"bytes"
	"context"
	"errors"

	"troupe/codecs/stored"
	"troupe/storage/log"
)

// compact writes the last record of each key again and deletes all before, once a partition has doubled.
func (l *Log) compact(ctx context.Context, p *partition) error {
	const least = 10_000
	if extent, _ := l.extent(p); extent.End-extent.Start < 2*p.compacted.Load()+least {
		return nil
	}
	return l.change(ctx, &request{alone: true, apply: func(b *batch) error {
		old, _ := l.extent(p)
		last := map[string][]byte{}
		err := log.Scan(ctx, l, p.topic, p.number, old.Start, old.End, func(r *log.Record) error {
			if last[string(r.Key)] = bytes.Clone(r.Value); len(r.Value) == 0 {
				delete(last, string(r.Key))
			}
			return nil
		})
		if err != nil {
			return err
		}
		kept := log.Write{Topic: p.topic, Partition: p.number}
		for key, value := range last {
			kept.Entries = append(kept.Entries, stored.Entry{Key: []byte(key), Value: value})
		}
		p.compacted.Store(int64(len(last)))
		t := b.tail(p)
		t.extent.Start, t.extent.Bytes = old.End, 0
		return errors.Join(b.DeleteRange(p.chunkKey(old.Start), p.chunkKey(old.End+1), nil), b.append([]log.Write{kept}))
	}})
}
