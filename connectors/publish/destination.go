package publish

import (
	"context"
	"strings"
	"time"

	"troupe/codecs/event"
	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/codecs/wire"
	"troupe/engine/definition"
	"troupe/storage/log"
)

const (
	// MaxTopics is how many topics a node makes or uses without their being configured.
	MaxTopics = 1000
	// Events with no key go to one partition for this long, so that they share batches all the way.
	stickyInterval = 20 * time.Millisecond
	// Added partitions are used after at most this long.
	refreshInterval = 10 * time.Second
)

// destination is how a topic is partitioned. It is valid for one catalog, and for refreshInterval.
type destination struct {
	partitions int
	key        *event.Fields // nil if the topic has no key
	checked    time.Time
	catalog    Catalog
}

// getDestination makes the topic if it is missing.
func (p *Publisher) getDestination(ctx context.Context, catalog Catalog, name string) (*destination, error) {
	cached, found := p.destinations.Load(name)
	if found && cached.(*destination).catalog == catalog && time.Since(cached.(*destination).checked) < refreshInterval {
		return cached.(*destination), nil
	}
	topic, configured := catalog.FindTopic(name)
	if !found && !configured && p.unconfiguredCount.Load() >= MaxTopics {
		return nil, wire.Errorf(wire.TooLarge, "this node has reached its limit of %d topics that are not in its configuration", MaxTopics)
	}
	topic.Name = name
	actual, err := p.log.Ensure(ctx, topic.Topic)
	if err != nil {
		return nil, err
	}
	d := &destination{partitions: actual.Partitions, checked: time.Now(), catalog: catalog}
	if topic.Key != "" {
		d.key = &event.Fields{}
		d.key.RowSlot(strings.Split(topic.Key, "."), topic.Changes == definition.Debezium, true)
	}
	_, replaced := p.destinations.Swap(name, d)
	if !replaced && !configured {
		p.unconfiguredCount.Add(1)
	}
	return d, nil
}

func (d *destination) partitionEvents(topic, sender string, events [][]byte) []log.Write {
	current := int(time.Now().UnixNano() / int64(stickyInterval) % int64(d.partitions))
	if d.key == nil {
		entries := make([]stored.Entry, len(events))
		for i := range events {
			entries[i].Value = events[i]
		}
		return []log.Write{{Topic: topic, Partition: int32(current), Entries: entries, Sender: sender}}
	}
	writes := make([]log.Write, d.partitions)
	for i := range writes {
		writes[i] = log.Write{Topic: topic, Partition: int32(i), Sender: sender}
	}
	scanner, partitioner := event.NewScanner(d.key), log.Partitioner{}
	for _, e := range events {
		_ = scanner.Scan(e) // Split has checked it
		partition := current
		key := encodeKey(scanner.Values[0])
		if key != nil {
			partition = partitioner.Of(key, d.partitions)
		}
		writes[partition].Entries = append(writes[partition].Entries, stored.Entry{Key: key, Value: e})
	}
	return writes
}

func encodeKey(v value.Value) []byte {
	const maxKeyBytes = 1 << 10 // with the event, it must still fit a broker's message
	switch v.Kind() {
	case value.Text:
		return []byte(v.Text()[:min(len(v.Text()), maxKeyBytes)])
	case value.Number, value.Bool:
		return v.AppendJSON(nil)
	}
	return nil
}
