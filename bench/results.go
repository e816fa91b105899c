package main

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"troupe/codecs/event"
)

// results reads an engine's output as it is written, and keeps a digest of the rows that end in each second.
type results struct {
	client *kgo.Client
	topic  string

	mu      sync.Mutex
	digests map[int64]digest
	read    [partitions]int64
}

type digest struct {
	rows int64
	hash uint64 // the sum over rows, so their order does not matter
	p99  float64
}

func watchResults(broker, topic, key string) (*results, error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(broker), kgo.ConsumeTopics(topic), kgo.MetadataMinAge(100*time.Millisecond),
		kgo.FetchMinBytes(256<<10), kgo.FetchMaxWait(100*time.Millisecond))
	if err != nil {
		return nil, err
	}
	r := &results{client: client, topic: topic, digests: map[int64]digest{}}
	var fields event.Fields
	for _, name := range []string{"window_start", "window_end", "p99", "orders", "revenue", "largest", "refunds", "region"} {
		fields.Slot([]string{name})
	}
	keySlot := fields.Slot([]string{key}) // Troupe names a nested key by its path, and the peers do not
	go r.run(event.NewScanner(&fields), keySlot)
	return r, nil
}

func (r *results) run(scanner *event.Scanner, keySlot int) {
	starts, ends := event.TimeReader{Zone: time.UTC}, event.TimeReader{Zone: time.UTC}
	var text []byte
	for fetches := (kgo.Fetches{}); !fetches.IsClientClosed(); {
		fetches = r.client.PollFetches(context.Background())
		r.mu.Lock()
		fetches.EachRecord(func(record *kgo.Record) {
			_ = scanner.Scan(record.Value) // a bad row shows as a difference
			v := scanner.Values
			start, _ := starts.Read(v[0])
			end, _ := ends.Read(v[1])
			text = strconv.AppendInt(strconv.AppendInt(text[:0], start, 10), end, 10)
			for _, exact := range v[3:7] {
				text = append(exact.AppendJSON(text), ' ')
			}
			p99, _ := strconv.ParseFloat(string(v[2].AppendJSON(nil)), 64)
			second := (end + 1e9 - 1) / 1e9
			d := r.digests[second]
			r.digests[second] = digest{d.rows + 1, d.hash + xxhash.Sum64(append(text, max(v[7].Text(), v[keySlot].Text())...)), d.p99 + p99}
			r.read[record.Partition] = record.Offset + 1
		})
		r.mu.Unlock()
	}
}

// upTo sums the digests of the windows that end by a time.
func (r *results) upTo(end time.Time) (sum digest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for second, d := range r.digests {
		if second <= end.Unix() {
			sum = digest{sum.rows + d.rows, sum.hash + d.hash, sum.p99 + d.p99}
		}
	}
	return sum
}

// equal compares every value exactly, except percentiles, where the engines' definitions differ by up to 1%.
func (d digest) equal(want digest) error {
	if d.rows != want.rows || d.hash != want.hash || math.Abs(d.p99-want.p99) > want.p99/100 {
		return fmt.Errorf("the results differ from Troupe's: %+v, not %+v", d, want)
	}
	return nil
}

// committed checks that all the rows read so far are committed.
func (r *results) committed() error {
	stable, err := kadm.NewClient(r.client).ListCommittedOffsets(context.Background(), r.topic)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for partition, read := range r.read {
		if stable[r.topic][int32(partition)].Offset < read {
			return fmt.Errorf("partition %d has results that are not committed", partition)
		}
	}
	return nil
}
