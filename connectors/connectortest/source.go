package connectortest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"troupe/codecs/stored"
	"troupe/connectors"
	"troupe/internal/testutil"
)

// SourceFixture is a source that has no data yet, and the means to change its data.
type SourceFixture struct {
	Source connectors.Source
	Server
	// Put inserts or updates a row.
	Put func(id int, value string)
	// Delete is nil if the external system has no deletions.
	Delete func(id int)
	// Decode returns the row that a record is for. value is empty for a deletion.
	Decode func(record stored.Entry) (id int, value string)
}

// RunSource tests a source. It calls newFixture once for each case.
func RunSource(t *testing.T, newFixture func(t *testing.T) SourceFixture) {
	newHarness := func(t *testing.T) *sourceHarness {
		topic := &memoryTopic{checkpoint: map[string][]byte{}}
		return &sourceHarness{SourceFixture: newFixture(t), t: t, topic: topic, expected: map[int][]string{}}
	}
	t.Run("outage", func(t *testing.T) { testSourceOutage(newHarness(t)) })
	for name, test := range map[string]func(*sourceHarness){
		"snapshot and changes":     testSnapshotAndChanges,
		"resume from a checkpoint": testResume,
		"lost commits":             func(h *sourceHarness) { testFailedCommits(h, false) },
		"unconfirmed commits":      func(h *sourceHarness) { testFailedCommits(h, true) },
		"cancellation in a commit": testSourceCancellation,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newHarness(t))
		})
	}
}

func testSnapshotAndChanges(h *sourceHarness) {
	h.putRows(0, 20)
	stop := h.start(commitNormally)
	h.awaitRecords()
	if h.topic.getMaxBatchSize() > batchLimit {
		h.t.Errorf("a commit had %d records, and the output was full at %d", h.topic.getMaxBatchSize(), batchLimit)
	}
	h.putRows(15, 25)
	h.deleteRow(3)
	h.awaitRecords()
	h.putRows(3, 4)
	h.awaitRecords()
	stop()
}

func testResume(h *sourceHarness) {
	h.putRows(0, 10)
	for round := range 2 {
		stop := h.start(commitNormally)
		h.awaitRecords()
		stop()
		h.putRows(8+4*round, 14+4*round)
	}
	h.deleteRow(1)
	stop := h.start(commitNormally)
	h.awaitRecords()
	stop()
}

// testFailedCommits fails commit n of run n, since a source may need several commits in a row to make progress.
// It also finds a source that acknowledges data upstream before it is committed, since that is not delivered again.
func testFailedCommits(h *sourceHarness, isStored bool) {
	errInjected := errors.New("an injected commit failure")
	var failureCount atomic.Int64
	failOneCommit := func(_ context.Context, number int, store func()) error {
		if int64(number) <= failureCount.Load() {
			store()
			return nil
		}
		if isStored {
			store()
		}
		return errInjected
	}
	h.putRows(0, 20)
	ctx, cancel := context.WithCancel(h.t.Context())
	defer cancel()
	result := h.runAsync(func() error {
		for {
			err := h.run(ctx, failOneCommit)
			if !errors.Is(err, errInjected) {
				return err
			}
			failureCount.Add(1)
		}
	})
	h.awaitRecords()
	h.putRows(10, 30)
	h.awaitRecords()
	h.expectCancellation(cancel, result)
	if failureCount.Load() == 0 {
		h.t.Error("no run returned the error of its failed commit")
	}
}

func testSourceOutage(h *sourceHarness) {
	h.putRows(0, 10)
	result := h.runAsync(func() error { return h.run(h.t.Context(), commitNormally) })
	h.awaitRecords()
	h.Stop()
	h.expectOutageError(h.t, awaitResult(h.t, result, convergenceTimeout))
	result = h.runAsync(func() error { return h.run(h.t.Context(), commitNormally) })
	h.expectOutageError(h.t, awaitResult(h.t, result, convergenceTimeout))
	h.Start()
	h.putRows(5, 15)
	stop := h.start(commitNormally)
	h.awaitRecords()
	stop()
}

