package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"troupe/client"
	"troupe/internal/testutil"
)

func delayEmbedded(b *bench) error { return delay(b, 40, 3*time.Second) }

func delayKafka(b *bench) error {
	broker, err := b.kafka()
	if err != nil {
		return err
	}
	return delay(b, 60, 30*time.Second, "--kafka", broker.Address)
}

// receipt is one subscriber's getting one message.
type receipt struct {
	seq int
	at  int64 // epoch ns
}

// audience is subscribers to one view. All get the same messages, so only the first parses them.
type audience struct {
	sockets  []*client.Socket
	receipts [][]receipt
	first    map[int][]byte // by seq
	reading  sync.WaitGroup
}

func subscribe(n *testutil.Node, channel string, subscribers int) (*audience, error) {
	a := &audience{receipts: make([][]receipt, subscribers), first: map[int][]byte{}}
	var mu sync.Mutex
	for i := range subscribers {
		socket, err := n.Dial(context.Background())
		if err == nil {
			err = socket.Subscribe(channel)
		}
		if err != nil {
			return nil, err
		}
		a.sockets, a.receipts[i] = append(a.sockets, socket), make([]receipt, 0, 5000)
		a.reading.Go(func() {
			for data, err := socket.ReceiveRaw(); err == nil; data, err = socket.ReceiveRaw() {
				if _, rest, ok := bytes.Cut(data, []byte(`"seq":`)); ok {
					seq, _ := strconv.Atoi(string(rest[:bytes.IndexByte(rest, ',')]))
					a.receipts[i] = append(a.receipts[i], receipt{seq, time.Now().UnixNano()})
					mu.Lock()
					if a.first[seq] == nil {
						a.first[seq] = bytes.Clone(data)
					}
					mu.Unlock()
				}
			}
		})
	}
	return a, nil
}

func (a *audience) leave() {
	for _, socket := range a.sockets {
		_ = socket.Close()
	}
	a.reading.Wait()
}

// delays counts, by tenths of a millisecond, the time from each event's turn to each subscriber's
// first message whose count for that key includes it.
func (a *audience) delays(turns map[string][]time.Time, from time.Time) (histogram []int64, err error) {
	counts := map[int]map[string]int{} // by seq, then key
	for seq, data := range a.first {
		var m struct {
			Payload struct {
				Rows map[string]struct {
					Region string
					Orders int
				}
			}
		}
		if err := json.Unmarshal(data, &m); err != nil {
			return nil, err
		}
		counts[seq] = map[string]int{}
		for _, row := range m.Payload.Rows {
			counts[seq][row.Region] = row.Orders
		}
	}
	histogram = make([]int64, 100_000)
	for _, receipts := range a.receipts {
		for key, times := range turns {
			seen := 0
			for _, r := range receipts {
				for ; seen < counts[r.seq][key]; seen++ {
					if times[seen].After(from) {
						histogram[min(int(time.Unix(0, r.at).Sub(times[seen])/(100*time.Microsecond)), len(histogram)-1)]++
					}
				}
			}
			if seen != len(times) {
				return nil, fmt.Errorf("a subscriber ended with %d orders for %s, not %d", seen, key, len(times))
			}
		}
	}
	return histogram, nil
}

func percentile(histogram []int64, rank float64) (ms float64) {
	var total, below int64
	for _, n := range histogram {
		total += n
	}
	for bin, n := range histogram {
		if below += n; float64(below) >= rank*float64(total) {
			return float64(bin+1) / 10
		}
	}
	return 0
}

func delay(b *bench, target float64, warming time.Duration, flags ...string) error {
	name := b.name()
	n, err := b.node(orders.config(name), flags...)
	if err != nil {
		return err
	}
	defer n.Kill()
	histogram, cores, err := dashboardDelays(n, name, 1000, warming)
	b.report("p50 ms from send to receipt", percentile(histogram, 0.5), "", 0)
	b.report("p99 ms", percentile(histogram, 0.99), "≤", target)
	b.report("the node's share of a core", cores, "", 0)
	return err
}

// dashboardDelays keeps all its orders within one 60 s window, so that a count tells which of them have arrived.
func dashboardDelays(n *testutil.Node, name string, subscribers int, warming time.Duration) (histogram []int64, cores float64, err error) {
	const rate, batch = 5000, 10
	length := warming + 20*time.Second
	audience, err := subscribe(n, name, subscribers)
	if err != nil {
		return nil, 0, err
	}
	var sending errgroup.Group
	turns := map[string][]time.Time{}
	l, before := load{rate: rate, key: uniform(8)}.from(time.Now(), 0, 1), n.CPU()
	l.pace(length, func(due time.Time) {
		var body []byte
		for range batch {
			var key int64
			body, key = l.event(body)
			region := string(appendKey(nil, key))
			body, turns[region] = append(body, '\n'), append(turns[region], due)
		}
		sending.Go(func() error { _, err := n.Publish(context.Background(), name, body); return err })
	})
	if err := sending.Wait(); err != nil {
		return nil, 0, err
	}
	cpu := n.CPU() - before
	time.Sleep(time.Second)
	audience.leave()
	histogram, err = audience.delays(turns, l.origin.Add(warming))
	return histogram, cpu.Seconds() / length.Seconds(), err
}
