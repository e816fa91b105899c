package kafka

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"maps"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"troupe/storage/log"
)

// Ensure implements log.Log.
func (l *Log) Ensure(ctx context.Context, requested log.Topic) (log.Topic, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	actual, err := l.ensure(ctx, requested)
	return actual, l.explain("preparing the topic "+requested.Name, err)
}

func (l *Log) ensure(ctx context.Context, requested log.Topic) (log.Topic, error) {
	existing, _, err := l.describe(ctx, requested.Name)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		var created log.Topic
		created, err = l.createTopic(ctx, requested)
		if err == nil {
			return created, l.awaitPartitions(ctx, created.Name, created.Partitions)
		} else if errors.Is(err, kerr.TopicAlreadyExists) { // another node was first
			if err = l.awaitPartitions(ctx, created.Name, 1); err == nil {
				existing, _, err = l.describe(ctx, created.Name)
			}
		}
	}
	if err != nil {
		return requested, err
	}
	requested.Partitions, err = l.addPartitions(ctx, requested.Name, len(existing.Partitions), requested.Partitions)
	if err != nil {
		return requested, err
	}
	return l.applyRetention(ctx, requested)
}

// addPartitions returns the topic's partition count, which it raises to requestedCount if the ACLs allow that.
func (l *Log) addPartitions(ctx context.Context, topic string, count, requestedCount int) (int, error) {
	if count >= requestedCount {
		return count, nil
	}
	responses, err := l.admin.UpdatePartitions(ctx, requestedCount, topic)
	err = cmp.Or(err, withBrokerMessage(responses[topic].Err, responses[topic].ErrMessage))
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		l.warnOnce("the configured partitions are not applied: that needs the Alter operation on the topic", topic)
		return count, nil
	} else if err != nil && !errors.Is(err, kerr.InvalidPartitions) { // another node may have been first
		return count, err
	}
	return requestedCount, l.awaitPartitions(ctx, topic, requestedCount)
}

func (l *Log) warnOnce(message, topic string) {
	_, repeated := l.warned.LoadOrStore(message+topic, true)
	if !repeated {
		l.logger.Warn(message, "topic", topic)
	}
}

func (l *Log) fetchTopicID(ctx context.Context, topic string) (string, error) {
	described, _, err := l.describe(ctx, topic)
	return formatTopicID(described.TopicID), err
}

// formatTopicID returns the form that Kafka's tools print, or "" for the zero id of a broker older than 2.8.
func formatTopicID(id [16]byte) string {
	if id == [16]byte{} {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// describe asks the brokers afresh, where the admin client would answer from a cache.
func (l *Log) describe(ctx context.Context, topic string) (kmsg.MetadataResponseTopic, []kmsg.MetadataResponseBroker, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	response, err := request.RequestWith(ctx, l.client)
	if err != nil {
		return kmsg.MetadataResponseTopic{}, nil, err
	}
	return response.Topics[0], response.Brokers, kerr.ErrorForCode(response.Topics[0].ErrorCode)
}

// awaitPartitions waits until a change that the controller has made has reached the brokers.
func (l *Log) awaitPartitions(ctx context.Context, topic string, count int) error {
	for {
		if ends, err := l.Ends(ctx, topic); (err == nil && len(ends) >= count) || ctx.Err() != nil {
			return err
		}
		time.Sleep(25 * time.Millisecond)
	}
}

// applyRetention changes only what was requested and differs. It goes on if the ACLs forbid describing or altering
// the settings, so that the Read operation is enough for another team's topic. Unknown retention is log.Unlimited.
func (l *Log) applyRetention(ctx context.Context, requested log.Topic) (log.Topic, error) {
	existing, err := l.describeConfigs(ctx, requested.Name)
	if err != nil && !errors.Is(err, kerr.TopicAuthorizationFailed) {
		return requested, err
	}
	changes := getRetentionConfigs(requested)
	maps.DeleteFunc(changes, func(name string, value *string) bool { return existing[name] == *value })
	err = l.alterConfigs(ctx, requested.Name, changes)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		l.warnOnce("the configured retention is not applied: that needs the AlterConfigs operation on the topic", requested.Name)
		requested.Retention, requested.RetentionBytes, err = 0, 0, nil
	}
	current := log.Topic{Retention: log.Unlimited}
	retentionMillis, _ := strconv.ParseInt(existing["retention.ms"], 10, 64)
	if retentionMillis > 0 {
		current.Retention = time.Duration(min(retentionMillis, 1<<43)) * time.Millisecond
	}
	current.RetentionBytes, _ = strconv.ParseInt(cmp.Or(existing["retention.bytes"], "-1"), 10, 64)
	requested.RecordBytes, _ = strconv.Atoi(existing["max.message.bytes"])
	return requested.Or(current), err
}

func (l *Log) describeConfigs(ctx context.Context, topic string) (map[string]string, error) {
	described, err := l.admin.DescribeTopicConfigs(ctx, topic)
	if err != nil {
		return nil, err
	}
	configs := map[string]string{}
	for _, config := range described[0].Configs {
		configs[config.Key] = config.MaybeValue()
	}
	return configs, nil
}

func (l *Log) alterConfigs(ctx context.Context, topic string, configs topicConfigs) error {
	if len(configs) == 0 {
		return nil
	}
	var changes []kadm.AlterConfig
	for name, value := range configs {
		changes = append(changes, kadm.AlterConfig{Name: name, Value: value})
	}
	responses, err := l.admin.AlterTopicConfigs(ctx, changes, topic)
	if err != nil {
		return err
	}
	return withBrokerMessage(responses[0].Err, responses[0].ErrMessage)
}

// Starts implements log.Log.
func (l *Log) Starts(ctx context.Context, topic string) ([]int64, error) {
	return l.offsets(ctx, topic, l.admin.ListStartOffsets)
}

// Ends implements log.Log. An open transaction's records lie below the end, so a reader waits for their outcome.
func (l *Log) Ends(ctx context.Context, topic string) ([]int64, error) {
	return l.offsets(ctx, topic, l.admin.ListEndOffsets)
}

func (l *Log) offsets(ctx context.Context, topic string, list func(context.Context, ...string) (kadm.ListedOffsets, error)) ([]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	listed, err := list(ctx, topic)
	if err = cmp.Or(err, listed.Error()); err == nil && len(listed[topic]) == 0 {
		err = kerr.UnknownTopicOrPartition
	}
	if err != nil {
		return nil, l.explain("listing the offsets of "+topic, err)
	}
	offsets := make([]int64, len(listed[topic]))
	for partition := range offsets {
		offsets[partition] = listed[topic][int32(partition)].Offset
	}
	return offsets, nil
}

// Trim implements log.Log.
func (l *Log) Trim(ctx context.Context, topic string, partition int32, below int64) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, partition, below, -1)
	deleted, err := l.admin.DeleteRecords(ctx, offsets)
	return l.explain("trimming "+topic, cmp.Or(err, deleted.Error()))
}
