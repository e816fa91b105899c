package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"troupe/codecs/wire"
)

// View is a live view as a client holds it.
type View struct {
	Rows Rows
	// Stale means that the rows may be old: the node says so, or the link is down.
	Stale bool
	// Change is the snapshot or update that was just applied.
	Change Message
	// Err is why the link has just gone down, in which case there is no change.
	Err error

	epoch string
	seq   int64
}

// ErrGap means that an update did not follow the one before. Follow then starts from a snapshot.
var ErrGap = errors.New("an update is missing")

var passing = []string{wire.Unavailable, wire.TokenExpired, wire.TimedOut, wire.TooMany}

// Follow shows a view to visit after each change, until ctx ends or the node refuses for good.
// It reconnects after 1 to 60 s, resumes where it can, and renews its token in time.
func (c *Client) Follow(ctx context.Context, channel string, visit func(*View)) error {
	view := &View{Rows: Rows{}}
	if strings.HasPrefix(channel, "topic:") {
		return errors.New("a topic is no view; read it with Dial, Subscribe and Receive")
	}
	for failures := 0; ; failures++ {
		err := c.followOnce(ctx, channel, view, func() { failures = 0; visit(view) })
		if fault, ok := errors.AsType[*wire.APIError](err); ok && !slices.Contains(passing, fault.Code) {
			return err
		} else if before, again := errors.AsType[*wire.APIError](view.Err); ok && again && fault.Code == wire.TokenExpired && before.Code == fault.Code {
			return err // asking for a new one did not help
		}
		if ctx.Err() == nil {
			view.Stale, view.Change, view.Err = true, Message{}, err
			visit(view)
		}
		refusal, _ := errors.AsType[busy](err)
		wait := min(max(time.Second<<min(failures, 6), refusal.wait), 40*time.Second)
		select {
		case <-time.After(wait + rand.N(wait/2)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *Client) followOnce(ctx context.Context, channel string, view *View, changed func()) error {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	timeout := 15 * time.Second
	dialing, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	s, err := c.Dial(dialing)
	if err != nil {
		return err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { _ = s.Close() })()
	for err = s.request(map[string]any{"type": "subscribe", "channel": channel, "epoch": view.epoch, "seq": view.seq}); err == nil; {
		s.timeout = timeout
		var m Message
		switch m, err = s.Receive(); m.Type {
		case "hello":
			timeout = 2 * time.Duration(m.HeartbeatMS) * time.Millisecond
			go s.renew(ctx, c, time.Until(time.UnixMilli(m.TS)))
		case "error":
			return &m.APIError
		case "snapshot", "update":
			if err = view.apply(m); err == nil {
				changed()
			}
		}
	}
	return err
}

func (v *View) apply(m Message) error {
	if m.Type == "update" && (m.Epoch != v.epoch || m.Prev != v.seq) {
		v.epoch = ""
		return fmt.Errorf("%w: %d does not follow %d", ErrGap, m.Prev, v.seq)
	}
	v.Rows.Apply(m)
	v.Stale, v.Change, v.Err, v.epoch, v.seq = m.Payload.Stale, m, nil, m.Epoch, m.Seq
	return nil
}
