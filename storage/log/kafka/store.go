package kafka

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"troupe/codecs/stored"
	"troupe/storage/log"
)

const (
	transactionTimeout = 60 * time.Second
	mostKeptRecords    = 10_000
)

// The store's own keys in the state topic. No owner's key starts with 0xff.
var (
	// A group's offsets expire when it stands empty, so the position is kept with the state as well.
	positionKey = []byte("\xffposition")
	openedKey   = []byte("\xffopened")
)

// store commits in transactions, under an id that belongs to the partition and not to the node.
type store struct {
	lease  *lease
	id     string
	topic  string
	client *kgo.Client
	room   []kgo.Record
}

func (l *lease) Open(ctx context.Context, restore func(stored.Entry, float64)) (log.Store, log.Restored, error) {
	m := l.membership
	s := &store{lease: l, id: fmt.Sprintf("%s.%d", m.group.Name, l.partition), topic: stateTopic(m.group)}
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(int16(kmsg.TxnOffsetCommit), 4) // the last that every broker treats alike
	var err error
	s.client, err = m.log.newClient(
		kgo.TransactionalID(s.id), kgo.TransactionTimeout(transactionTimeout), kgo.MaxVersions(versions),
		kgo.ConcurrentTransactionsBackoff(5*time.Millisecond),
	)
	if err != nil {
		return nil, log.Restored{}, err
	}
	restored, err := s.restore(ctx, restore)
	if err != nil {
		s.Close()
		return nil, restored, s.explain("restoring", err)
	}
	return s, restored, nil
}

// restore first commits a record of its own. That fences earlier owners, aborts what they left open,
// and gives the reading an end that compaction cannot have removed.
func (s *store) restore(ctx context.Context, restore func(stored.Entry, float64)) (restored log.Restored, err error) {
	positions, err := s.lease.membership.log.Positions(ctx, s.lease.membership.group.Name, s.lease.topic)
	if err = cmp.Or(err, s.lease.confirm(ctx)); err != nil {
		return restored, err
	}
	l, partition := s.lease.membership.log, s.lease.partition
	opened := &kgo.Record{Topic: s.topic, Partition: partition, Key: openedKey, Value: []byte{stored.Version}}
	err = s.transact(ctx, func(ctx context.Context) error {
		if err := s.client.ProduceSync(ctx, opened).FirstErr(); err != nil {
			return err
		}
		return s.commitOffset(ctx, positions[partition])
	})
	if err != nil {
		return restored, err
	}
	restored.Generation = opened.Offset + 1
	err = log.Scan(ctx, l, s.topic, partition, 0, opened.Offset+1, func(r *log.Record) error {
		if bytes.Equal(r.Key, positionKey) {
			restored.Position = int64(binary.BigEndian.Uint64(r.Value))
		} else if r.Key[0] != positionKey[0] {
			restore(r.Entry, float64(r.Offset+1)/float64(opened.Offset+1))
		}
		return nil
	})
	return restored, err
}

func (s *store) Close() { s.client.Close() }

func (s *store) Commit(ctx context.Context, c log.Commit) error {
	position := stored.Entry{Key: positionKey, Value: binary.BigEndian.AppendUint64(nil, uint64(c.Position))}
	state := log.Write{Topic: s.topic, Partition: s.lease.partition, Entries: append(slices.Clip(c.State), position)}
	return s.explain("committing", s.transact(ctx, func(ctx context.Context) error {
		if err := produce(ctx, s.client, append(slices.Clip(c.Writes), state), &s.room); err != nil {
			return err
		}
		if clear(s.room[:cap(s.room)]); cap(s.room) > mostKeptRecords {
			s.room = nil
		}
		return s.commitOffset(ctx, c.Position)
	}))
}

// transact leaves a failed transaction open, for the next Open to abort.
func (s *store) transact(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, transactionTimeout/2)
	defer cancel()
	defer context.AfterFunc(ctx, s.client.Close)() // some of the client's calls take no context
	if err := s.client.BeginTransaction(); err != nil {
		return err
	}
	if err := work(ctx); err != nil {
		return err
	}
	return s.client.EndTransaction(ctx, kgo.TryCommit)
}

// commitOffset is in every transaction, because the group's generation is what stops a stale owner
// that has opened the store after the true one.
func (s *store) commitOffset(ctx context.Context, position int64) error {
	id, epoch, err := s.client.ProducerID(ctx)
	if err != nil {
		return err
	}
	l, m := s.lease, s.lease.membership
	return l.asMember(ctx, func(member string, generation int32) error {
		add := kmsg.NewPtrAddOffsetsToTxnRequest()
		add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = s.id, id, epoch, m.group.Name
		added, err := add.RequestWith(ctx, s.client)
		if err == nil {
			err = kerr.ErrorForCode(added.ErrorCode)
		}
		if err != nil {
			return err
		}
		commit := kmsg.NewPtrTxnOffsetCommitRequest()
		commit.TransactionalID, commit.ProducerID, commit.ProducerEpoch, commit.Group = s.id, id, epoch, m.group.Name
		commit.MemberID, commit.Generation, commit.InstanceID = member, generation, &m.log.config.Member
		commit.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: l.topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{
			{Partition: l.partition, Offset: position, LeaderEpoch: -1},
		}}}
		committed, err := commit.RequestWith(ctx, s.client)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(committed.Topics[0].Partitions[0].ErrorCode)
	})
}

func (s *store) explain(doing string, err error) error {
	for _, fenced := range []error{kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.UnknownMemberID, kerr.FencedInstanceID} {
		if errors.Is(err, fenced) {
			err = fmt.Errorf("%w (%w)", log.ErrFenced, err)
			break
		}
	}
	return s.lease.membership.log.explain(doing+" "+s.id, err)
}
