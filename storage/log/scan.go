package log

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
)

// ErrStop ends a scan early, with no error.
var ErrStop = errors.New("stop scanning")

// Bounds returns the start and end of each of a topic's partitions.
func Bounds(ctx context.Context, l Log, topic string) (starts, ends []int64, err error) {
	if ends, err = l.Ends(ctx, topic); err != nil {
		return nil, nil, err
	}
	if starts, err = l.Starts(ctx, topic); err != nil {
		return nil, nil, err
	}
	n := min(len(starts), len(ends)) // partitions may be added in between
	return starts[:n], ends[:n], nil
}

// Scan shows visit the records of a partition with offsets [from, to).
func Scan(ctx context.Context, l Log, topic string, partition int32, from, to int64, visit func(*Record) error) error {
	if from >= to {
		return nil
	}
	reader, err := l.Read(topic, partition, from)
	if err != nil {
		return err
	}
	defer reader.Close()
	for from < to {
		fetch, err := reader.Next(ctx)
		for i := 0; err == nil && i < len(fetch.Records) && fetch.Records[i].Offset < to; i++ {
			err = visit(&fetch.Records[i])
		}
		if errors.Is(err, ErrStop) {
			return nil
		} else if err != nil {
			return err
		}
		from = fetch.Next
	}
	return nil
}

// ScanKept is Scan from a partition's start, which retention may have moved since it was asked for.
func ScanKept(ctx context.Context, l Log, topic string, partition int32, start, end int64, visit func(*Record) error) error {
	begun := false
	err := Scan(ctx, l, topic, partition, start, end, func(r *Record) error { begun = true; return visit(r) })
	if begun || !errors.Is(err, ErrTrimmed) {
		return err
	}
	if starts, _ := l.Starts(ctx, topic); int(partition) < len(starts) && starts[partition] > start {
		return ScanKept(ctx, l, topic, partition, starts[partition], end, visit)
	}
	return err
}

// ScanRanges is ScanKept for each partition p in turn, over the offsets [starts[p], ends[p]).
// ErrStop from visit ends only that partition's scan.
func ScanRanges(ctx context.Context, l Log, topic string, starts, ends []int64, visit func(partition int32, r *Record) error) error {
	for p := range int32(len(ends)) {
		err := ScanKept(ctx, l, topic, p, starts[p], ends[p], func(r *Record) error { return visit(p, r) })
		if err != nil {
			return err
		}
	}
	return nil
}

// ScanAll shows visit what a topic holds now, one partition after another.
func ScanAll(ctx context.Context, l Log, topic string, visit func(partition int32, r *Record) error) error {
	starts, ends, err := Bounds(ctx, l, topic)
	if err != nil {
		return err
	}
	return ScanRanges(ctx, l, topic, starts, ends, visit)
}

// Follow shows visit each fetch from every partition, from these offsets on and in partitions that are added later,
// until something fails. It outlasts an outage of the log. Partitions are visited at the same time.
func Follow(ctx context.Context, l Log, topic string, from []int64, visit func(Fetch) error) error {
	const partitionsEvery = 5 * time.Second
	readers, ctx := errgroup.WithContext(ctx)
	for following := 0; ctx.Err() == nil; {
		for ; following < len(from); following++ {
			partition, offset := int32(following), from[following]
			readers.Go(func() error { return followPartition(ctx, WithReadRetries(l), topic, partition, offset, visit) })
		}
		select {
		case <-ctx.Done():
		case <-time.After(partitionsEvery):
			if starts, err := l.Starts(ctx, topic); err == nil {
				from = starts // a new partition is new from its start
			}
		}
	}
	return readers.Wait()
}

func followPartition(ctx context.Context, l Log, topic string, partition int32, from int64, visit func(Fetch) error) error {
	reader, err := l.Read(topic, partition, from)
	if err != nil {
		return err
	}
	defer reader.Close()
	for err == nil {
		var fetch Fetch
		if fetch, err = reader.Next(ctx); err == nil {
			err = visit(fetch)
		}
	}
	return err
}

// Seek returns an offset in [start, end] below which every record arrived before a time, and not far below the first that did not.
func Seek(ctx context.Context, l Log, topic string, partition int32, start, end int64, at time.Time) (int64, error) {
	const near = 2000
	for end-start > near {
		middle, before := (start+end)/2, false
		err := Scan(ctx, l, topic, partition, middle, end, func(r *Record) error {
			before = time.Unix(0, r.Arrival).Before(at)
			return ErrStop
		})
		if err != nil {
			return 0, err
		} else if before {
			start = middle
		} else {
			end = middle
		}
	}
	return start, nil
}

// FindOffset returns the first offset in [start, end) whose record arrived at or after a time, or else end.
func FindOffset(ctx context.Context, l Log, topic string, partition int32, start, end int64, at time.Time) (int64, error) {
	start, err := Seek(ctx, l, topic, partition, start, end, at)
	if err != nil {
		return 0, err
	}
	found := end
	err = ScanKept(ctx, l, topic, partition, start, end, func(r *Record) error {
		if time.Unix(0, r.Arrival).Before(at) {
			return nil
		}
		found = r.Offset
		return ErrStop
	})
	return found, err
}

// ScanSince is ScanAll, but leaves out most of what arrived before a time.
func ScanSince(ctx context.Context, l Log, topic string, since time.Time, visit func(partition int32, r *Record) error) error {
	starts, ends, err := Bounds(ctx, l, topic)
	for p := int32(0); err == nil && int(p) < len(ends); p++ {
		if starts[p], err = Seek(ctx, l, topic, p, starts[p], ends[p], since); err == nil {
			err = ScanKept(ctx, l, topic, p, starts[p], ends[p], func(r *Record) error { return visit(p, r) })
		}
	}
	return err
}
