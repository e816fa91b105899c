package log

import (
	"github.com/twmb/franz-go/pkg/kgo"
)

// Partitioner places keys as Kafka's own clients do, so that other producers put an id in the same partition.
// It is for one goroutine.
type Partitioner struct {
	hash   kgo.TopicPartitioner
	record kgo.Record
}

// Of returns a key's partition.
func (p *Partitioner) Of(key []byte, partitions int) int {
	if p.hash == nil {
		p.hash = kgo.StickyKeyPartitioner(nil).ForTopic("")
	}
	p.record.Key = key
	return p.hash.Partition(&p.record, partitions)
}
