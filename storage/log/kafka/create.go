package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"troupe/storage/log"
)

// topicConfigs are a topic's settings under Kafka's names.
type topicConfigs = map[string]*string

func formatConfig(n int64) *string { return new(strconv.FormatInt(n, 10)) }

// getRetentionConfigs has only the settings of topic that are not zero.
func getRetentionConfigs(topic log.Topic) topicConfigs {
	configs := topicConfigs{}
	if topic.Retention < 0 {
		configs["retention.ms"] = formatConfig(-1)
	} else if topic.Retention > 0 {
		configs["retention.ms"] = formatConfig(topic.Retention.Milliseconds())
	}
	if topic.RetentionBytes != 0 {
		configs["retention.bytes"] = formatConfig(topic.RetentionBytes)
	}
	return configs
}

// getRequiredConfigs has the settings without which records could be lost.
func getRequiredConfigs(topic log.Topic) topicConfigs {
	configs := getRetentionConfigs(topic)
	if topic.Replicas >= 3 {
		configs["min.insync.replicas"] = new("2") // or acks=all may mean one broker
	}
	if topic.Compact {
		configs["cleanup.policy"] = new("compact")
	}
	return configs
}

// getOptionalConfigs has the settings that a broker's policy may refuse, each with its values in order of preference.
func getOptionalConfigs(topic log.Topic) map[string][]*string {
	configs := map[string][]*string{"message.timestamp.type": {new("LogAppendTime")}}
	for size := topic.RecordBytes; size > 2*batchBytes; size = size / 2 &^ (1<<20 - 1) {
		configs["max.message.bytes"] = append(configs["max.message.bytes"], formatConfig(int64(size)))
	}
	// A broker deletes and compacts only whole segments, and never the newest.
	segmentBytes, segmentAge := int64(1<<30), 24*time.Hour
	if topic.Retention > 0 {
		segmentAge = min(segmentAge, max(topic.Retention/4, time.Second))
	}
	if topic.RetentionBytes > 0 {
		segmentBytes = min(segmentBytes, max(topic.RetentionBytes/4, 2*batchBytes))
	}
	if log.IsInternal(topic.Name) {
		segmentBytes = 64 << 20
	}
	if topic.Compact {
		segmentBytes, segmentAge = 4<<20, 10*time.Minute
		configs["delete.retention.ms"] = []*string{formatConfig(time.Hour.Milliseconds())} // a restore must end within it
	}
	configs["segment.bytes"] = []*string{formatConfig(segmentBytes)}
	configs["segment.ms"] = []*string{formatConfig(segmentAge.Milliseconds())}
	return configs
}

// getPreferredConfigs has the required settings, and the first value of each optional one.
func getPreferredConfigs(topic log.Topic) topicConfigs {
	configs := getRequiredConfigs(topic)
	for name, values := range getOptionalConfigs(topic) {
		configs[name] = values[0]
	}
	return configs
}

// createTopic returns the topic as it was created. Without requested.Replicas, it asks for the default number
// first, because the controller counts the brokers that are down and the metadata does not list them.
func (l *Log) createTopic(ctx context.Context, requested log.Topic) (log.Topic, error) {
	for topic := requested.Or(log.Defaults); ; topic.Replicas-- {
		configs, err := l.createWithAcceptedConfigs(ctx, topic)
		if err == nil {
			topic.RecordBytes, _ = strconv.Atoi(*cmp.Or(configs["max.message.bytes"], new("0")))
			return topic, nil
		}
		if !errors.Is(err, kerr.InvalidReplicationFactor) || requested.Replicas != 0 || topic.Replicas == 1 {
			return topic, err
		}
		intended, lookupErr := l.fetchOffsetsTopicReplicas(ctx)
		if lookupErr != nil || intended >= topic.Replicas {
			return topic, errors.Join(err, lookupErr)
		}
	}
}

// fetchOffsetsTopicReplicas returns the replication factor of Kafka's own offsets topic, which shows how many brokers
// the cluster is meant to have, or 0 if the ACLs hide it. It fails until a new cluster has enough brokers for that topic.
func (l *Log) fetchOffsetsTopicReplicas(ctx context.Context) (int, error) {
	err := l.awaitCoordinator(ctx)
	if err != nil {
		return 0, err
	}
	topic, _, err := l.describe(ctx, "__consumer_offsets")
	if err != nil || len(topic.Partitions) == 0 {
		return 0, ctx.Err()
	}
	return len(topic.Partitions[0].Replicas), nil
}

// awaitCoordinator returns once the offsets topic exists. On a new cluster, the first lookup creates it.
func (l *Log) awaitCoordinator(ctx context.Context) error {
	for {
		err := l.admin.FindGroupCoordinators(ctx, l.backup.topic).Error()
		if !errors.Is(err, kerr.CoordinatorNotAvailable) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// createWithAcceptedConfigs creates topic without the optional settings that the broker refuses, and returns the rest.
func (l *Log) createWithAcceptedConfigs(ctx context.Context, topic log.Topic) (topicConfigs, error) {
	configs := getPreferredConfigs(topic)
	refusal := requestCreation(ctx, l.admin.CreateTopics, topic, configs)
	if !isConfigRefusal(refusal) {
		return configs, refusal
	}
	configs = getRequiredConfigs(topic)
	for name, values := range getOptionalConfigs(topic) {
		for _, value := range values {
			candidate := maps.Clone(configs)
			candidate[name] = value
			err := requestCreation(ctx, l.admin.ValidateCreateTopics, topic, candidate)
			if err == nil {
				configs = candidate
				break
			} else if !isConfigRefusal(err) {
				return nil, err
			}
		}
	}
	err := requestCreation(ctx, l.admin.CreateTopics, topic, configs)
	if err == nil {
		l.logger.Info("created a topic without the settings that the broker refuses", "topic", topic.Name, "refusal", refusal)
	}
	return configs, err
}

func isConfigRefusal(err error) bool {
	return errors.Is(err, kerr.PolicyViolation) || errors.Is(err, kerr.InvalidConfig)
}

type createFunc func(context.Context, int32, int16, topicConfigs, ...string) (kadm.CreateTopicResponses, error)

func requestCreation(ctx context.Context, create createFunc, topic log.Topic, configs topicConfigs) error {
	responses, err := create(ctx, int32(topic.Partitions), int16(topic.Replicas), configs, topic.Name)
	response := responses[topic.Name]
	if errors.Is(response.Err, kerr.TopicAuthorizationFailed) {
		return fmt.Errorf("it does not exist; create it, or grant the Create operation on it: %w", response.Err)
	}
	return cmp.Or(err, withBrokerMessage(response.Err, response.ErrMessage))
}

// withBrokerMessage adds the broker's own reason to the generic text of an error code.
func withBrokerMessage(err error, message string) error {
	if err == nil || message == "" {
		return err
	}
	return fmt.Errorf("%w The broker's reason: %s", err, message)
}
