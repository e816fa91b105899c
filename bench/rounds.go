package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"troupe/internal/testutil"
)

const (
	partitions = 6
	disorder   = 500 * time.Millisecond
	// A round runs this far past its last window, which is enough to close it for a lateness of 2 s.
	overrun = 2*time.Second + disorder + 100*time.Millisecond
	// CPU is counted this long past the last result, for the work that it did not wait for.
	aftermath = 300 * time.Millisecond
)

var history = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// trial is one engine's run of a workload, on topics of its own.
//
// Each round of events is written in one open transaction, which then commits. The engine thus meets
// the whole backlog at a known moment, warm, and with the generator at rest.
type trial struct {
	name     string
	broker   *testutil.Kafka
	load     *load
	producer *kgo.Client
	results  *results
	closed   time.Time // the windows that end by this time have all their events
}

func (b *bench) newTrial(w workload) (t *trial, err error) {
	t = &trial{name: b.name(), load: w.load.from(history, disorder, 1), closed: history}
	if t.broker, err = b.kafka(); err != nil {
		return nil, err
	}
	t.producer, err = kgo.NewClient(kgo.SeedBrokers(t.broker.Address), kgo.TransactionalID(t.name), kgo.TransactionTimeout(5*time.Minute),
		kgo.DefaultProduceTopic(t.name), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.ProducerBatchMaxBytes(128<<10), kgo.ProducerLinger(time.Second), kgo.MetadataMinAge(100*time.Millisecond))
	if err != nil {
		return nil, err
	}
	made, err := kadm.NewClient(t.producer).CreateTopics(context.Background(), partitions, 1, nil, t.name, t.output())
	if err = cmp.Or(err, made.Error()); err != nil {
		return nil, err
	}
	t.results, err = watchResults(t.broker.Address, t.output(), w.key)
	return t, err
}

func (t *trial) output() string { return t.name + ".windows" }

func (t *trial) close() {
	t.results.client.Close()
	_, _ = kadm.NewClient(t.producer).DeleteTopics(context.Background(), t.name, t.output()) // only to spare the disk
	t.producer.Close()
}

// stage writes a round, with each key in one partition, and returns how many events it has.
func (t *trial) stage(round time.Duration) (events int64, err error) {
	if err := t.producer.BeginTransaction(); err != nil {
		return 0, err
	}
	t.closed = t.closed.Add(round)
	first, outcome := t.load.next, kgo.AbortingFirstErrPromise(t.producer)
	var block []byte
	for end := t.closed.Add(overrun); t.load.due().Before(end); {
		if cap(block) < 4<<10 {
			block = make([]byte, 0, 1<<20)
		}
		value, key := t.load.event(block)
		both := appendKey(value, key)
		t.producer.Produce(context.Background(), &kgo.Record{Value: value, Key: both[len(value):], Partition: int32(key % partitions)}, outcome.Promise())
		block = both[len(both):]
	}
	return t.load.next - first, errors.Join(t.producer.Flush(context.Background()), outcome.Err())
}

// cost is what some rounds took.
type cost struct {
	events            int64
	cpu, broker, wall time.Duration
}

func (c cost) speed() float64 { return float64(c.events) / c.cpu.Seconds() }

func sumCPU(processes []*testutil.Process) (sum time.Duration) {
	for _, p := range processes {
		sum += p.CPU()
	}
	return sum
}

// play runs one round, and adds its cost.
func (t *trial) play(round, timeout time.Duration, done func() error, total *cost, engine ...*testutil.Process) error {
	events, err := t.stage(round)
	if err != nil {
		return err
	}
	engineBefore, brokerBefore, began := sumCPU(engine), t.broker.CPU(), time.Now()
	if err := t.producer.EndTransaction(context.Background(), kgo.TryCommit); err != nil {
		return err
	}
	var exited error
	err = testutil.Await(timeout, func() error {
		time.Sleep(80 * time.Millisecond) // asking costs the engine CPU
		select {
		case <-engine[0].Exited():
			exited = errors.New("it exited")
			return nil
		default:
			return done()
		}
	})
	if err = cmp.Or(exited, err); err != nil {
		return fmt.Errorf("%w\n%.2000s", err, engine[0].Output())
	}
	total.wall += time.Since(began)
	time.Sleep(aftermath)
	total.events, total.cpu, total.broker = total.events+events, total.cpu+sumCPU(engine)-engineBefore, total.broker+t.broker.CPU()-brokerBefore
	return nil
}
