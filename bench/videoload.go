package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/gobwas/ws"
	"golang.org/x/sync/errgroup"

	"troupe/client"
	"troupe/internal/testutil"
)

// feeding is what came back from streams that sent at their own pace.
type feeding struct {
	mu         sync.Mutex
	ages       []time.Duration // from a frame's arrival to its result's
	longestGap time.Duration
	disordered int
}

func (f *feeding) p99() float64 {
	slices.Sort(f.ages)
	return float64(f.ages[len(f.ages)*99/100].Milliseconds())
}

func (f *feeding) listen(socket *client.Socket, from, end time.Time) {
	last, newest := time.Now(), int64(0)
	for err := socket.SetReadDeadline(end); err == nil; last = time.Now() {
		var r testutil.Result
		for r, err = testutil.NextResult(socket); r.Error.Code != ""; {
			r, err = testutil.NextResult(socket)
		}
		f.mu.Lock()
		if f.longestGap = max(f.longestGap, time.Since(last)); err == nil && time.Now().After(from) {
			f.ages = append(f.ages, time.Since(time.UnixMilli(r.Timestamp)))
		}
		if err == nil && r.Timestamp < newest {
			f.disordered++
		}
		newest = r.Timestamp
		f.mu.Unlock()
	}
}

// feed sends `rate` frames a second in all, each stream from its own place in the clip, and measures after a warm-up.
func feed(n *testutil.Node, frames [][]byte, streams int, rate int64, warming, length time.Duration) (*feeding, error) {
	messages := make([][]byte, len(frames)) // masked once, to leave the CPU to the node
	for i, frame := range frames {
		messages[i] = ws.MustCompileFrame(ws.MaskFrame(ws.NewBinaryFrame(frame)))
	}
	sockets := make([]*client.Socket, streams)
	for i := range sockets {
		var err error
		if sockets[i], err = n.DialStream(context.Background(), fmt.Sprint("s", i), nil); err != nil {
			return nil, err
		}
		defer sockets[i].Close()
	}
	var working errgroup.Group
	f, l := &feeding{}, load{rate: rate}.from(time.Now(), 0, 1)
	for _, socket := range sockets {
		working.Go(func() error { f.listen(socket, l.origin.Add(warming), l.origin.Add(warming+length)); return nil })
	}
	l.pace(warming+length, func(time.Time) {
		stream, round := int(l.next)%streams, int(l.next)/streams
		l.next++
		working.Go(func() error { _, err := sockets[stream].Write(messages[(round+stream*7)%len(messages)]); return err })
	})
	err := working.Wait()
	if len(f.ages) == 0 {
		err = errors.Join(err, errors.New("no result came"))
	}
	return f, err
}

func videoStill(b *bench) error {
	const streams, rate, length = 100, 500, 20 * time.Second
	broker, err := b.kafka()
	for _, size := range frameSizes {
		frames, failure := b.clip(size, "still")
		if err = errors.Join(err, failure); err != nil {
			return err
		}
		n, err := b.node(yunet, "--kafka", broker.Address)
		if err != nil {
			return err
		}
		before := n.CPU()
		f, err := feed(n, frames, streams, rate, 0, length)
		ours := cost{events: int64(len(f.ages)), cpu: n.CPU() - before}
		n.Kill()
		tuned, tunedErr := b.pythonAnalyses(frames, "bench/peers/python/tuned.py", 12)
		if err = errors.Join(err, tunedErr); err != nil {
			return err
		}
		b.report(fmt.Sprintf("%d×%d: streams at 5 fps that a core takes", size[0], size[1]), ours.speed()/5, "≥", 100)
		b.report("share of frames answered", float64(ours.events)/length.Seconds()/rate, "", 0)
		b.report("times the tuned worker", ours.speed()/tuned.speed(), "≥", 1)
		b.report("times the tuned worker with the node that feeds it", ours.speed()/tuned.fed(), "", 0)
	}
	return nil
}

func videoSlow(b *bench) error {
	const length = 15 * time.Second
	frames, err := b.clip(frameSizes[0], "moving")
	broker, failure := b.kafka()
	if err = errors.Join(err, failure); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for _, workers := range []int{1, 4} {
		name := b.name()
		n, err := b.node(fmt.Sprintf("video: {detectors: {slow: {kind: external, gate: false, frames: %s, results: %[1]s.results}}}", name), "--kafka", broker.Address)
		if err != nil {
			return err
		}
		defer n.Kill()
		for range workers {
			go func() { _ = testutil.SlowDetector(ctx, broker.Address, name, name+".results", 200*time.Millisecond) }() // a failure shows as no results
		}
		f, err := feed(n, frames, 1, 25, 5*time.Second, length)
		if err != nil {
			return err
		}
		b.report(fmt.Sprintf("25 fps into %d × 200 ms: results a second", workers), float64(len(f.ages))/length.Seconds(), "", 0)
		b.report("ms, the oldest", float64(slices.Max(f.ages).Milliseconds()), "≤", 500)
		b.report("out of order", float64(f.disordered), "≤", 0)
	}
	return nil
}

func videoOverload(b *bench) error {
	const streams, subscribers, warming, length = 1000, 100, 10 * time.Second, 80 * time.Second
	frames, err := b.clip(frameSizes[0], "moving")
	if err != nil {
		return err
	}
	n, err := b.node(yunet + orders.config("alone") + orders.pipeline("beside", ""))
	if err != nil {
		return err
	}
	defer n.Kill()
	alone, _, aloneErr := dashboardDelays(n, "alone", subscribers, 3*time.Second)
	capacity, err := analyse(n, &n.Process, frames, 12)
	if err = errors.Join(err, aloneErr); err != nil {
		return err
	}
	var (
		measuring errgroup.Group
		beside    []int64
		memory    []float64
	)
	measuring.Go(func() (err error) {
		time.Sleep(warming)
		beside, _, err = dashboardDelays(n, "beside", subscribers, 3*time.Second)
		for range 4 {
			time.Sleep(13 * time.Second)
			now, _ := n.Memory()
			memory = append(memory, now)
		}
		return err
	})
	rate := int64(5 * capacity.speed() * float64(runtime.NumCPU()))
	f, err := feed(n, frames, streams, rate, warming, length)
	if err = errors.Join(err, measuring.Wait()); err != nil {
		return err
	}
	b.report(fmt.Sprintf("results a second, of %d frames", rate), float64(len(f.ages))/length.Seconds(), "", 0)
	b.report("seconds that a stream went without, at most", f.longestGap.Seconds(), "≤", 10)
	b.report("p99 ms from arrival to result", f.p99(), "≤", 500)
	b.report(fmt.Sprintf("MB with the workers, after %.0f", memory[:3]), memory[3], "", 0)
	b.report("dashboard p99 ms without video", percentile(alone, 0.99), "", 0)
	b.report("with it", percentile(beside, 0.99), "≤", 2*percentile(alone, 0.99))
	return nil
}
