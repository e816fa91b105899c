package kafka

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"troupe/storage/log"
)

const (
	// The least that brokers allow by default. It is how long a dead node's shards stand still.
	sessionTimeout = 6 * time.Second
	// Members learn of a rebalance from the answer to a heartbeat.
	heartbeatInterval = 250 * time.Millisecond
	// How soon added partitions are noticed.
	metadataAge = 5 * time.Second
	// leaveTimeout bounds each request that a member makes as it hands partitions over.
	leaveTimeout = 2 * time.Second
)

// membership takes part in a consumer group only to learn what it owns. Readers do the fetching.
type membership struct {
	log    *Log
	group  log.Group
	owner  log.Owner
	client *kgo.Client

	mu     sync.Mutex
	leases map[topicPartition]*lease
	left   bool
}

type topicPartition struct {
	topic     string
	partition int32
}

func stateTopic(group log.Group) string { return group.Name + ".state" }

func (l *Log) ensureState(ctx context.Context, group log.Group) error {
	if group.Stateful == "" {
		return nil
	}
	shards, err := l.Ends(ctx, group.Stateful)
	if err == nil {
		_, err = l.Ensure(ctx, log.Topic{Name: stateTopic(group), Partitions: len(shards), Retention: log.Unlimited, Compact: true})
	}
	return err
}

// Join implements log.Log.
func (l *Log) Join(ctx context.Context, group log.Group, owner log.Owner) (func(), error) {
	err := l.ensureState(ctx, group)
	if err != nil {
		return nil, err
	}
	m := &membership{log: l, group: group, owner: owner, leases: map[topicPartition]*lease{}}
	m.mu.Lock() // callbacks may come before the client is returned
	defer m.mu.Unlock()
	m.client, err = l.newClient(
		kgo.ClientID(memberClientIDPrefix+l.config.Fingerprint),
		kgo.ConsumerGroup(group.Name), kgo.InstanceID(l.config.Member), kgo.ConsumeTopics(group.Topics()...),
		kgo.Balancers(kgo.CooperativeStickyBalancer()), kgo.DisableAutoCommit(), kgo.MetadataMaxAge(metadataAge),
		kgo.SessionTimeout(sessionTimeout), kgo.HeartbeatInterval(heartbeatInterval), kgo.RebalanceTimeout(2*sessionTimeout),
		kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return nil, nil
		}),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, added map[string][]int32) { m.assign(added) }),
		kgo.OnPartitionsRevoked(func(_ context.Context, _ *kgo.Client, taken map[string][]int32) { m.revoke(taken, true) }),
		kgo.OnPartitionsLost(func(_ context.Context, _ *kgo.Client, lost map[string][]int32) { m.revoke(lost, false) }),
		kgo.WithHooks(m),
	)
	return m.leave, err
}

// OnGroupManageError is a hook of the client, which retries by itself.
func (m *membership) OnGroupManageError(err error) {
	if !errors.Is(err, context.Canceled) {
		m.log.logger.Warn("out of the consumer group; rejoining", "group", m.group.Name, "error", err)
	}
}

func (m *membership) assign(added map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for topic, partitions := range added {
		for _, partition := range partitions {
			if at := (topicPartition{topic, partition}); m.leases[at] == nil && !m.left {
				m.leases[at] = &lease{membership: m, topicPartition: at}
				m.owner.Assigned(m.leases[at])
			}
		}
	}
}

func (m *membership) revoke(taken map[string][]int32, orderly bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var places []topicPartition
	for topic, partitions := range taken {
		for _, partition := range partitions {
			places = append(places, topicPartition{topic, partition})
		}
	}
	m.end(places, orderly)
}

func (m *membership) end(places []topicPartition, orderly bool) {
	var leases []log.Lease
	for _, at := range places {
		if lease := m.leases[at]; lease != nil {
			delete(m.leases, at)
			leases = append(leases, lease)
			lease.ended.Store(!orderly)
			defer lease.ended.Store(true)
		}
	}
	if len(leases) > 0 {
		m.owner.Revoked(leases, orderly)
	}
	if len(leases) > 0 && orderly {
		m.log.backup.flushOrLog() // before the next owner writes newer positions
	}
}

func (m *membership) leave() {
	m.mu.Lock()
	m.left = true
	var places []topicPartition
	for at := range m.leases {
		places = append(places, at)
	}
	m.end(places, true)
	m.mu.Unlock()

	// A member with an instance id does not leave by closing, and the others would wait out its session.
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	id, _ := m.client.GroupMetadata()
	_ = m.client.LeaveGroupContext(ctx) // if these fail, the session ends by itself
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group, request.Members = m.group.Name, []kmsg.LeaveGroupRequestMember{{MemberID: id, InstanceID: &m.log.config.Member}}
	_, _ = request.RequestWith(ctx, m.client)
	m.client.Close()
}

// Drop implements log.Log.
func (l *Log) Drop(ctx context.Context, group log.Group) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, err := l.admin.DeleteGroup(ctx, group.Name); errors.Is(err, kerr.NonEmptyGroup) {
		return log.ErrInUse
	} else if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return l.explain("deleting the group "+group.Name, err)
	}
	err := l.backup.deleteGroup(ctx, group.Name)
	if err != nil || group.Stateful == "" {
		return err
	}
	err = l.fenceStores(ctx, group)
	if err != nil {
		return err
	}
	for _, topic := range []string{group.Stateful, stateTopic(group)} {
		if _, err := l.admin.DeleteTopic(ctx, topic); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			return l.explain("deleting "+topic, err)
		}
	}
	return nil
}

type lease struct {
	membership *membership
	topicPartition
	ended atomic.Bool
}

func (l *lease) Topic() string    { return l.topic }
func (l *lease) Partition() int32 { return l.partition }

// confirm asks the broker whether the lease still holds, so that a node that wakes from a long pause
// does not disturb the new owner by fencing it. Safety does not rest on this.
func (l *lease) confirm(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	m := l.membership
	return l.asMember(ctx, func(member string, generation int32) error {
		request := &kmsg.HeartbeatRequest{Group: m.group.Name, Generation: generation, MemberID: member, InstanceID: &m.log.config.Member}
		response, err := request.RequestWith(ctx, m.log.client)
		if err != nil || response.ErrorCode == kerr.RebalanceInProgress.Code {
			return err
		}
		return kerr.ErrorForCode(response.ErrorCode)
	})
}

// asMember makes a request that the broker checks against the group's generation. A rebalance changes
// that even for partitions that stay, so the request is repeated for as long as the lease lasts.
func (l *lease) asMember(ctx context.Context, request func(member string, generation int32) error) error {
	for {
		// In this order: a lease ends before the member can hold a generation in which it is not the owner.
		member, generation := l.membership.client.GroupMetadata()
		if l.ended.Load() {
			return log.ErrFenced
		}
		err := error(kerr.RebalanceInProgress) // without a generation, the broker would check nothing
		if member != "" && generation >= 0 {
			err = request(member, generation)
		}
		if !errors.Is(err, kerr.IllegalGeneration) && !errors.Is(err, kerr.RebalanceInProgress) && !errors.Is(err, kerr.ConcurrentTransactions) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(5 * time.Millisecond):
		}
	}
}
