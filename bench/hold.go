package main

import (
	"bytes"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"troupe/client"
	"troupe/internal/testutil"
)

// hold keeps many subscribers on one node, with an update every other second, and then kills the node under them.
func hold(b *bench) error {
	const subscribers = 15_000
	n, err := b.node("pipelines: {orders: {from: orders, time: ts, window: {size: 1h, every: 1m}, aggregate: {orders: count()}}}")
	if err != nil {
		return err
	}
	defer n.Kill()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var breaks atomic.Int64
	shown := make([]atomic.Pointer[[]byte], subscribers)
	for i := range shown {
		time.Sleep(300 * time.Microsecond)
		go func() {
			_ = n.Follow(ctx, "orders", func(view *client.View) { // if it gives up, it shows as never correct
				var row []byte
				for _, only := range view.Rows {
					row = only
				}
				if view.Err != nil {
					breaks.Add(1)
					row = nil
				}
				shown[i].Store(&row)
			})
		}()
	}
	l := orders.load.from(time.Now(), 0, 1)
	update := func() error {
		if _, err := n.Publish(ctx, "orders", l.batch(nil, 1, '\n')); err != nil {
			return err
		}
		want := fmt.Appendf(nil, `{"orders":%d}`, l.next)
		return testutil.Await(time.Minute, func() error {
			for i := range shown {
				if row := shown[i].Load(); row == nil || !bytes.Equal(*row, want) {
					return fmt.Errorf("subscriber %d does not show %s", i, want)
				}
			}
			return nil
		})
	}
	for end := time.Now().Add(*holdFor); time.Now().Before(end) && err == nil; time.Sleep(2 * time.Second) {
		err = update()
	}
	if err != nil {
		return err
	}
	memory, _ := n.Memory()
	b.report(fmt.Sprintf("connections of 15,000 that broke in %v", *holdFor), float64(breaks.Load()), "≤", 0)
	b.report("the node's MB", memory, "", 0)
	began := time.Now()
	n.Kill()
	if err = n.Run(); err == nil {
		err = update()
	}
	b.report("seconds from kill -9 until all are back and correct", time.Since(began).Seconds(), "≤", 10)
	return err
}
