package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"troupe/actors/pipeline"
	"troupe/internal/testutil"
)

func (b *bench) threeNodes(config string, flags ...string) (nodes []*testutil.Node, err error) {
	seed := testutil.FreeAddress()
	for _, gossip := range []string{seed, testutil.FreeAddress(), testutil.FreeAddress()} {
		n, err := b.node(config, append([]string{"--cluster-listen", gossip, "--seeds", seed}, flags...)...)
		if err != nil {
			return nodes, err
		}
		nodes = append(nodes, n)
	}
	return nodes, balanced(nodes[0])
}

// balanced waits until each of three nodes has its part of one pipeline.
func balanced(n *testutil.Node) error {
	return testutil.Await(time.Minute, func() error {
		var cluster struct{ Shards []pipeline.Shard }
		err := n.Get(context.Background(), "/admin/cluster", &cluster)
		owned := map[string]int{}
		for _, shard := range cluster.Shards {
			if owned[shard.Node]++; owned[shard.Node] > 2*partitions/3 || len(cluster.Shards) != 2*partitions {
				owned = nil
				break
			}
		}
		if len(owned) != 3 {
			return errors.Join(err, errors.New("the shards are not spread over three nodes"))
		}
		return nil
	})
}

func clusterCost(b *bench) error {
	for _, w := range workloads[:2] {
		one, want, err := w.troupe(b, troupeRounds, b.oneNode)
		if err != nil {
			return err
		}
		three, got, err := w.troupe(b, troupeRounds, b.threeNodes)
		if err != nil {
			return err
		}
		end := history.Add(troupeRounds * w.round)
		if err := got.upTo(end).equal(want.upTo(end)); err != nil {
			return err
		}
		b.report(w.title+": events per CPU-second on one node", one.speed(), "", 0)
		b.report("on three nodes", three.speed(), "", 0)
		b.report("CPU an event, times that of one node", one.speed()/three.speed(), "≤", 1.25)
	}
	return nil
}

func clusterUpsertCost(b *bench) error {
	one, _, oneErr := b.troupeUpsertSpeed(b.oneNode)
	three, _, threeErr := b.troupeUpsertSpeed(b.threeNodes)
	b.report("changes per CPU-second on one node", one, "", 0)
	b.report("on three nodes", three, "", 0)
	b.report("CPU a change, times that of one node", one/three, "≤", 1.5)
	return errors.Join(oneErr, threeErr)
}

// restore compares a node's start after 1,000 keys were updated seldom and often.
func restore(b *bench) error {
	broker, err := b.kafka()
	for _, updates := range []int64{10, 10_000} {
		if err == nil {
			err = restoreAfter(b, broker, updates)
		}
	}
	return err
}

func restoreAfter(b *bench, broker *testutil.Kafka, updates int64) error {
	const keys = 1000
	w, name := orders, b.name()
	w.window = "size: 1d"
	n, err := b.node(w.config(name), "--kafka", broker.Address)
	if err != nil {
		return err
	}
	defer n.Kill()
	l := load{rate: 1e6, key: func(_ *rand.Rand, n int64) int64 { return n % keys }}.from(history, 0, 1)
	for l.next < keys*updates && err == nil {
		_, err = n.Publish(context.Background(), name, l.batch(nil, 10*keys, '\n'))
	}
	counted := func() error { return accounted(n, name, l.next, time.Time{}) }
	if err = errors.Join(err, testutil.Await(time.Minute, counted)); err != nil {
		return err
	}
	n.Kill()
	began := time.Now()
	err = errors.Join(n.Run(), counted())
	b.report(fmt.Sprintf("seconds to restore 1,000 keys updated %d times", updates), time.Since(began).Seconds(), "", 0)
	return err
}
