package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"troupe/codecs/jt808"
	"troupe/internal/sim"
	"troupe/internal/testutil"
)

// fleet is made-up trackers. The same calls send the same bytes.
type fleet struct {
	address  string
	origin   time.Time
	trackers []*sim.Tracker
	dues     []chan time.Time // of each one's reports that wait for an answer
	sent     []int

	waiting atomic.Int64
	mu      sync.Mutex
	delays  []float64 // ms
}

func trackerID(i int) string { return strconv.Itoa(13_800_000_000 + i) }

func attributesOf(i int) string {
	return fmt.Sprintf(`{"kind":"excavator","site":"site %d"}`, i%100)
}

func enrol(n *testutil.Node, count int) error {
	var list []byte
	for i := range count {
		list = fmt.Appendf(list, `{"device":%q,"auth_code":"code%d","attributes":%s}`+"\n", trackerID(i), i, attributesOf(i))
	}
	var err error
	for part := range slices.Chunk(slices.Collect(bytes.Lines(list)), 1000) { // so that the node's peak memory is not that of one import
		err = cmp.Or(err, n.Call(context.Background(), http.MethodPost, "/admin/devices", bytes.Join(part, nil), &struct{}{}))
	}
	return err
}

// grow connects trackers, some at a time, until there are so many.
func (f *fleet) grow(count int) error {
	had := len(f.trackers)
	for range count - had {
		f.trackers, f.dues, f.sent = append(f.trackers, nil), append(f.dues, make(chan time.Time, 64)), append(f.sent, 0)
	}
	var group errgroup.Group
	group.SetLimit(64)
	for i := had; i < count; i++ {
		group.Go(func() error { return testutil.Await(time.Minute, func() error { return f.connect(i) }) })
	}
	return group.Wait()
}

func (f *fleet) connect(i int) error {
	conn, err := net.Dial("tcp", f.address)
	if err != nil {
		return err
	}
	t, dues := sim.NewTracker(conn, trackerID(i)), f.dues[i]
	if err := t.Call(jt808.Authenticate, fmt.Append(nil, "code", i)); err != nil {
		_ = conn.Close()
		return err
	}
	f.trackers[i] = t
	go func() {
		for answer, err := t.Receive(); err == nil && answer.Body[4] == 0; answer, err = t.Receive() {
			delay := time.Since(<-dues)
			f.mu.Lock()
			f.delays = append(f.delays, delay.Seconds()*1000)
			f.mu.Unlock()
			f.waiting.Add(-1)
		}
	}()
	return nil
}

// report has the trackers take turns at a rate, open-loop, and returns the delay of each acknowledgement.
func (f *fleet) report(rate int, d time.Duration) ([]float64, error) {
	began := time.Now()
	for turn := range rate * int(d.Seconds()) {
		due, i := began.Add(time.Duration(turn)*time.Second/time.Duration(rate)), turn%len(f.trackers)
		time.Sleep(time.Until(due))
		f.sent[i]++
		n := f.sent[i]
		f.waiting.Add(1)
		f.dues[i] <- due
		if err := f.trackers[i].Send(jt808.Location, sim.Location(f.origin.Add(time.Duration(n)*time.Second), 34+float64(i%100)/100+float64(n%900)/1e5, 117+float64(i/100)/100, float64(n%60), n%360,
			0x01, 4, 0, 1, byte(n>>8), byte(n), 0x02, 2, 4, byte(i), 0x30, 1, 24, 0x31, 1, 11)); err != nil {
			return nil, err
		}
	}
	err := testutil.Await(20*time.Second, func() error {
		if left := f.waiting.Load(); left > 0 {
			return fmt.Errorf("%d reports are not acknowledged", left)
		}
		return nil
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	delays := f.delays
	f.delays = nil
	return delays, err
}

func (f *fleet) close() {
	for _, t := range f.trackers {
		if t != nil {
			_ = t.Close()
		}
	}
}

// rank returns the value at a share of the way through the sorted values.
func rank(values []float64, share float64) float64 {
	if slices.Sort(values); len(values) == 0 {
		return math.NaN()
	}
	return values[min(int(share*float64(len(values))), len(values)-1)]
}
