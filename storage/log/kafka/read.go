package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"troupe/storage/log"
)

const (
	// A reader holds one fetch, so this bounds its memory.
	fetchBytes = 512 << 10
	// Large events come in larger fetches, so that this many share the cost of one.
	fetchRecords, largestFetch = 1000, 1 << 20
	fetchWait                  = 5 * time.Second
	// From fetchByIDVersion (Kafka 3.1) on, the broker checks the topic id and the leader epoch in each request.
	fetchByNameVersion, fetchByIDVersion = 11, 13
)

// reader makes its own fetch requests, because the client's consumer spends as much on a record
// as parsing and aggregating it does.
type reader struct {
	log       *Log
	topic     string
	partition int32
	leader    *conn // nil when it must be looked up
	decoder   decoder
	bytes     int32 // to ask for
	lineage   log.Lineage
	topicID   [16]byte // lineage.TopicID as the protocol has it; zero if the broker has no topic ids
}

// Read implements log.Log.
func (l *Log) Read(topic string, partition int32, from int64) (log.Reader, error) {
	return l.Resume(topic, partition, log.Position{Offset: from})
}

// Resume implements log.Log.
func (l *Log) Resume(topic string, partition int32, from log.Position) (log.Reader, error) {
	return &reader{log: l, topic: topic, partition: partition, decoder: decoder{next: from.Offset}, lineage: from.Lineage}, nil
}

func (r *reader) Close() {
	if r.leader != nil {
		_ = r.leader.Close() // it only reads
		r.leader = nil
	}
}

func (r *reader) String() string {
	return fmt.Sprintf("%s partition %d offset %d", r.topic, r.partition, r.decoder.next)
}

// Next implements log.Reader.
func (r *reader) Next(ctx context.Context) (log.Fetch, error) {
	for from := r.decoder.next; r.decoder.next == from; {
		fetched, err := r.fetchWithRetries(ctx)
		if err != nil {
			return log.Fetch{}, err
		}
		var epoch int32
		fetched.RecordBatches, epoch = cutAtEpochChange(fetched.RecordBatches)
		err = r.decoder.decode(fetched)
		if err != nil {
			return log.Fetch{}, fmt.Errorf("%s: %w", r, err)
		}
		if n := len(r.decoder.records); n > 0 && !log.IsInternal(r.topic) {
			r.bytes = int32(min(len(fetched.RecordBatches)/n*fetchRecords, largestFetch))
		}
		if r.decoder.next != from {
			r.lineage.LeaderEpoch, r.lineage.HasLeaderEpoch = epoch, epoch >= 0
		}
	}
	return log.Fetch{Records: r.decoder.records, Next: r.decoder.next, Lineage: r.lineage}, nil
}

// fetchWithRetries outlasts a change of leader or a broker's restart, and fails after mostTries.
func (r *reader) fetchWithRetries(ctx context.Context) (*kmsg.FetchResponseTopicPartition, error) {
	// A broker that is starting may not know a topic yet, so one such answer does not show that it was deleted.
	unknownTopicCount := 0
	for failures := 1; ; failures++ {
		fetched, err := r.fetch(ctx)
		if err == nil {
			return fetched, nil
		}
		r.Close()
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			unknownTopicCount++
		}
		refusal, refused := errors.AsType[*kerr.Error](err)
		switch {
		case errors.Is(err, log.ErrTrimmed):
			return nil, fmt.Errorf("%s: %w", r, err)
		case ctx.Err() != nil || (refused && !refusal.Retriable) || unknownTopicCount >= mostTries:
			return nil, r.log.explain("reading "+r.String(), cmp.Or(ctx.Err(), err))
		case failures > mostTries:
			return nil, fmt.Errorf("%w: %w", log.ErrUnavailable, r.log.explain("reading "+r.String(), err))
		}
		select {
		case <-time.After(getRetryDelay(failures)):
		case <-ctx.Done():
		}
	}
}

func (r *reader) fetch(ctx context.Context) (*kmsg.FetchResponseTopicPartition, error) {
	if r.leader == nil {
		if err := r.findLeader(ctx); err != nil {
			return nil, err
		}
	}
	request := r.newFetchRequest()
	response := &kmsg.FetchResponse{Version: request.Version}
	switch err := r.leader.ask(ctx, request, response); {
	case err != nil:
		return nil, err
	case response.ErrorCode != 0:
		return nil, kerr.ErrorForCode(response.ErrorCode)
	case len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0: // throttled
		return &kmsg.FetchResponseTopicPartition{}, nil
	}
	fetched := &response.Topics[0].Partitions[0]
	if fetched.ErrorCode == kerr.OffsetOutOfRange.Code {
		return nil, r.classifyOutOfRange(ctx)
	}
	if end := fetched.DivergingEpoch.EndOffset; end >= 0 {
		reason := fmt.Sprintf("the partition was truncated to offset %d or below, and has lost records that were read", end)
		return nil, &log.DivergedError{Reason: reason, ResumeOffset: r.getResumeOffset(fetched.DivergingEpoch.Epoch, end)}
	}
	return fetched, kerr.ErrorForCode(fetched.ErrorCode)
}

// getResumeOffset takes the broker's last epoch up to the reader's, and its end. If that epoch is an earlier one,
// the reader does not know where it ended before the truncation, and only the partition's start is safe.
func (r *reader) getResumeOffset(epoch int32, end int64) int64 {
	if epoch < r.lineage.LeaderEpoch {
		return 0
	}
	return end
}

func (r *reader) newFetchRequest() *kmsg.FetchRequest {
	const readCommitted = 1
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = r.partition, r.decoder.next, max(r.bytes, fetchBytes)
	if r.lineage.HasLeaderEpoch {
		partition.LastFetchedEpoch = r.lineage.LeaderEpoch
	}
	request := kmsg.NewPtrFetchRequest()
	request.MaxWaitMillis, request.IsolationLevel = int32(fetchWait.Milliseconds()), readCommitted
	request.MinBytes, request.MaxBytes = 1, math.MaxInt32
	request.Topics = []kmsg.FetchRequestTopic{
		{Topic: r.topic, TopicID: r.topicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}},
	}
	request.Version = fetchByNameVersion
	if r.leader.fetchesByTopicID && r.topicID != [16]byte{} {
		request.Version = fetchByIDVersion
	}
	return request
}

// classifyOutOfRange tells an offset below the partition's start from one past its end.
func (r *reader) classifyOutOfRange(ctx context.Context) error {
	starts, err := r.log.Starts(ctx, r.topic)
	if err != nil {
		return err
	}
	if int(r.partition) < len(starts) && r.decoder.next < starts[r.partition] {
		return log.ErrTrimmed
	}
	return &log.DivergedError{Reason: "the partition was truncated, and ends before records that were read"}
}

func (r *reader) findLeader(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	topic, brokers, err := r.log.describe(ctx, r.topic)
	if err != nil {
		return err
	}
	id := formatTopicID(topic.TopicID)
	if id != "" && r.lineage.TopicID != "" && id != r.lineage.TopicID {
		return &log.DivergedError{Reason: "the topic was deleted and created again, so its offsets refer to other records"}
	}
	r.topicID, r.lineage.TopicID = topic.TopicID, cmp.Or(id, r.lineage.TopicID)
	for _, p := range topic.Partitions {
		for _, broker := range brokers {
			if p.Partition == r.partition && p.Leader == broker.NodeID {
				r.leader, err = r.log.dial(ctx, net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port))))
				return err
			}
		}
	}
	return kerr.LeaderNotAvailable
}
