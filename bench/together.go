package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"troupe/client"
	"troupe/codecs/wire"
	"troupe/gateway"
	"troupe/internal/sim"
	"troupe/internal/testutil"
)

const togetherConfig = `
topics:
  orders: {retention: 1m}
  sales.windows: {retention: 1m}
  telemetry: {retention: 1m}
  detections: {retention: 1m}
  alarms: {retention: 1m}
pipelines:
  sales: {from: orders, time: ts, key: region, window: {size: 60s, every: 1s, keep: 1m}, aggregate: ` + sales + `}
devices: {jt808: {listen: "%s"}}
alarms:
  fast: {from: telemetry, when: speed_kmh > 50, for: 3s}
  silent: {from: telemetry, silent_for: 10m}
video: {detectors: {motion: {kind: motion}, faces: {kind: yunet}}}
ocr: {}
`

// together runs orders, trackers, video and OCR on one node, with subscribers that come and go.
func together(b *bench) error {
	f := &fleet{address: testutil.FreeAddress(), origin: time.Now()}
	n, err := b.node(fmt.Sprintf(togetherConfig, f.address), "--data", "data")
	if err != nil {
		return err
	}
	defer n.Kill()
	defer f.close()
	if err := cmp.Or(enrol(n, 500), f.grow(500)); err != nil {
		return err
	}
	limit, stop := context.WithTimeout(context.Background(), *togetherFor+time.Second)
	defer stop()
	all, ctx := errgroup.WithContext(limit)
	repeat := func(pause time.Duration, work func() error) {
		all.Go(func() error {
			for ; ctx.Err() == nil; time.Sleep(pause) {
				if err := work(); err != nil && ctx.Err() == nil && wire.AsAPIError(err).RetryAfter == 0 {
					return err
				}
			}
			return nil
		})
	}
	orders, card := load{rate: 1000, key: uniform(100)}.from(time.Now(), 0, 1), sim.Page(sim.Card(1, 1)...)
	repeat(0, func() error {
		time.Sleep(time.Until(orders.due().Add(100 * time.Millisecond)))
		_, err := n.Publish(ctx, "orders", orders.batch(nil, 100, '\n'))
		return err
	})
	repeat(0, func() error { _, err := f.report(500, 10*time.Second); return err })
	repeat(2*time.Second, func() error { return n.Call(ctx, http.MethodPost, "/v1/ocr", card, &struct{}{}) })
	for _, view := range []string{"sales", "devices", "alarms"} {
		repeat(0, func() error {
			visit, leave := context.WithTimeout(ctx, 20*time.Second)
			defer leave()
			_ = n.Follow(visit, view, func(*client.View) {}) // it ends with the visit
			return nil
		})
	}
	camera, err := n.DialStream(ctx, "yard", nil)
	if err != nil {
		return err
	}
	defer camera.Close()
	repeat(200*time.Millisecond, func() error { return camera.SendJPEG(sim.Yard(time.Now())) })
	go func() {
		for err := error(nil); err == nil; {
			_, err = camera.ReceiveRaw()
		}
	}()
	fmt.Fprintln(b.table, "  minute\tMB with workers\tgoroutines\tdescriptors\tdisk MB")
	for step := 1; step <= 10 && ctx.Err() == nil; step++ {
		time.Sleep(*togetherFor / 10)
		var stats struct{ Nodes []gateway.NodeStats }
		if err := n.Get(context.Background(), "/admin/stats", &stats); err != nil {
			return err
		}
		memory, _ := n.Memory()
		size, _ := exec.Command("du", "-sm", filepath.Join(n.Dir, "data")).Output() // it complains of files that go meanwhile
		m := stats.Nodes[0].Metrics
		fmt.Fprintf(b.table, "  %.0f\t%.0f\t%v\t%v\t%s\n", togetherFor.Minutes()*float64(step)/10, memory, m["go_goroutines"], m["process_open_fds"], bytes.Fields(size)[0])
	}
	return all.Wait()
}
