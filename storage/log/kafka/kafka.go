// Package kafka is the log on Apache Kafka.
package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"troupe/storage/log"
)

// Config says how to reach Kafka.
type Config struct {
	Brokers []string
	TLS     *tls.Config // nil for plain TCP
	// SASL is "", "plain", "scram-sha-256" or "scram-sha-512".
	SASL           string
	User, Password string
	// Member names this node in consumer groups. A node that returns under its name gets its partitions back at once.
	Member string
	// Fingerprint is shown with Member to other nodes, which use it to tell two nodes of one name apart.
	Fingerprint string
	// Namespace separates this deployment's topics, groups and transactional ids from those of others.
	Namespace string
	// SharedTopics keep their names outside the namespace, and are read-only.
	SharedTopics []string
}

// Log implements log.Log.
type Log struct {
	config    Config
	logger    *slog.Logger
	options   []kgo.Opt
	mechanism sasl.Mechanism // nil without SASL
	client    *kgo.Client
	admin     *kadm.Client
	producer  atomic.Pointer[kgo.Client] // replaced after a topic is recreated
	backup    positionBackup
	warned    sync.Map // the warnings that have been logged
}

const (
	requestTimeout = 10 * time.Second
	// A batch of one event of the largest size stays within a broker's default limit.
	batchBytes = 1 << 20
)

// mostTries of getRetryDelay take about requestTimeout.
const mostTries = 15

func getRetryDelay(tries int) (delay time.Duration) {
	policy := backoff.ExponentialBackOff{InitialInterval: 10 * time.Millisecond, MaxInterval: time.Second, Multiplier: 2}
	for range min(tries, mostTries) {
		delay = policy.NextBackOff()
	}
	return delay
}

// Open does not connect, so a node can start before Kafka does.
func Open(config Config, logger *slog.Logger) (log.Log, error) {
	names := namespace{config.Namespace, config.SharedTopics}
	err := names.validate()
	if err != nil {
		return nil, err
	}
	l, err := newLog(config, logger)
	if err != nil {
		return nil, err
	}
	l.backup.log, l.backup.topic = l, names.qualify(log.InternalPrefix+"positions")
	if config.Namespace == "" {
		return l, nil
	}
	return &namespacedLog{l, names}, nil
}

func newLog(config Config, logger *slog.Logger) (*Log, error) {
	l := &Log{config: config, logger: logger, options: []kgo.Opt{
		kgo.SeedBrokers(config.Brokers...), kgo.ClientID("troupe"), kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(100 * time.Millisecond), // topics are used moments after they are made
		kgo.RetryBackoffFn(getRetryDelay),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(batchBytes),
		kgo.ProducerLinger(0),
	}}
	if config.TLS != nil {
		l.options = append(l.options, kgo.DialTLSConfig(config.TLS))
	}
	var err error
	if config.SASL != "" {
		if l.mechanism, err = config.mechanism(); err != nil {
			return nil, err
		}
		l.options = append(l.options, kgo.SASL(l.mechanism))
	}
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(int16(kmsg.OffsetCommit), 9) // the last that takes a topic's name
	l.client, err = l.newClient(kgo.MaxVersions(versions))
	if err != nil {
		return nil, err
	}
	l.admin = kadm.NewClient(l.client)
	producer, err := l.newClient()
	l.producer.Store(producer)
	return l, err
}

func (c Config) mechanism() (sasl.Mechanism, error) {
	if c.User == "" || c.Password == "" {
		return nil, errors.New("SASL needs --kafka-user and TROUPE_KAFKA_PASSWORD")
	}
	switch strings.ToLower(c.SASL) {
	case "plain":
		return plain.Auth{User: c.User, Pass: c.Password}.AsMechanism(), nil
	case "scram-sha-256":
		return scram.Auth{User: c.User, Pass: c.Password}.AsSha256Mechanism(), nil
	case "scram-sha-512":
		return scram.Auth{User: c.User, Pass: c.Password}.AsSha512Mechanism(), nil
	}
	return nil, fmt.Errorf("unknown SASL mechanism %q: choose plain, scram-sha-256 or scram-sha-512", c.SASL)
}

func (l *Log) newClient(options ...kgo.Opt) (*kgo.Client, error) {
	uncompressed := kgo.ProducerBatchCompression(kgo.NoCompression()) // one for each client, which changes it
	return kgo.NewClient(slices.Concat(l.options, options, []kgo.Opt{uncompressed})...)
}

// explain says that an error is Kafka's, and what was being done.
func (l *Log) explain(doing string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return fmt.Errorf("%s: %w", doing, log.ErrNoTopic)
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("no answer in time: %w", err)
	}
	return fmt.Errorf("%s on Kafka at %s: %w", doing, strings.Join(l.config.Brokers, ","), err)
}

// Append implements log.Log.
func (l *Log) Append(ctx context.Context, writes ...log.Write) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	producer := l.producer.Load()
	err := produce(ctx, producer, writes, new([]kgo.Record))
	if errors.Is(err, kerr.UnknownTopicID) {
		err = errors.Join(err, l.replaceProducer(producer))
	}
	return l.explain("storing records", err)
}

// replaceProducer is for a recreated topic, to which a client that knew the old one never produces. Purging the topic
// from the client instead would restart its sequence numbers, and the broker could discard new records as duplicates.
func (l *Log) replaceProducer(stale *kgo.Client) error {
	replacement, err := l.newClient()
	if err != nil {
		return err
	}
	if l.producer.CompareAndSwap(stale, replacement) {
		time.AfterFunc(requestTimeout, stale.Close) // appends to other topics may still be using it
	} else {
		replacement.Close()
	}
	return nil
}

// produce returns when ctx ends, even though the client cannot give up on records that it has sent.
// It keeps the records in room, which can be used again after a success.
func produce(ctx context.Context, client *kgo.Client, writes []log.Write, room *[]kgo.Record) error {
	count := 0
	for _, w := range writes {
		count += len(w.Entries)
	}
	if count == 0 {
		return nil
	}
	done := make(chan error, 1)
	var once sync.Once
	waiting := count // promises run one at a time
	promise := func(_ *kgo.Record, err error) {
		if waiting--; err != nil || waiting == 0 {
			once.Do(func() { done <- err })
		}
	}
	records, now := slices.Grow(*room, count), time.Now()
	*room = records
	for _, w := range writes {
		var headers []kgo.RecordHeader
		if w.Sender != "" {
			headers = []kgo.RecordHeader{{Key: senderHeader, Value: []byte(w.Sender)}}
		}
		if w.Arrival != 0 {
			headers = append(headers, kgo.RecordHeader{Key: arrivalHeader, Value: strconv.AppendInt(nil, w.Arrival, 10)})
		}
		for _, entry := range w.Entries {
			records = append(records, kgo.Record{Topic: w.Topic, Partition: w.Partition, Key: entry.Key, Value: entry.Value, Headers: headers, Timestamp: now})
			client.Produce(ctx, &records[len(records)-1], promise)
		}
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Sweep implements log.Log. Brokers apply retention themselves.
func (l *Log) Sweep(context.Context) error { return nil }

// Release implements log.Log. Brokers apply retention whatever a group has read.
func (l *Log) Release(string) {}

// Ping implements log.Log.
func (l *Log) Ping(ctx context.Context) error { return l.explain("connecting", l.client.Ping(ctx)) }

// Close implements log.Log.
func (l *Log) Close() error {
	l.producer.Load().Close()
	l.client.Close()
	return nil
}
