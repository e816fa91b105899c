package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"troupe/client"
	"troupe/internal/testutil"
)

// pushServer is Troupe or Centrifuge, with subscribers to a feed of messages that are posted to it.
type pushServer struct {
	*testutil.Node
	greeting  []string
	sockets   []*client.Socket
	delivered atomic.Int64
	mu        sync.Mutex
	delays    []int64 // a histogram, as in audience.delays
}

// newPushServer starts Troupe if writeDelay is negative.
func (b *bench) newPushServer(writeDelay time.Duration, secure bool, env ...string) (*pushServer, error) {
	dir, err := b.directory()
	if err != nil {
		return nil, err
	}
	s := &pushServer{delays: make([]int64, 100_000), Node: testutil.NewNode(dir, b.binary, "run"), greeting: []string{`{"v":1,"type":"subscribe","channel":"topic:feed"}`}}
	if writeDelay >= 0 {
		program := filepath.Join(b.scratch, "centrifuge")
		build := exec.Command("go", "build", "-C", filepath.Join(testutil.Root(), "bench", "peers", "centrifuge"), "-o", program)
		if output, err := build.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("%w\n%s", err, output)
		}
		s.Node, s.greeting = testutil.NewNode(dir, program, "--delay", writeDelay.String()), []string{`{"id":1,"connect":{}}`, `{"id":2,"subscribe":{"channel":"feed"}}`}
	}
	if s.Env = env; secure {
		certificate, err := testutil.NewCertificate(dir)
		if err != nil {
			return nil, err
		}
		certificate.Secure(s.Node)
	}
	if err := s.Run(); err != nil {
		return nil, err
	}
	_, err = s.Publish(context.Background(), "feed", []byte("{}"))
	return s, err
}

func (s *pushServer) stop() {
	s.Kill()
	for _, socket := range s.sockets {
		_ = socket.Close()
	}
}

func (s *pushServer) subscribe(subscribers int) error {
	var joining errgroup.Group
	joining.SetLimit(50)
	for i := range subscribers {
		time.Sleep(200 * time.Microsecond)
		joining.Go(func() error {
			socket, err := s.Dial(context.Background())
			for _, message := range s.greeting {
				if err == nil {
					err = socket.Send([]byte(message))
				}
			}
			for data := []byte(nil); err == nil && !bytes.Contains(data, []byte(`"records"`)) && !bytes.Contains(data, []byte(`"subscribe"`)); {
				data, err = socket.ReceiveRaw()
			}
			if err == nil {
				s.mu.Lock()
				s.sockets = append(s.sockets, socket)
				s.mu.Unlock()
				go s.listen(socket, i%20 == 0)
			}
			return err
		})
	}
	return joining.Wait()
}

func (s *pushServer) listen(socket *client.Socket, timed bool) {
	stamp := []byte(`"at":`)
	for data, err := socket.ReceiveRaw(); err == nil; data, err = socket.ReceiveRaw() {
		if string(data) == "{}" { // Centrifuge's ping
			_ = socket.Send(data)
		}
		s.delivered.Add(int64(bytes.Count(data, stamp)))
		for _, rest, found := bytes.Cut(data, stamp); found && timed; _, rest, found = bytes.Cut(rest, stamp) {
			at, _ := strconv.ParseInt(string(rest[:bytes.IndexByte(rest, ',')]), 10, 64)
			s.mu.Lock()
			s.delays[min(time.Since(time.UnixMicro(at))/(100*time.Microsecond), time.Duration(len(s.delays)-1))]++
			s.mu.Unlock()
		}
	}
}

// broadcast posts 200-byte messages, and waits until every subscriber has them all.
func (s *pushServer) broadcast(rate int64, length time.Duration) (deliveries int64, err error) {
	var posting errgroup.Group
	l, before, pad := load{rate: rate}.from(time.Now(), 0, 1), s.delivered.Load(), strings.Repeat("x", 168)
	l.pace(length, func(due time.Time) {
		l.next++
		posting.Go(func() error {
			_, err := s.Publish(context.Background(), "feed", fmt.Appendf(nil, `{"at":%d,"pad":%q}`, due.UnixMicro(), pad))
			return err
		})
	})
	deliveries = l.next * int64(len(s.sockets))
	return deliveries, errors.Join(posting.Wait(), testutil.Await(30*time.Second, func() error {
		if got := s.delivered.Load() - before; got != deliveries {
			return fmt.Errorf("%d of %d deliveries were made", got, deliveries)
		}
		return nil
	}))
}

const troupeItself = -1

// kilobytesEach is the growth in resident memory for each subscriber, once all have had messages.
func kilobytesEach(b *bench, writeDelay time.Duration, secure bool) (float64, error) {
	const subscribers = 8000
	var env []string
	if writeDelay != troupeItself {
		env = []string{"GOGC=25"} // as Troupe sets it
	}
	s, err := b.newPushServer(writeDelay, secure, env...)
	if err != nil {
		return 0, err
	}
	defer s.stop()
	before, _ := s.Memory()
	if err = s.subscribe(subscribers); err == nil {
		_, err = s.broadcast(2, 5*time.Second)
	}
	after, _ := s.Memory()
	return 1000 * (after - before) / subscribers, err
}

func deliveryCost(b *bench, writeDelay time.Duration, secure bool, rate int64) (micros, medianDelay float64, err error) {
	s, err := b.newPushServer(writeDelay, secure)
	if err != nil {
		return 0, 0, err
	}
	defer s.stop()
	if err := s.subscribe(1000); err != nil {
		return 0, 0, err
	}
	before := s.CPU()
	deliveries, err := s.broadcast(rate, 6*time.Second)
	s.mu.Lock()
	defer s.mu.Unlock()
	return float64((s.CPU() - before).Microseconds()) / float64(deliveries), percentile(s.delays, 0.5), err
}

func push(secure bool) func(*bench) error {
	return func(b *bench) error {
		relation := map[bool]string{false: "≤"}[secure]
		ours, oursErr := kilobytesEach(b, troupeItself, secure)
		theirs, err := kilobytesEach(b, 15*time.Millisecond, secure)
		b.report("KB a connection: Troupe", ours, "", 0)
		b.report("Centrifuge", theirs, "", 0)
		b.report("as a share of Centrifuge's", ours/theirs, relation, 0.5)
		return errors.Join(oursErr, err, compareDeliveries(b, secure, 20, relation, 2.0/3), compareDeliveries(b, secure, 500, relation, 0.5))
	}
}

// compareDeliveries gives Centrifuge its cheapest setting among those no slower than Troupe, and the next slower one.
func compareDeliveries(b *bench, secure bool, rate int64, relation string, target float64) error {
	ours, ourDelay, err := deliveryCost(b, troupeItself, secure, rate)
	if err != nil {
		return err
	}
	b.report(fmt.Sprintf("µs a delivery at %d a second: Troupe, median delay %.1f ms", rate, ourDelay), ours, "", 0)
	best := 1e9
	for _, gather := range []time.Duration{0, 10, 20, 25, 30, 35, 40, 50} {
		theirs, delay, err := deliveryCost(b, gather*time.Millisecond, secure, rate)
		if err != nil {
			return err
		}
		b.report(fmt.Sprintf("Centrifuge gathering %d ms, median delay %.1f ms", gather, delay), theirs, "", 0)
		if best = min(best, theirs); delay >= ourDelay && gather > 0 {
			break
		}
	}
	b.report("as a share of Centrifuge's least", ours/best, relation, target)
	return nil
}
