package kafka

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"troupe/codecs/stored"
	"troupe/storage/log"
)

// backupInterval is the longest that a position's backup lags behind the committed offset.
const backupInterval = 10 * time.Second

// Position implements log.Lease.
func (l *lease) Position(ctx context.Context) (log.Position, bool, error) {
	saved, err := l.loadPosition(ctx)
	if err != nil || saved == nil {
		return log.Position{}, false, err
	}
	position := log.Position{Offset: saved.Offset}
	backupTopicID, err := l.membership.log.backup.ensureTopic(ctx)
	if saved.PositionsTopicId == backupTopicID {
		position.TopicID = saved.TopicId
		position.LeaderEpoch, position.HasLeaderEpoch = saved.GetLeaderEpoch(), saved.LeaderEpoch != nil
	}
	return position, true, err
}

// loadPosition returns nil if there is neither a committed offset nor a backup.
func (l *lease) loadPosition(ctx context.Context) (*stored.Position, error) {
	offsets, err := l.membership.log.fetchOffsets(ctx, l.membership.group.Name, l.topic)
	if err != nil {
		return nil, err
	}
	committed, found := offsets[l.partition]
	if !found {
		return l.membership.log.backup.find(ctx, l.backupKey())
	}
	position := &stored.Position{}
	metadata, err := base64.StdEncoding.DecodeString(committed.Metadata)
	if err != nil || stored.Decode(metadata, position) != nil || position.Offset != committed.At {
		return &stored.Position{Offset: committed.At}, nil // another client has committed it, with no lineage
	}
	return position, nil
}

// Advance implements log.Lease.
func (l *lease) Advance(ctx context.Context, position log.Position) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return l.membership.log.explain("saving the position in "+l.topic, l.savePosition(ctx, position))
}

func (l *lease) savePosition(ctx context.Context, position log.Position) (err error) {
	backup := &l.membership.log.backup
	saved := &stored.Position{Version: stored.Version, Offset: position.Offset, TopicId: position.TopicID}
	if position.HasLeaderEpoch {
		saved.LeaderEpoch = &position.LeaderEpoch
	}
	saved.PositionsTopicId, err = backup.ensureTopic(ctx)
	if err == nil && position.TopicID == "" {
		saved.TopicId, err = l.membership.log.fetchTopicID(ctx, l.topic)
	}
	if err != nil {
		return err
	}
	encoded := stored.Append(nil, saved)
	err = l.commitOffset(ctx, position.Offset, base64.StdEncoding.EncodeToString(encoded))
	if err != nil {
		return err
	}
	backup.put(l.backupKey(), encoded)
	if position.TopicID == "" { // the topic id is new, and must be durable before any record is read
		return backup.flush(ctx)
	}
	return nil
}

// commitOffset does not use the group's client, which refuses to commit for a topic that was recreated.
func (l *lease) commitOffset(ctx context.Context, offset int64, metadata string) error {
	m := l.membership
	return l.asMember(ctx, func(member string, generation int32) error {
		request := kmsg.NewPtrOffsetCommitRequest()
		request.Group, request.InstanceID = m.group.Name, &m.log.config.Member
		request.MemberID, request.Generation = member, generation
		request.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: l.topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
			{Partition: l.partition, Offset: offset, LeaderEpoch: -1, Metadata: &metadata},
		}}}
		response, err := request.RequestWith(ctx, m.log.client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
	})
}

func (l *lease) backupKey() string {
	return fmt.Sprintf("%s/%s/%d", l.membership.group.Name, l.topic, l.partition)
}

// Positions implements log.Log.
func (l *Log) Positions(ctx context.Context, group, topic string) (map[int32]int64, error) {
	committed, err := l.fetchOffsets(ctx, group, topic)
	offsets := map[int32]int64{}
	for partition, offset := range committed {
		offsets[partition] = offset.At
	}
	return offsets, err
}

