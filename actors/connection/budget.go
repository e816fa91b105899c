package connection

import (
	"bytes"
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sync/semaphore"

	"troupe/codecs/wire"
)

const (
	// StallTimeout is how long a client may pause in the middle of a request body or a message.
	StallTimeout = 15 * time.Second
	// unbudgetedBytes is the size up to which an input reserves nothing, so that it never waits behind large ones.
	unbudgetedBytes = 16 << 10
	// reservationTimeout breaks the deadlock of readers that each hold a part of the budget and wait for more.
	reservationTimeout = 10 * time.Second
)

// ErrBudgetExhausted is the error of a reader that has waited reservationTimeout for memory.
var ErrBudgetExhausted error = wire.Errorf(wire.Unavailable, "the node is busy with other large bodies and messages")

// Budget bounds the memory of all request bodies and WebSocket messages that a node holds at once.
type Budget struct{ bytes *semaphore.Weighted }

// NewBudget returns a budget of size bytes.
func NewBudget(size int64) *Budget { return &Budget{semaphore.NewWeighted(size)} }

// Read reads input to its end, or up to one byte past limit. size is its length, or -1 if that is unknown.
// The data's memory stays reserved until release is called, which it must be even after an error.
//
// It reserves in steps, each once the last is filled, so that clients that send only a header cannot hold the budget.
func (b *Budget) Read(ctx context.Context, input io.Reader, size, limit int64) (data []byte, release func(), err error) {
	var reserved int64
	release = func() {
		if reserved > 0 {
			b.bytes.Release(reserved)
		}
	}
	maxSize := limit
	if size >= 0 {
		maxSize = min(size, limit)
	}
	var buffer bytes.Buffer
	for _, step := range [...]int64{unbudgetedBytes, max(limit/16, unbudgetedBytes), limit} {
		step = min(step, maxSize)
		if step > unbudgetedBytes {
			err = b.reserve(ctx, step-reserved)
			if err != nil {
				return nil, release, err
			}
			reserved = step
		}
		if size >= 0 {
			buffer.Grow(int(step) + 1 + bytes.MinRead - buffer.Len())
		}
		_, err = buffer.ReadFrom(io.LimitReader(input, step+1-int64(buffer.Len())))
		if err != nil || int64(buffer.Len()) <= step || step == maxSize {
			break
		}
	}
	return buffer.Bytes(), release, err
}

func (b *Budget) reserve(ctx context.Context, size int64) error {
	if b.bytes.TryAcquire(size) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, reservationTimeout)
	defer cancel()
	if b.bytes.Acquire(ctx, size) != nil {
		return ErrBudgetExhausted
	}
	return nil
}

// stallReader fails with os.ErrDeadlineExceeded once its input has given no byte for StallTimeout.
type stallReader struct {
	input       io.Reader
	setDeadline func(time.Time) error
	// isWaiting means that the last read gave nothing, as between the frames of a message, so its deadline stands.
	isWaiting bool
}

// NewStallReader limits input's pauses to StallTimeout. setDeadline sets the read deadline of input's connection.
func NewStallReader(input io.Reader, setDeadline func(time.Time) error) io.Reader {
	return &stallReader{input: input, setDeadline: setDeadline}
}

func (r *stallReader) Read(p []byte) (int, error) {
	if !r.isWaiting {
		_ = r.setDeadline(time.Now().Add(StallTimeout)) // fails only on a closed connection, as the read then does
	}
	n, err := r.input.Read(p)
	r.isWaiting = n == 0
	if errors.Is(err, io.EOF) { // the connection lives on
		_ = r.setDeadline(time.Time{})
	}
	return n, err
}
