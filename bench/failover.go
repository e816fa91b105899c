package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"troupe/client"
	"troupe/internal/testutil"
)

const (
	failoverKeys = 10_000
	failoverRate = 5000
)

var signals = []struct {
	name   string
	signal syscall.Signal
	target float64
}{{"kill -9", syscall.SIGKILL, 8}, {"SIGTERM", syscall.SIGTERM, 2}}

// outage is live traffic on a topic, and what an engine's output shows of it.
type outage struct {
	topic  string
	broker *testutil.Kafka
	sent   atomic.Int64
	stop   func()

	mu     sync.Mutex
	counts map[string]int64 // by key
	total  int64
	stale  bool
}

func (b *bench) newOutage() (o *outage, err error) {
	o = &outage{topic: b.name(), counts: map[string]int64{}}
	if o.broker, err = b.kafka(); err != nil {
		return nil, err
	}
	producer, err := kgo.NewClient(kgo.SeedBrokers(o.broker.Address), kgo.DefaultProduceTopic(o.topic), kgo.MetadataMinAge(100*time.Millisecond))
	if err != nil {
		return nil, err
	}
	if _, err = kadm.NewClient(producer).CreateTopics(context.Background(), partitions, 1, nil, o.topic, o.topic+".windows"); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	o.stop = cancel
	go func() {
		defer producer.Close()
		for l := (load{rate: failoverRate, key: uniform(failoverKeys)}).from(time.Now(), 0, 1); ctx.Err() == nil; o.sent.Store(l.next) {
			time.Sleep(time.Until(l.due()))
			value, key := l.event(nil)
			producer.Produce(ctx, &kgo.Record{Key: appendKey(nil, key), Value: value}, nil)
		}
	}()
	return o, nil
}

// see takes a row, which has a key's count so far.
func (o *outage) see(row []byte) {
	var r struct {
		Region string
		Orders int64
	}
	if json.Unmarshal(row, &r) == nil {
		o.total, o.counts[r.Region] = o.total+r.Orders-o.counts[r.Region], r.Orders
	}
}

// whole checks that the output lacks no more than the last half second of input.
func (o *outage) whole() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if missing := o.sent.Load() - o.total; o.stale || missing > failoverRate/2 {
		return fmt.Errorf("%d events are missing from the output", missing)
	}
	return nil
}

// measure signals a process, and returns the time to the last moment at which the output was not whole.
func (o *outage) measure(victim *testutil.Process, signal syscall.Signal) (time.Duration, error) {
	const steady = 4 * time.Second
	settle := func() (lastBroken time.Time, err error) {
		lastBroken = time.Now()
		err = testutil.Await(3*time.Minute, func() error {
			if o.whole() != nil {
				lastBroken = time.Now()
			}
			if time.Since(lastBroken) < steady {
				return errors.Join(errors.New("the output does not stay whole"), o.whole())
			}
			return nil
		})
		return lastBroken, err
	}
	if _, err := settle(); err != nil {
		return 0, err
	}
	began := time.Now()
	victim.Signal(signal)
	end, err := settle()
	<-victim.Exited()
	return end.Sub(began), err
}

func failover(b *bench) error {
	o, err := b.newOutage()
	if err != nil {
		return err
	}
	defer o.stop()
	w := orders
	w.window = "size: 1h, every: 1m"
	nodes, err := b.threeNodes(w.config(o.topic), "--kafka", o.broker.Address)
	for _, n := range nodes {
		defer n.Kill()
	}
	if err != nil {
		return err
	}
	socket, err := nodes[0].Dial(context.Background())
	if err != nil {
		return err
	}
	defer socket.Close()
	go o.follow(socket)
	for _, s := range signals {
		var seconds []float64
		for _, victim := range []*testutil.Node{nodes[1], nodes[2], nodes[1]} {
			took, err := o.measure(&victim.Process, s.signal)
			if err = errors.Join(err, victim.Run(), balanced(nodes[0])); err != nil {
				return err
			}
			seconds = append(seconds, took.Seconds())
		}
		b.report("seconds until the view is whole after "+s.name+", worst of 3", slices.Max(seconds), "≤", s.target)
	}
	return nil
}

func (o *outage) follow(socket *client.Socket) {
	for err := socket.Subscribe(o.topic); err == nil; {
		var m client.Message
		m, err = socket.Receive()
		o.mu.Lock()
		for _, row := range m.Payload.Rows {
			o.see(row)
		}
		o.stale = m.Payload.Stale
		o.mu.Unlock()
	}
}

// streamsFailover is the same test, with the committed result topic in place of a view.
func streamsFailover(b *bench) error {
	tuned := []string{
		cached[0], "session.timeout.ms=6000", "heartbeat.interval.ms=250", "num.standby.replicas=1", "leave=true", "producer.transaction.timeout.ms=6000",
	}
	for _, s := range signals {
		for name, settings := range map[string][]string{"its defaults": nil, "tuned": tuned} {
			took, err := streamsOutage(b, s.signal, settings)
			if err != nil {
				return err
			}
			b.report(fmt.Sprintf("Kafka Streams, %s: seconds after %s", name, s.name), took.Seconds(), "", 0)
		}
	}
	return nil
}

func streamsOutage(b *bench, signal syscall.Signal, settings []string) (time.Duration, error) {
	o, err := b.newOutage()
	if err != nil {
		return 0, err
	}
	defer o.stop()
	var instance *testutil.Process
	for range 3 {
		if instance, err = b.java("streams", 256, append([]string{"live", o.broker.Address, o.topic, o.topic + ".windows"}, settings...)...); err == nil {
			err = instance.Start()
		}
		if err != nil {
			return 0, err
		}
		defer instance.Kill()
	}
	consumer, err := kgo.NewClient(kgo.SeedBrokers(o.broker.Address), kgo.ConsumeTopics(o.topic+".windows"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return 0, err
	}
	defer consumer.Close()
	go func() {
		for fetches := (kgo.Fetches{}); !fetches.IsClientClosed(); {
			fetches = consumer.PollFetches(context.Background())
			o.mu.Lock()
			fetches.EachRecord(func(r *kgo.Record) { o.see(r.Value) })
			o.mu.Unlock()
		}
	}()
	err = testutil.Await(time.Minute, func() error {
		groups, err := kadm.NewClient(consumer).DescribeGroups(context.Background(), o.topic+".windows")
		working := slices.DeleteFunc(groups[o.topic+".windows"].Members, func(m kadm.DescribedGroupMember) bool {
			assigned, ok := m.Assigned.AsConsumer()
			return !ok || len(assigned.Topics) == 0
		})
		if len(working) != 3 {
			return errors.Join(err, errors.New("not all three instances have partitions"))
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return o.measure(instance, signal)
}