// fetchOffsets returns the offsets that group has committed in topic, by partition.
func (l *Log) fetchOffsets(ctx context.Context, group, topic string) (map[int32]kadm.Offset, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	responses, err := l.admin.FetchOffsets(ctx, group)
	offsets := map[int32]kadm.Offset{}
	for partition, response := range responses[topic] {
		if response.Err != nil {
			err = response.Err
		} else if response.At >= 0 {
			offsets[partition] = response.Offset
		}
	}
	return offsets, l.explain("fetching the position in "+topic, err)
}

// positionBackup copies positions to a compacted topic. Kafka deletes a committed offset together with its topic,
// and after its group has been empty for offsets.retention.minutes. A consumer would then start as if it were new,
// and could not detect that it has missed records.
type positionBackup struct {
	log   *Log
	topic string

	flushing sync.Mutex // keeps the writes of one key in order

	mu      sync.Mutex
	topicID *string // nil until the topic is known to exist
	pending map[string][]byte
}

// ensureTopic creates the topic if it is missing, and returns its id.
func (b *positionBackup) ensureTopic(ctx context.Context) (string, error) {
	b.mu.Lock()
	known := b.topicID
	b.mu.Unlock()
	if known != nil {
		return *known, nil
	}
	_, err := b.log.Ensure(ctx, log.Topic{Name: b.topic, Partitions: 1, Retention: log.Unlimited, Compact: true})
	if err != nil {
		return "", err
	}
	id, err := b.log.fetchTopicID(ctx, b.topic)
	if err != nil {
		return "", err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.topicID = &id
	return id, nil
}

// put schedules a write within backupInterval. A nil position deletes the key.
func (b *positionBackup) put(key string, position []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.putLocked(key, position)
}

func (b *positionBackup) putLocked(key string, position []byte) {
	if b.pending == nil {
		b.pending = map[string][]byte{}
		time.AfterFunc(backupInterval, b.flushOrLog)
	}
	b.pending[key] = position
}

func (b *positionBackup) flush(ctx context.Context) error {
	b.flushing.Lock()
	defer b.flushing.Unlock()
	b.mu.Lock()
	pending := b.pending
	b.pending = nil
	b.mu.Unlock()
	write := log.Write{Topic: b.topic}
	for key, position := range pending {
		write.Entries = append(write.Entries, stored.Entry{Key: []byte(key), Value: position})
	}
	err := b.log.Append(ctx, write)
	if err != nil && !errors.Is(err, kgo.ErrClientClosed) {
		b.requeue(pending)
	}
	return err
}

// requeue schedules those of positions that have no newer value pending.
func (b *positionBackup) requeue(positions map[string][]byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.topicID = nil // the topic may have been deleted
	for key, position := range positions {
		_, superseded := b.pending[key]
		if !superseded {
			b.putLocked(key, position)
		}
	}
}

func (b *positionBackup) flushOrLog() {
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	err := b.flush(ctx)
	if err != nil {
		b.log.logger.Debug("could not back up consumer positions", "topic", b.topic, "error", err)
	}
}

// load returns the positions whose keys start with prefix.
func (b *positionBackup) load(ctx context.Context, prefix string) (map[string]*stored.Position, error) {
	_, err := b.ensureTopic(ctx)
	if err != nil {
		return nil, err
	}
	positions := map[string]*stored.Position{}
	return positions, log.ScanAll(ctx, b.log, b.topic, func(_ int32, r *log.Record) error {
		key := string(r.Key)
		if r.Value == nil || !strings.HasPrefix(key, prefix) {
			delete(positions, key)
			return nil
		}
		positions[key] = &stored.Position{}
		return stored.Decode(r.Value, positions[key])
	})
}

// find returns nil if key has no position.
func (b *positionBackup) find(ctx context.Context, key string) (*stored.Position, error) {
	positions, err := b.load(ctx, key)
	return positions[key], err
}

func (b *positionBackup) deleteGroup(ctx context.Context, group string) error {
	positions, err := b.load(ctx, group+"/")
	if err != nil {
		return err
	}
	for key := range positions {
		b.put(key, nil)
	}
	return b.flush(ctx)
}
