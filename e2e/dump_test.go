package e2e

import (
	"cmp"
	"context"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// kafkaDump is all that a broker holds. Stored state refers to offsets, so loading it keeps each record's.
type kafkaDump struct {
	Topics map[string]dumpedTopic
	Groups map[string][]dumpedOffset
}

type dumpedOffset struct {
	Topic     string
	Partition int32
	At        int64
}

type dumpedTopic struct {
	Settings   map[string]*string
	Partitions []dumpedPartition
}

type dumpedPartition struct {
	Start int64 `json:",omitempty"`
	// Records has an entry for each offset from Start on, which is nil where a transaction ends.
	Records []*dumpedRecord `json:",omitempty"`
}

type dumpedRecord struct {
	Key, Value []byte
	Headers    []kgo.RecordHeader `json:",omitempty"`
}

func connectKafka(t *testing.T, address string, options ...kgo.Opt) (*kgo.Client, *kadm.Client, context.Context) {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(address))...)
	must(t, err)
	t.Cleanup(client.Close)
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	return client, kadm.NewClient(client), ctx
}

func dumpKafka(t *testing.T, address string) kafkaDump {
	client, admin, ctx := connectKafka(t, address, kgo.KeepControlRecords())
	dump := kafkaDump{map[string]dumpedTopic{}, map[string][]dumpedOffset{}}
	groups, err := admin.ListGroups(ctx)
	must(t, err)
	for group := range groups {
		offsets, err := admin.FetchOffsets(ctx, group)
		must(t, err)
		for _, o := range offsets.Sorted() {
			dump.Groups[group] = append(dump.Groups[group], dumpedOffset{o.Topic, o.Partition, o.At})
		}
	}
	topics, err := admin.ListTopics(ctx)
	must(t, err)
	starts, err := admin.ListStartOffsets(ctx, topics.Names()...)
	must(t, err)
	ends, err := admin.ListEndOffsets(ctx, topics.Names()...)
	must(t, err)
	configs, err := admin.DescribeTopicConfigs(ctx, topics.Names()...)
	must(t, err)
	var unread int64
	for _, described := range configs {
		topic := dumpedTopic{Settings: map[string]*string{}}
		for _, config := range described.Configs {
			if config.Source == kmsg.ConfigSourceDynamicTopicConfig {
				topic.Settings[config.Key] = config.Value
			}
		}
		for p := range int32(len(ends[described.Name])) {
			start := starts[described.Name][p].Offset
			topic.Partitions = append(topic.Partitions, dumpedPartition{Start: start})
			unread += ends[described.Name][p].Offset - start
		}
		dump.Topics[described.Name] = topic
	}
	for client.AddConsumeTopics(topics.Names()...); unread > 0; {
		fetches := client.PollFetches(ctx)
		must(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			p, record := &dump.Topics[r.Topic].Partitions[r.Partition], &dumpedRecord{r.Key, r.Value, r.Headers}
			if r.Offset != p.Start+int64(len(p.Records)) || (r.Attrs.IsControl() && r.Key[3] != byte(kmsg.ControlRecordKeyTypeCommit)) {
				t.Fatalf("%s has a gap or an aborted transaction, which cannot be loaded; try again", r.Topic)
			} else if r.Attrs.IsControl() {
				record = nil
			}
			p.Records, unread = append(p.Records, record), unread-1
		}
	}
	return dump
}

func (d kafkaDump) load(t *testing.T, address string) {
	manual := kgo.RecordPartitioner(kgo.ManualPartitioner())
	plain, admin, ctx := connectKafka(t, address, manual)
	transactional, _, _ := connectKafka(t, address, manual, kgo.TransactionalID("load"))
	// Transaction i has every partition's run of records before its end number i. What follows the last is written plainly.
	transactions := map[int][]*kgo.Record{}
	var rest []*kgo.Record
	var starts kadm.Offsets
	for name, topic := range d.Topics {
		_, err := admin.CreateTopic(ctx, int32(len(topic.Partitions)), 1, topic.Settings, name)
		must(t, err)
		for number, p := range topic.Partitions {
			var run []*kgo.Record
			ended, deleted := 0, slices.Repeat([]*dumpedRecord{{}}, int(p.Start))
			for _, r := range append(deleted, p.Records...) {
				if r != nil {
					run = append(run, &kgo.Record{Topic: name, Partition: int32(number), Key: r.Key, Value: r.Value, Headers: r.Headers})
				} else {
					transactions[ended], run, ended = append(transactions[ended], run...), nil, ended+1
				}
			}
			if rest = append(rest, run...); p.Start > 0 {
				starts.AddOffset(name, int32(number), p.Start, -1)
			}
		}
	}
	for i := range len(transactions) {
		must(t, transactional.BeginTransaction())
		must(t, transactional.ProduceSync(ctx, transactions[i]...).FirstErr())
		must(t, transactional.EndTransaction(ctx, kgo.TryCommit))
	}
	// The broker writes a transaction's ends after it answers, but before it lets the producer start anew.
	successor, _, _ := connectKafka(t, address, kgo.TransactionalID("load"))
	waitUntil(t, func() error { _, _, err := successor.ProducerID(ctx); return err })
	must(t, plain.ProduceSync(ctx, rest...).FirstErr())
	trimmed, err := admin.DeleteRecords(ctx, starts)
	must(t, cmp.Or(err, trimmed.Error()))
	for group, dumped := range d.Groups {
		var offsets kadm.Offsets
		for _, o := range dumped {
			offsets.AddOffset(o.Topic, o.Partition, o.At, -1)
		}
		waitUntil(t, func() error { return admin.CommitAllOffsets(ctx, group, offsets) })
	}
}
