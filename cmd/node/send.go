package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"troupe/actors/pipeline"
	"troupe/client"
	"troupe/codecs/event"
	"troupe/codecs/wire"
	"troupe/engine/admission"
)

func openInput(path string) (*os.File, error) {
	if path == "" || path == "-" {
		return os.Stdin, nil
	}
	return os.Open(path)
}

type sendCommand struct {
	Topic  string `arg:""`
	File   string `arg:"" predictor:"file" optional:"" help:"JSON Lines, a JSON array or CSV (default: standard input)."`
	NoWait bool   `help:"Return once the events are stored, without waiting to report those that a pipeline sets aside."`
	remote
}

func (c *sendCommand) Run() error {
	input, err := openInput(c.File)
	if err != nil {
		return err
	}
	defer input.Close()
	// A file is checked whole before any of it is sent, so that mending it and sending again doubles nothing.
	total := 0
	if start, err := input.Seek(0, io.SeekCurrent); err == nil {
		if info, err := input.Stat(); err == nil && info.Mode().IsRegular() {
			if total, err = inBatches(input, func([]byte, int) error { return nil }); err != nil {
				return fmt.Errorf("%s: %w. Nothing was sent", input.Name(), err)
			}
			if _, err := input.Seek(start, io.SeekStart); err != nil {
				return err
			}
		}
	}
	node, shown, partly := c.client(), time.Now(), 0
	var before []pipeline.Summary
	if !c.NoWait {
		before = listReaders(node, c.Topic)
	}
	sent, err := inBatches(input, func(body []byte, before int) error {
		if time.Since(shown) > time.Second {
			shown = time.Now()
			if total > 0 {
				fmt.Fprintf(os.Stderr, "sent %d of %d events (%d%%)\n", before, total, 100*before/total)
			} else {
				fmt.Fprintf(os.Stderr, "sent %d events\n", before)
			}
		}
		stored, err := publishWithRetry(node, c.Topic, body)
		if err != nil {
			partly = stored
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("%w. The first %d events are stored", err, sent+partly)
	}
	fmt.Fprintf(os.Stderr, "sent %d events to %s\n", sent, c.Topic)
	for _, reader := range before {
		reportOutcome(node, reader, int64(sent))
	}
	return nil
}

// publishWithRetry keeps within the node's limits on publishing: it waits when told to, and halves a batch that is above the burst.
func publishWithRetry(node *client.Client, topic string, lines []byte) (int, error) {
	for {
		accepted, err := node.Publish(context.Background(), topic, lines)
		fault, refused := errors.AsType[*wire.APIError](err)
		half := bytes.LastIndexByte(lines[:len(lines)/2+1], '\n') + 1
		if half == 0 {
			half = bytes.IndexByte(lines, '\n') + 1
		}
		switch {
		case refused && fault.RetryAfter > 0:
			time.Sleep(time.Duration(fault.RetryAfter) * time.Second)
		case refused && fault.Reason == admission.Invalid && half < len(lines):
			if accepted, err = publishWithRetry(node, topic, lines[:half]); err != nil {
				return accepted, err
			}
			more, err := publishWithRetry(node, topic, lines[half:])
			return accepted + more, err
		default:
			return accepted, err
		}
	}
}

// inBatches gives send the input as JSON Lines, and returns how many events it took.
func inBatches(input io.Reader, send func(body []byte, before int) error) (sent int, err error) {
	const batchBytes = 1 << 20
	events := event.NewReader(input)
	var body []byte
	for count := 0; err == nil; {
		var record []byte
		if record, err = events.Next(); err == nil {
			body, count = append(append(body, record...), '\n'), count+1
		}
		if count > 0 && (err != nil || len(body) >= batchBytes || events.Waiting()) {
			if err := send(body, sent); err != nil {
				return sent, err
			}
			body, sent, count = body[:0], sent+count, 0
		}
	}
	if errors.Is(err, io.EOF) {
		return sent, nil
	}
	return sent, err
}
