// Package detector is the actor for one detector on one node. It shares the detector between the node's
// streams, carries their frames to it through the log, and on a vision node, runs its workers.
package detector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"troupe/actors/tree"
	"troupe/actors/worker"
	"troupe/codecs/stored"
	"troupe/codecs/video"
	"troupe/engine/vision"
	"troupe/storage/log"
)

const (
	// This many nodes, or external workers, can share a detector.
	partitions = 24
	tickEvery  = 100 * time.Millisecond
	// A node that has had no worker for this long leaves the frames to others.
	resignAfter = 2 * time.Second
)

// Settings is a detector's configuration.
type Settings struct {
	Name string
	*video.Setup
	Workers int
	Gate    bool
	// Func is set for a kind that a Go program has added.
	Func func(jpeg []byte) *video.Result
	// The topics of its frames and results.
	Frames, Results string
}

// Config is a detector's surroundings.
type Config struct {
	Settings
	Log     log.Log
	Program string
	// Asks is whether the node has streams, and Works whether it has workers.
	Asks, Works bool
	Refuse      func(error)
}

// Detector is the handle that outlives the actor's restarts.
type Detector struct {
	Config
	scheduler
	ref  *tree.Ref
	pool *worker.Pool // nil if it has no workers here
	// working is whether the pool takes frames.
	working atomic.Bool
}

// Start spawns the detector under parent.
func Start(parent *tree.Ref, config Config) (d *Detector, err error) {
	d = &Detector{Config: config, scheduler: scheduler{external: config.Kind == vision.External, tickets: rand.Uint64(), out: map[uint64]*Turn{}}}
	if d.Works && !d.external && d.Kind != vision.Motion {
		d.pool = worker.NewPool(d.Program, d.Setup)
		d.pool.Func = d.Func
	}
	d.ref, err = parent.Spawn(tree.Spec{Name: config.Name, Kind: "detector", New: func() tree.Actor { return &actor{Detector: d} }})
	return d, err
}

// Ready returns why the detector cannot take frames, or nil.
func (d *Detector) Ready() error {
	if d.Kind != vision.Motion && d.frames.Load() == nil {
		return cmp.Or(d.ref.Failure(), errors.New("it is starting"))
	} else if d.pool != nil && !d.working.Load() {
		return cmp.Or(d.pool.Ready(), errors.New("it is starting"))
	}
	return nil
}

type actor struct {
	*Detector
	topics    []log.EphemeralTopic
	ticker    tree.Timer
	resign    context.CancelFunc
	staffedAt time.Time
}

func (a *actor) Start(c *tree.Context) error {
	a.ticker = c.NewTimer(struct{}{})
	if a.ticker.Set(tickEvery); a.Kind == vision.Motion { // it compares a stream's frames, so the stream runs it
		return nil
	}
	for i, name := range []string{a.Frames, a.Results} {
		topic, err := a.Log.OpenEphemeralTopic(c, name, []int{partitions, 1}[i])
		if err != nil {
			return err
		}
		a.topics = append(a.topics, topic)
	}
	frames, results := a.topics[0], a.topics[1]
	if a.Asks {
		c.Go(func() error { return results.Receive(c, "", a.reader(c)) })
	}
	if a.pool != nil {
		a.pool.NewWorkers(c, cmp.Or(a.Workers, runtime.GOMAXPROCS(0)), func(err error) { a.Refuse(fmt.Errorf("detector %s %w", a.Name, err)) })
	}
	a.frames.Store(&frames)
	return nil
}

func (a *actor) Receive(c *tree.Context, _ any) error {
	now := time.Now()
	a.ticker.Set(tickEvery)
	a.tick(now)
	if a.pool != nil && a.pool.Ready() == nil {
		if a.staffedAt = now; !a.working.Swap(true) {
			a.work(c, a.topics[0], a.topics[1])
		}
	} else if now.Sub(a.staffedAt) > resignAfter && a.working.Swap(false) {
		a.resign()
	}
	return nil
}

func (a *actor) Stop() {
	a.working.Store(false)
	a.frames.Store(nil)
	for _, topic := range a.topics {
		topic.Close()
	}
}

// reader passes results on. Most of those on a cluster's topic are for other nodes.
func (a *actor) reader(c *tree.Context) func([]byte) {
	fine := warner(c)
	return func(data []byte) {
		if !a.external {
			if result := (&video.Result{}); fine(stored.Decode(data, result)) {
				a.answer(result.Ticket, result)
			}
		} else if stream, stamp, result, err := video.ParseAnswer(data); fine(err) {
			a.answer(a.ticketOf(stream, stamp), result)
		}
	}
}

func (a *actor) work(c *tree.Context, frames, results log.EphemeralTopic) {
	fine := warner(c)
	ctx, resign := context.WithCancel(c)
	a.resign = resign
	take := func(data []byte) {
		if frame := (&video.Frame{}); fine(stored.Decode(data, frame)) {
			a.pool.Do(frame.Jpeg, func(result *video.Result) {
				result.Version, result.Ticket = stored.Version, frame.Ticket
				results.Send(0, stored.Entry{Value: stored.Append(nil, result)}, func(err error) { fine(err) })
			})
		}
	}
	c.Go(func() error {
		if err := frames.Receive(ctx, a.Frames, take); ctx.Err() == nil {
			return err
		}
		return nil
	})
}

// warner returns a function that reports whether there is no error, and now and then logs one.
func warner(c *tree.Context) func(error) bool {
	sometimes := &rate.Sometimes{Interval: time.Minute}
	return func(err error) bool {
		if err != nil {
			sometimes.Do(func() { c.Logger().Warn("a frame or result was dropped", "error", err) })
		}
		return err == nil
	}
}