func testSourceCancellation(h *sourceHarness) {
	h.putRows(0, 20)
	isBlocked := make(chan error, 1)
	stop := h.start(func(ctx context.Context, number int, store func()) error {
		if number == 1 {
			store()
			return nil
		}
		isBlocked <- nil
		<-ctx.Done()
		return ctx.Err()
	})
	must(h.t, awaitResult(h.t, isBlocked, convergenceTimeout))
	stop()
	stop = h.start(commitNormally)
	h.awaitRecords()
	stop()
}

// sourceHarness changes each row at most once between two calls of awaitRecords, so a source that conflates changes
// must still emit them all.
type sourceHarness struct {
	SourceFixture
	t     *testing.T
	topic *memoryTopic
	// expected has the values of each row's records, in order.
	expected map[int][]string
}

// putRows gives a new value to the rows with ids in [from, to).
func (h *sourceHarness) putRows(from, to int) {
	for id := from; id < to; id++ {
		value := "v" + strconv.Itoa(len(h.expected[id]))
		h.Put(id, value)
		h.expected[id] = append(h.expected[id], value)
	}
}

func (h *sourceHarness) deleteRow(id int) {
	if h.Delete != nil {
		h.Delete(id)
		h.expected[id] = append(h.expected[id], "")
	}
}

func commitNormally(_ context.Context, _ int, store func()) error {
	store()
	return nil
}

// run is one incarnation of the source, from the last checkpoint.
func (h *sourceHarness) run(ctx context.Context, hook commitHook) error {
	reader, err := h.Source.Open(ctx)
	if err != nil {
		return err
	}
	defer reader.Close()
	out := &memoryOutput{t: h.t, topic: h.topic, hook: hook}
	err = reader.Run(ctx, h.topic.listCheckpoint(), out)
	out.isClosed = true
	return err
}

// runAsync is callAsync for a call that ends with the test's context, and that the test's cleanup waits for.
func (h *sourceHarness) runAsync(call func() error) <-chan error {
	done := make(chan error)
	h.t.Cleanup(func() { _ = awaitResult(h.t, done, cancellationTimeout) })
	return callAsync(func() error {
		defer close(done)
		return call()
	})
}

// start runs the source until stop is called.
func (h *sourceHarness) start(hook commitHook) (stop func()) {
	ctx, cancel := context.WithCancel(h.t.Context())
	result := h.runAsync(func() error { return h.run(ctx, hook) })
	return func() { h.expectCancellation(cancel, result) }
}

// expectCancellation also checks that the run has committed nothing but expected records.
func (h *sourceHarness) expectCancellation(cancel func(), result <-chan error) {
	h.t.Helper()
	select {
	case err := <-result:
		h.t.Fatalf("Run returned before it was canceled: %v", err)
	default:
	}
	cancel()
	if awaitResult(h.t, result, cancellationTimeout) == nil {
		h.t.Error("Run returned nil")
	}
	for id, values := range h.listValues() {
		if len(values) > len(h.expected[id]) {
			h.t.Errorf("row %d has the records %q, expected %q", id, values, h.expected[id])
		}
	}
}

func (h *sourceHarness) listValues() map[int][]string {
	values := map[int][]string{}
	for _, record := range h.topic.listRecords() {
		id, value := h.Decode(record)
		values[id] = append(values[id], value)
	}
	return values
}

// awaitRecords waits until the topic has each change exactly once, in order for each row.
func (h *sourceHarness) awaitRecords() {
	h.t.Helper()
	must(h.t, testutil.Await(convergenceTimeout, func() error {
		actual := h.listValues()
		if !maps.EqualFunc(actual, h.expected, slices.Equal) {
			return fmt.Errorf("the topic has %v, expected %v", actual, h.expected)
		}
		return nil
	}))
}
