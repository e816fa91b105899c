package kafka

import (
	"cmp"
	"context"
	"errors"
	"math/bits"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"troupe/codecs/stored"
	"troupe/storage/log"
)

// ephemeralTopic has a producer of its own, so that large records do not queue before events.
type ephemeralTopic struct {
	log      *Log
	topic    log.Topic
	producer *kgo.Client
}

// OpenEphemeralTopic implements log.Log. It leaves the settings of a topic that has had records as they are.
func (l *Log) OpenEphemeralTopic(ctx context.Context, name string, partitions int) (_ log.EphemeralTopic, err error) {
	f, requested := &ephemeralTopic{log: l}, log.Topic{Name: name, Partitions: partitions, Retention: log.FleetingRetention, RecordBytes: log.FleetingRecordBytes}
	ends, err := l.Ends(ctx, name)
	if err == nil {
		if !log.IsInternal(name) && !slices.ContainsFunc(ends, func(end int64) bool { return end > 0 }) {
			l.adopt(ctx, requested)
		}
		requested = log.Topic{Name: name}
	} else if !errors.Is(err, log.ErrNoTopic) {
		return nil, err
	}
	if f.topic, err = l.Ensure(ctx, requested); err != nil {
		return nil, err
	}
	// A batch past the topic's limit would fail whole, with frames that fit by themselves.
	maxBatchBytes := int32(min(cmp.Or(f.topic.RecordBytes, batchBytes), log.FleetingRecordBytes))
	f.producer, err = l.newClient(kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite(), kgo.MaxProduceRequestsInflightPerBroker(5),
		kgo.ProducerBatchMaxBytes(maxBatchBytes), kgo.MaxBufferedBytes(4*log.FleetingRecordBytes), kgo.RecordDeliveryTimeout(time.Second))
	return f, err
}

// adopt sets up a topic that a broker has made for a worker that started first, with one partition and a week's retention.
// It applies each setting by itself, since a broker's policy may refuse some.
func (l *Log) adopt(ctx context.Context, topic log.Topic) {
	_, err := l.Ensure(ctx, topic)
	for name, value := range getPreferredConfigs(topic) {
		err = errors.Join(err, l.alterConfigs(ctx, topic.Name, topicConfigs{name: value}))
	}
	if err != nil {
		l.logger.Warn("the topic keeps some of its own settings", "topic", topic.Name, "error", err)
	}
}

// Send reverses the lane's bits, because most clients give each consumer a run of neighbouring partitions.
func (f *ephemeralTopic) Send(lane uint32, entry stored.Entry, failed func(error)) {
	partition, _ := bits.Mul32(bits.Reverse32(lane), uint32(f.topic.Partitions))
	record := &kgo.Record{Topic: f.topic.Name, Partition: int32(partition), Key: entry.Key, Value: entry.Value}
	f.producer.TryProduce(context.Background(), record, func(_ *kgo.Record, err error) {
		if errors.Is(err, kerr.UnknownTopicID) { // the topic was recreated
			go f.producer.PurgeTopicsFromProducing(f.topic.Name) // it waits for the goroutine that runs this callback
		}
		if err != nil {
			failed(f.log.explain("sending to "+f.topic.Name, err))
		}
	})
}

func (f *ephemeralTopic) Receive(ctx context.Context, group string, visit func([]byte)) error {
	options := []kgo.Opt{kgo.ConsumeTopics(f.topic.Name), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()), kgo.FetchMaxWait(time.Second)}
	if group != "" {
		options = append(options, kgo.ConsumerGroup(group), kgo.DisableAutoCommit(), kgo.SessionTimeout(sessionTimeout), kgo.HeartbeatInterval(heartbeatInterval))
	}
	consumer, err := f.log.newClient(options...)
	if err != nil {
		return err
	}
	defer consumer.Close()
	for reported := ""; ctx.Err() == nil; {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil && err.Error() != reported && ctx.Err() == nil { // the client tries again by itself
			reported = err.Error()
			f.log.logger.Warn("could not read a topic", "topic", f.topic.Name, "error", err)
		}
		if errors.Is(fetches.Err(), kerr.UnknownTopicID) { // the topic was recreated
			consumer.PurgeTopicsFromConsuming(f.topic.Name)
			consumer.AddConsumeTopics(f.topic.Name)
		}
		fetches.EachRecord(func(r *kgo.Record) { visit(r.Value) })
	}
	return ctx.Err()
}

func (f *ephemeralTopic) Close() { f.producer.Close() }
