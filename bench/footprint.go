package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"troupe/internal/testutil"
)

func start(b *bench) error {
	const keys, batch = 1_000_000, 10_000
	w := orders
	w.window = "size: 1h, every: 1m"
	began := time.Now()
	n, err := b.node(w.config("orders"))
	if err != nil {
		return err
	}
	defer n.Kill()
	b.report("seconds from start to ready", time.Since(began).Seconds(), "≤", 0.3)
	l := load{rate: 100_000, key: func(_ *rand.Rand, n int64) int64 { return n }}.from(time.Now().Add(-time.Minute), 0, 1)
	for l.next < keys && err == nil {
		_, err = n.Publish(context.Background(), "orders", l.batch(nil, batch, '\n'))
	}
	counted := func() error { return accounted(n, "orders", keys, time.Time{}) }
	if err != nil || testutil.Await(time.Minute, counted) != nil {
		return fmt.Errorf("loading the keys: %w, %w", err, counted())
	}
	n.Kill()
	began = time.Now()
	if err := n.Run(); err != nil {
		return err
	}
	b.report("seconds from start to ready, after kill -9 with 1,000,000 keys", time.Since(began).Seconds(), "≤", 5)
	return counted()
}

// idle measures pipelines that have had traffic and written their last windows.
func idle(b *bench) error {
	const pipelines, length = 10, 20 * time.Second
	config := "pipelines:\n"
	for i := range pipelines {
		config += orders.pipeline(fmt.Sprint("idle", i), "")
	}
	n, err := b.node(config)
	if err != nil {
		return err
	}
	defer n.Kill()
	for i := range pipelines {
		if _, err := n.Publish(context.Background(), fmt.Sprint("idle", i), orders.load.from(history, 0, 1).batch(nil, 1000, '\n')); err != nil {
			return err
		}
	}
	time.Sleep(8 * time.Second)
	before := n.CPU()
	time.Sleep(length)
	memory, _ := n.Memory()
	b.report("percent of a core, ten pipelines", 100*(n.CPU()-before).Seconds()/length.Seconds(), "≤", 2)
	b.report("MB", memory, "≤", 80)
	return nil
}

// soak runs live traffic in which keys and subscribers keep being replaced, and retention is at work.
func soak(b *bench) error {
	const rate, batch, samples = 20_000, 200, 10
	n, err := b.node("topics: {orders: {retention: 2m}, orders.windows: {retention: 2m}}\n" + orders.config("orders"))
	if err != nil {
		return err
	}
	defer n.Kill()
	var sending errgroup.Group
	l := load{rate: rate, key: drifting(rate, 1000)}.from(time.Now(), disorder, 1)
	for sample := range time.Duration(samples) {
		audience, err := subscribe(n, "orders", 5)
		if err != nil {
			return err
		}
		var readings []float64
		l.pace((sample+1)**soakFor/samples, func(time.Time) {
			body := l.batch(nil, batch, '\n')
			sending.Go(func() error { _, err := n.Publish(context.Background(), "orders", body); return err })
			if l.next%rate == 0 {
				memory, _ := n.Memory()
				readings = append(readings, memory)
			}
		})
		audience.leave()
		slices.Sort(readings)
		b.report(fmt.Sprint("median MB up to ", (sample+1)**soakFor/samples), readings[len(readings)/2], "", 0)
	}
	if err := sending.Wait(); err != nil {
		return err
	}
	return testutil.Await(time.Minute, func() error { return accounted(n, "orders", l.next, time.Time{}) })
}
