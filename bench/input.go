package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"troupe/client"
	"troupe/internal/testutil"
)

var orders = workloads[0]

func replay(b *bench) error {
	const events = 5_000_000
	config, path := filepath.Join(b.scratch, "replay.yaml"), filepath.Join(b.scratch, "replay.jsonl")
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer os.Remove(path)
	out, l := bufio.NewWriterSize(file, 1<<20), orders.load.from(history, disorder, 1)
	for range events {
		line, _ := l.event(out.AvailableBuffer())
		_, _ = out.Write(append(line, '\n')) // Flush returns the error
	}
	if err := errors.Join(out.Flush(), file.Close(), os.WriteFile(config, []byte(orders.config("orders")), 0o600)); err != nil {
		return err
	}
	var counts strings.Builder
	command := exec.Command(b.binary, "replay", "--config", config, path)
	command.Stdout, command.Stderr = io.Discard, &counts
	if err := command.Run(); err != nil || !strings.Contains(counts.String(), fmt.Sprint("counted ", events)) {
		return fmt.Errorf("%s: %w", &counts, err)
	}
	b.report("events per CPU-second", events/(command.ProcessState.UserTime()+command.ProcessState.SystemTime()).Seconds(), "≥", 1e6)
	return nil
}

// sender stores a batch of events that are separated by commas.
type sender func(events []byte) error

func overHTTP(n *testutil.Node) (sender, error) {
	return func(events []byte) error {
		_, err := n.Publish(context.Background(), "orders", append(append([]byte{'['}, events...), ']'))
		return err
	}, nil
}

func overWebSocket(n *testutil.Node) (sender, error) {
	socket, err := n.Dial(context.Background())
	if err != nil {
		return nil, err
	}
	_, err = socket.ReceiveRaw()
	return func(events []byte) error { return publish(socket, events) }, err
}

func publish(socket *client.Socket, events []byte) error {
	if err := socket.Send(append(append([]byte(`{"v":1,"type":"publish","id":1,"topic":"orders","payload":[`), events...), "]}"...)); err != nil {
		return err
	}
	answer, err := socket.ReceiveRaw()
	if err == nil && !strings.Contains(string(answer), `"type":"ack"`) {
		return fmt.Errorf("%s", answer)
	}
	return err
}

// ingest has senders store events as fast as they are acknowledged, and waits until all are aggregated.
func ingest(b *bench, connect func(*testutil.Node) (sender, error), senders, batch int) (c cost, err error) {
	const length = 8 * time.Second
	n, err := b.node(orders.config("orders"))
	if err != nil {
		return c, err
	}
	defer n.Kill()
	sends := make([]sender, senders)
	for i := range sends {
		if sends[i], err = connect(n); err != nil {
			return c, err
		}
	}
	var sending errgroup.Group
	var acknowledged atomic.Int64
	began, before := time.Now(), n.CPU()
	for i, send := range sends {
		sending.Go(func() error {
			var events []byte
			for l := orders.load.from(began, disorder, uint64(i)); time.Since(began) < length; acknowledged.Add(int64(batch)) {
				l.origin, l.next = time.Now(), 0
				events = l.batch(events[:0], batch, ',')
				if err := send(events); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err = sending.Wait(); err != nil {
		return c, err
	}
	c.wall, c.events = time.Since(began), acknowledged.Load()
	err = testutil.Await(time.Minute, func() error { return accounted(n, "orders", c.events, time.Time{}) })
	c.cpu = n.CPU() - before
	return c, err
}

func inputBatches(b *bench, connect func(*testutil.Node) (sender, error)) error {
	c, err := ingest(b, connect, 4, 500)
	b.report("events per CPU-second, in batches of 500", c.speed(), "≥", 500_000)
	return err
}

func inputHTTP(b *bench) error      { return inputBatches(b, overHTTP) }
func inputWebSocket(b *bench) error { return inputBatches(b, overWebSocket) }

func inputSingles(b *bench) error {
	c, err := ingest(b, overWebSocket, 1000, 1)
	b.report("acknowledged events a second, 1,000 senders", float64(c.events)/c.wall.Seconds(), "≥", 30_000)
	return err
}
