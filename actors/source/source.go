// Package source is the actor that reads one input partition and routes its records to the shards.
//
// It keeps nothing but a position, below which all of its batches are stored. After any failure it reads
// on from there, and the shards skip what they have had.
package source

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"troupe/actors/tree"
	"troupe/codecs/stored"
	"troupe/engine/eventtime"
	"troupe/engine/exchange"
	"troupe/engine/executor"
	"troupe/engine/plan"
	"troupe/storage/log"
)

const (
	batchBytes = 512 << 10 // within a Kafka broker's default message limit, for any spread of keys
	// A shard with no records of its own still hears of progress this soon.
	progressEvery = 100 * time.Millisecond
	saveEvery     = time.Second
	// Under a steady stream, records gather this long, so that they share a batch.
	gatherFor = 2 * time.Millisecond
)

// Config is a source's surroundings.
type Config struct {
	Plan             *plan.Plan
	Log              log.Log
	Lease            log.Lease
	RepartitionTopic string // the topic that has a partition for each window shard
	Shards           int
	Aligner          *WatermarkAligner
	// Backpressure is shared by the pipeline's sources on this node.
	Backpressure *Backpressure
	// First is the offset at which the pipeline started.
	First int64
}

// Drain asks the source to save its position now.
type Drain struct{}

type tick struct{}

// Spec describes the actor.
func Spec(config Config) tree.Spec {
	return tree.Spec{Name: strconv.Itoa(int(config.Lease.Partition())), Kind: "shard", New: func() tree.Actor { return &source{Config: config} }}
}

type source struct {
	Config
	reader     log.Reader
	router     *exchange.Router
	encoded    []byte
	credit     tree.Credit
	clock      atomic.Int64        // the router's, for the reading goroutine
	epochStart *stored.EpochOffset // the first record read in the leader epoch of the last fetch
	reported   int64               // the clock that every shard has been told
	timer      tree.Timer
	ticking    bool
	lineage    log.Lineage // of the last fetch
	saved      int64
	savedAt    time.Time
	saving     tree.Credit
}

func (s *source) Start(c *tree.Context) error {
	position, saved, err := s.Lease.Position(c)
	if err == nil && !saved {
		position.Offset, err = s.findFirstOffset(c)
	}
	if err != nil {
		return err
	}
	s.reader, err = s.Log.Resume(s.Plan.From, s.Lease.Partition(), position)
	if err != nil {
		return err
	}
	s.router = exchange.NewRouter(s.Plan, s.Shards, s.Lease.Partition(), position.Offset, !saved)
	s.credit, s.saving, s.timer = tree.NewCredit(1), tree.NewCredit(1), c.NewTimer(tick{})
	s.saved, s.lineage = position.Offset, position.Lineage
	s.clock.Store(eventtime.Never)
	if !saved && position.Offset > 0 { // the shards must learn where the log starts before a position is saved
		err = s.send(c, true)
	}
	if err == nil && position.TopicID == "" { // the topic's id must be saved before a shard has any of its records
		err = s.Lease.Advance(c, position)
	}
	if err == nil {
		tree.Pump(c, s.credit, s.fetcher(c))
	}
	return err
}

func (s *source) findFirstOffset(ctx context.Context) (int64, error) {
	starts, err := s.Log.Starts(ctx, s.Plan.From)
	if err != nil {
		return 0, err
	} else if int(s.Lease.Partition()) >= len(starts) {
		return 0, fmt.Errorf("%s no longer has partition %d", s.Plan.From, s.Lease.Partition())
	}
	return max(s.First, starts[s.Lease.Partition()]), nil
}

func (s *source) fetcher(c *tree.Context) func(context.Context) (log.Fetch, error) {
	const busy = 1000 // records in a fetch that had no need to gather
	var notBefore time.Time
	return func(ctx context.Context) (log.Fetch, error) {
		time.Sleep(time.Until(notBefore))
		err := errors.Join(s.Backpressure.wait(ctx, c.Note), s.Aligner.wait(ctx, s.clock.Load()))
		if err != nil {
			return log.Fetch{}, err
		}
		fetch, err := s.reader.Next(ctx)
		if len(fetch.Records) < busy {
			notBefore = time.Now().Add(gatherFor)
		}
		return fetch, s.explainReadError(err)
	}
}

