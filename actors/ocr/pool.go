package ocr

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"troupe/actors/tree"
	"troupe/actors/worker"
	"troupe/codecs/picture"
	"troupe/codecs/wire"
)

// Tesseract looks for a cancellation between words. A process that is still laying the page out by this time is killed.
const cancelGrace = 200 * time.Millisecond

// pool is this node's workers. The queue lets no more jobs through than there are of them.
type pool struct {
	size      int
	program   string
	languages []string
	jobs      chan *job
	proven    atomic.Bool
	refuse    func(error)
}

type job struct {
	ctx     context.Context
	work    *picture.Job
	reading picture.Reading
	done    chan error
}

// read returns only once the work has stopped.
func (p *pool) read(ctx context.Context, work *picture.Job) (result Result, err error) {
	j := &job{ctx: ctx, work: work, done: make(chan error, 1)}
	select {
	case p.jobs <- j:
	case <-ctx.Done():
		return result, ctx.Err()
	}
	if err := <-j.done; err != nil {
		return result, errors.New("the worker failed on this picture, and is being restarted")
	} else if j.reading.Code != "" {
		return result, &wire.APIError{Code: j.reading.Code, Message: j.reading.Message}
	}
	result = Result{Text: j.reading.Text, Words: make([]Word, len(j.reading.Words))}
	for i, w := range j.reading.Words {
		result.Words[i] = Word{w.Text, w.Confidence, w.Box}
	}
	return result, nil
}

type staff struct {
	tree.Idle
	*pool
}

func (s staff) Start(c *tree.Context) error {
	for i := range s.size {
		c.Spawn(tree.Spec{Name: strconv.Itoa(i), Kind: "worker", Inline: true, New: func() tree.Actor { return &reader{pool: s.pool} }})
	}
	return nil
}

type reader struct {
	*pool
	process *worker.Process
	ended   chan error
}

func (r *reader) Start(c *tree.Context) error {
	if err := r.launch(c); errors.Is(err, worker.ErrSetup) && !r.proven.Load() {
		r.refuse(fmt.Errorf("OCR %w", err))
		return nil
	} else if err != nil {
		return err
	}
	r.proven.Store(true)
	c.Go(func() (err error) {
		for err == nil {
			select {
			case j := <-r.jobs:
				if err = c.Self().Call(context.Background(), j); errors.Is(err, tree.ErrStopped) {
					j.done <- err
				}
			case err = <-r.ended:
			case <-c.Done():
				err = c.Err()
			}
		}
		return err
	})
	return nil
}

func (r *reader) launch(c *tree.Context) (err error) {
	if r.process, err = worker.Start(c, r.program, worker.Lowest, &picture.Job{Languages: r.languages}, &picture.Reading{}); err == nil {
		process, ended := r.process, make(chan error, 1)
		go func() { ended <- process.Wait() }()
		r.ended = ended
		c.Note(fmt.Sprint("process ", process.PID()))
	}
	return err
}

func (r *reader) Receive(c *tree.Context, message any) error {
	j := message.(*job)
	err := r.process.ExchangeUntil(j.ctx, j.work, &picture.Job{Cancel: true}, &j.reading, cancelGrace)
	if j.done <- err; err != nil && j.ctx.Err() != nil && c.Err() == nil { // that is no fault of the worker's, so it has no back-off
		r.process.Close()
		return r.launch(c)
	}
	return err
}

func (r *reader) Stop() { r.process.Close() }
