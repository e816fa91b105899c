package connectortest

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"testing"
	"time"

	"troupe/codecs/stored"
	"troupe/connectors"
	"troupe/storage/log"
)

// SinkFixture is a sink whose destination is empty, and the means to read that.
type SinkFixture struct {
	Sink connectors.Sink
	Server
	// NewEntry returns the same new record for the same id.
	NewEntry func(id int) stored.Entry
	// ListIDs returns the ids of the records in the destination, in any order. If the sink's documentation tells
	// receivers to drop duplicates by an idempotency key, ListIDs does so.
	ListIDs func() []int
	// Block makes writes hang until unblock is called. It is called only after a write has succeeded.
	Block func() (unblock func())
}

// RunSink tests a sink. It calls newFixture once for each case.
func RunSink(t *testing.T, newFixture func(t *testing.T) SinkFixture) {
	newHarness := func(t *testing.T) *sinkHarness {
		return &sinkHarness{SinkFixture: newFixture(t), t: t, arrival: time.Now()}
	}
	t.Run("outage", func(t *testing.T) { testSinkOutage(newHarness(t)) })
	for name, test := range map[string]func(*sinkHarness){
		"redelivery":            testRedelivery,
		"concurrent partitions": testConcurrentPartitions,
		"record ownership":      testRecordOwnership,
		"cancellation":          testSinkCancellation,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newHarness(t))
		})
	}
}

// testRedelivery resumes from a position that lags, with other batch boundaries, as a node does after a crash.
func testRedelivery(h *sinkHarness) {
	first := h.openWriter()
	for range 2 {
		must(h.t, first.Write(h.t.Context(), 0, h.newRecords(0, 10)))
		h.expectIDsBelow(10)
	}
	second := h.openWriter()
	if first.GetDestination() != second.GetDestination() {
		h.t.Errorf("the destination changed from %q to %q", first.GetDestination(), second.GetDestination())
	}
	must(h.t, second.Write(h.t.Context(), 0, h.newRecords(5, 15)))
	h.expectIDsBelow(15)
}

func testConcurrentPartitions(h *sinkHarness) {
	const partitionCount, recordCount = 4, 10
	writer := h.openWriter()
	var results []<-chan error
	for partition := range partitionCount {
		records := h.newRecords(partition*recordCount, (partition+1)*recordCount)
		results = append(results, callAsync(func() error { return writer.Write(h.t.Context(), int32(partition), records) }))
	}
	for _, result := range results {
		must(h.t, awaitResult(h.t, result, convergenceTimeout))
	}
	h.expectIDsBelow(partitionCount * recordCount)
}

// testRecordOwnership overwrites the records after Write, as the log's reader does.
func testRecordOwnership(h *sinkHarness) {
	records := h.newRecords(0, 10)
	must(h.t, h.openWriter().Write(h.t.Context(), 0, records))
	if !reflect.DeepEqual(records, h.newRecords(0, 10)) {
		h.t.Error("Write modified its records")
	}
	for _, record := range records {
		clear(record.Key)
		clear(record.Value)
	}
	h.expectIDsBelow(10)
}

func testSinkOutage(h *sinkHarness) {
	writer := h.openWriter()
	must(h.t, writer.Write(h.t.Context(), 0, h.newRecords(0, 5)))
	h.Stop()
	openedInOutage := h.openWriter()
	for _, w := range []connectors.SinkWriter{writer, openedInOutage} {
		err := w.Write(h.t.Context(), 0, h.newRecords(5, 10))
		h.expectOutageError(h.t, err)
		_, isPermanent := errors.AsType[*connectors.PermanentError](err)
		if isPermanent {
			h.t.Errorf("an outage was reported as permanent: %v", err)
		}
	}
	h.Start()
	must(h.t, writer.Write(h.t.Context(), 0, h.newRecords(5, 10)))
	must(h.t, openedInOutage.Write(h.t.Context(), 0, h.newRecords(10, 15)))
	h.expectIDsBelow(15)
}

func testSinkCancellation(h *sinkHarness) {
	writer := h.openWriter()
	must(h.t, writer.Write(h.t.Context(), 0, h.newRecords(0, 5)))
	unblock := h.Block()
	ctx, cancel := context.WithTimeout(h.t.Context(), 200*time.Millisecond)
	defer cancel()
	result := callAsync(func() error { return writer.Write(ctx, 0, h.newRecords(5, 10)) })
	if awaitResult(h.t, result, cancellationTimeout) == nil {
		h.t.Error("Write returned nil while the destination was blocked")
	}
	unblock()
	must(h.t, writer.Write(h.t.Context(), 0, h.newRecords(5, 10)))
	h.expectIDsBelow(10)
}

type sinkHarness struct {
	SinkFixture
	t       *testing.T
	arrival time.Time // of every record
}

func (h *sinkHarness) openWriter() connectors.SinkWriter {
	h.t.Helper()
	writer, err := h.Sink.Open()
	must(h.t, err)
	h.t.Cleanup(func() { must(h.t, writer.Close()) })
	return writer
}

// newRecords returns the records with ids in [from, to). A record's offset is its id.
func (h *sinkHarness) newRecords(from, to int) (records []log.Record) {
	for id := from; id < to; id++ {
		records = append(records, log.Record{Entry: h.NewEntry(id), Offset: int64(id), Arrival: h.arrival.UnixNano()})
	}
	return records
}

// expectIDsBelow checks that the destination has each id in [0, limit) exactly once. It does not wait.
func (h *sinkHarness) expectIDsBelow(limit int) {
	h.t.Helper()
	var expected []int
	for id := range limit {
		expected = append(expected, id)
	}
	actual := slices.Sorted(slices.Values(h.ListIDs()))
	if !slices.Equal(actual, expected) {
		h.t.Fatalf("the destination has the ids %v, expected %v", actual, expected)
	}
}