// explainReadError returns the error with which the source fails.
func (s *source) explainReadError(err error) error {
	_, diverged := errors.AsType[*log.DivergedError](err)
	if diverged {
		return fmt.Errorf("%w. To compute again from what the topic has now, run `troupe reset %s`", err, s.Plan.Name)
	} else if errors.Is(err, log.ErrTrimmed) {
		return fmt.Errorf("%w (%w)", executor.ErrInputLost, err)
	}
	return err
}

// getPosition returns the position below which all batches are stored.
func (s *source) getPosition() log.Position {
	return log.Position{Offset: s.router.Drained(), Lineage: s.lineage}
}

func (s *source) Receive(c *tree.Context, message any) error {
	switch message := message.(type) {
	case log.Fetch:
		return s.route(c, message)
	case tick:
		return s.report(c)
	case Drain:
		if err := errors.Join(s.send(c, true), s.saving.Take(c)); err != nil || s.router.Drained() == s.saved {
			return err
		}
		return s.Lease.Advance(c, s.getPosition())
	}
	return nil
}

func (s *source) route(c *tree.Context, fetch log.Fetch) error {
	s.trackLineage(fetch)
	for i := range fetch.Records {
		r := &fetch.Records[i]
		if s.router.Route(r.Offset, r.Arrival, r.Entry, r.Sender); s.router.Bytes() > batchBytes {
			if err := s.send(c, false); err != nil {
				return err
			}
		}
	}
	s.router.Skip(fetch.Next)
	s.clock.Store(s.router.Clock())
	s.wake()
	defer s.credit.Give()
	// In a backlog, event time runs ahead of the timer, and other sources wait for the shards to hear of it.
	return s.send(c, s.router.Clock() > s.reported+int64(maxDrift/4))
}

// trackLineage relies on the records of one fetch having one leader epoch.
func (s *source) trackLineage(fetch log.Fetch) {
	s.lineage = fetch.Lineage
	if !s.lineage.HasLeaderEpoch {
		s.epochStart = nil
	} else if s.epochStart == nil || s.epochStart.LeaderEpoch != s.lineage.LeaderEpoch {
		s.epochStart = &stored.EpochOffset{LeaderEpoch: s.lineage.LeaderEpoch, Offset: fetch.Next - 1}
		if len(fetch.Records) > 0 {
			s.epochStart.Offset = fetch.Records[0].Offset
		}
	}
}

// send waits for the log, so that after a failure no later batch is on its way.
func (s *source) send(c *tree.Context, all bool) error {
	var writes []log.Write
	if s.encoded = s.encoded[:0]; all {
		s.reported = s.router.Clock()
	}
	s.router.Drain(all, func(shard int, b *stored.Batch) {
		start := len(s.encoded)
		b.EpochStart = s.epochStart
		s.encoded = stored.Append(s.encoded, b)
		writes = append(writes, log.Write{Topic: s.RepartitionTopic, Partition: int32(shard), Entries: []stored.Entry{{Value: s.encoded[start:]}}})
	})
	if len(writes) == 0 {
		return nil
	}
	isForwarded := s.Plan.Stages[0].Partitioning == plan.Singleton
	defer s.Backpressure.addWrites(writes, isForwarded) // after an error too, since some may be stored
	return s.Log.Append(c, writes...)
}

func (s *source) wake() {
	if !s.ticking {
		s.ticking = true
		s.timer.Set(progressEvery)
	}
}

// report tells every shard how far the source has read, and saves that when it is time.
func (s *source) report(c *tree.Context) error {
	s.ticking = false
	if err := s.send(c, true); err != nil {
		return err
	}
	position := s.getPosition()
	if position.Offset != s.saved && time.Since(s.savedAt) >= saveEvery && s.saving.TryTake() {
		s.saved, s.savedAt = position.Offset, time.Now()
		c.Go(func() error {
			defer s.saving.Give()
			return s.Lease.Advance(c, position)
		})
	}
	if position.Offset != s.saved {
		s.wake()
	}
	return nil
}

func (s *source) Stop() {
	if s.reader != nil {
		s.reader.Close()
	}
}
