package worker

import (
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"troupe/actors/tree"
	"troupe/codecs/video"
	"troupe/codecs/wire"
)

const (
	queueLength = 1024
	// A frame that has waited this long for a worker is skipped.
	staleAfter = 250 * time.Millisecond
	workTime   = 30 * time.Second
)

// Pool is workers of one kind, who share a queue.
type Pool struct {
	program string
	setup   *video.Setup
	// Func, if set, does the work on the worker's goroutine, in place of a process.
	Func    func(jpeg []byte) *video.Result
	queue   chan job
	running atomic.Int32
	proven  atomic.Bool // the setup has worked, so a refusal may pass
}

type job struct {
	jpeg   []byte
	queued time.Time
	done   func(*video.Result)
}

// NewPool returns a pool with no workers yet.
func NewPool(program string, setup *video.Setup) *Pool {
	return &Pool{program: program, setup: setup, queue: make(chan job, queueLength)}
}

// Ready returns an error while no worker is running.
func (p *Pool) Ready() error {
	if p.running.Load() == 0 {
		return fmt.Errorf("no %s worker is running yet", p.setup.Kind)
	}
	return nil
}

// NewWorkers starts the workers under an actor. If none has yet started with its setup and one cannot, refuse is told.
func (p *Pool) NewWorkers(c *tree.Context, workers int, refuse func(error)) {
	for i := range workers {
		c.Spawn(tree.Spec{Name: strconv.Itoa(i), Kind: "worker", New: func() tree.Actor { return &worker{Pool: p, refuse: refuse} }})
	}
}

// Do does not wait. Done is called at most once, and must not wait either.
func (p *Pool) Do(jpeg []byte, done func(*video.Result)) {
	j := job{jpeg, time.Now(), done}
	for {
		select {
		case p.queue <- j:
			return
		default:
		}
		select {
		case oldest := <-p.queue:
			oldest.done(&video.Result{Skipped: true})
		default:
		}
	}
}

type worker struct {
	*Pool
	refuse  func(error)
	process *Process
}

func (w *worker) Start(c *tree.Context) (err error) {
	if w.Func != nil {
		c.Go(func() error { return w.take(c) })
		return nil
	}
	if w.process, err = Start(c, w.program, Lower, w.setup, &video.Result{}); errors.Is(err, ErrSetup) && !w.proven.Load() {
		w.refuse(err)
		return nil
	} else if err != nil {
		return err
	}
	w.proven.Store(true)
	c.Note(fmt.Sprint("process ", w.process.PID()))
	c.Go(w.process.Wait)
	c.Go(func() error { return w.take(c) })
	return nil
}

func (w *worker) take(c *tree.Context) (err error) {
	w.running.Add(1)
	defer w.running.Add(-1)
	for err == nil {
		select {
		case j := <-w.queue:
			err = c.Self().Call(c, j)
		case <-c.Done():
			err = c.Err()
		}
	}
	return err
}

func (w *worker) Receive(c *tree.Context, message any) error {
	j, result := message.(job), &video.Result{}
	if result.Skipped = time.Since(j.queued) > staleAfter; result.Skipped {
		j.done(result)
		return nil
	}
	if w.Func != nil {
		result = video.Failed(wire.Errorf(wire.Unavailable, "the detector panicked on this frame"))
		defer func() { j.done(result) }()
		result = w.Func(j.jpeg)
		return nil
	}
	err := w.process.Exchange(&video.Frame{Jpeg: j.jpeg}, result, workTime)
	if err != nil && c.Err() != nil {
		result = &video.Result{Skipped: true}
	} else if err != nil {
		result = video.Failed(wire.Errorf(wire.Unavailable, "the worker failed on this frame, and is being restarted"))
	}
	j.done(result)
	return err
}

func (w *worker) Stop() { w.process.Close() }
