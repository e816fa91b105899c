package sourcetask

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"troupe/actors/task"
	"troupe/actors/tree"
	"troupe/codecs/stored"
	"troupe/connectors"
	"troupe/engine/plan"
	"troupe/internal/actortest"
	"troupe/storage/log"
)

const readerPath = "/node/orders/owned/fake"

// fakeSource hands each run to the test, which then acts as the reader.
type fakeSource struct {
	info                   connectors.SourceInfo
	openFailures           atomic.Int64 // how many more calls of Open fail
	openCount, closedCount atomic.Int64
	runs                   chan *run
}

type run struct {
	connectors.Output
	checkpoint []stored.Entry
	// exit takes the function whose result Run returns.
	exit chan func() error
}

func (s *fakeSource) Describe() connectors.SourceInfo { return s.info }

func (s *fakeSource) Open(context.Context) (connectors.SourceReader, error) {
	if s.openFailures.Add(-1) >= 0 {
		return nil, errors.New("connection refused")
	}
	s.openCount.Add(1)
	return s, nil
}

func (s *fakeSource) Run(ctx context.Context, checkpoint []stored.Entry, out connectors.Output) error {
	r := &run{Output: out, checkpoint: checkpoint, exit: make(chan func() error, 1)}
	s.runs <- r
	select {
	case exit := <-r.exit:
		return exit()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *fakeSource) Close() error {
	s.closedCount.Add(1)
	return nil
}

type harness struct {
	*actortest.Harness
	source *fakeSource
}

func newHarness(t *testing.T, partitionCount int) harness {
	topic := log.Topic{Name: "rows", Partitions: partitionCount}
	info := connectors.SourceInfo{Name: "orders", Kind: "fake", Topic: topic, Sender: "table orders"}
	return harness{actortest.New(t), &fakeSource{info: info, runs: make(chan *run, 10)}}
}

func (h harness) start() *task.Task {
	started, err := Start(h.Tree.Root, h.Log, h.source)
	h.Must(err)
	return started
}

func (h harness) awaitRun() *run {
	h.Helper()
	select {
	case r := <-h.source.runs:
		return r
	case <-time.After(20 * time.Second):
		h.Fatal("no reader has started")
		return nil
	}
}

func newEntry(key, value string) stored.Entry {
	return stored.Entry{Key: []byte(key), Value: []byte(value)}
}

func TestAFailedReaderResumesFromItsLastCommit(t *testing.T) {
	for expectedFailure, exit := range map[string]func() error{
		"connection reset":                              func() error { return errors.New("connection reset") },
		"panic: index is -1":                            func() error { panic("index is -1") },
		"the source's reader returned without an error": func() error { return nil },
	} {
		t.Run(expectedFailure, func(t *testing.T) {
			h := newHarness(t, 1)
			started := h.start()
			first := h.awaitRun()
			h.Expect(len(first.checkpoint), 0)
			first.Emit([]byte("k"), []byte("a"))
			h.Must(first.Commit(t.Context(), newEntry("position", "1"), newEntry("obsolete", "x")))
			first.Emit([]byte("k"), []byte("b"))
			h.Must(first.Commit(t.Context(), newEntry("position", "2"), stored.Entry{Key: []byte("obsolete")}))
			first.Emit([]byte("k"), []byte("uncommitted"))
			first.exit <- exit

			second := h.awaitRun()
			h.Expect(second.checkpoint, []stored.Entry{newEntry("position", "2")})
			second.Emit([]byte("k"), []byte("c"))
			h.Must(second.Commit(t.Context()))
			h.Expect(h.ListValues("rows"), "[a b c]")
			h.Expect(h.DescribeActor(readerPath).LastFailure, expectedFailure)
			h.Expect(started.Failing(), true)
			h.Expect(h.source.closedCount.Load(), 1)
		})
	}
}

func TestOpenIsRetriedAndStopClosesTheReader(t *testing.T) {
	h := newHarness(t, 1)
	h.source.openFailures.Store(2)
	started := h.start()
	r := h.awaitRun()
	r.SetStatus("loading")
	info := h.DescribeActor(readerPath)
	h.Expect([]any{info.Kind, info.Restarts, info.Note}, "[fake 2 loading]")
	h.Expect(started.Group.Name, "troupe.source.orders") // stored checkpoints are found by it
	h.Must(r.Commit(t.Context(), newEntry("position", "1")))
	started.Stop(t.Context())
	h.Expect([]int64{h.source.openCount.Load(), h.source.closedCount.Load()}, "[1 1]")

	h.start()
	h.Expect(h.awaitRun().checkpoint, []stored.Entry{newEntry("position", "1")})
}

func TestAStoppedReaderCannotCommit(t *testing.T) {
	h := newHarness(t, 1)
	started := h.start()
	first := h.awaitRun()
	started.Stop(t.Context())
	first.Emit([]byte("k"), []byte("a"))
	h.Expect(first.Commit(t.Context(), newEntry("position", "1")), tree.ErrStopped)

	h.start()
	h.Expect(len(h.awaitRun().checkpoint), 0)
	h.Expect(h.ListValues("rows"), "[]")
}

func TestAFailedCommitStoresNoCheckpointAndRestartsTheReader(t *testing.T) {
	h := newHarness(t, 1)
	h.start()
	first := h.awaitRun()
	first.Emit([]byte("k"), []byte("a"))
	h.Must(h.Log.Drop(t.Context(), log.Group{Name: "other", Stateful: "rows"})) // deletes the topic
	h.Expect(errors.Is(first.Commit(t.Context(), newEntry("position", "1")), log.ErrNoTopic), true)

	h.Expect(len(h.awaitRun().checkpoint), 0)
	h.Expect(errors.Is(first.Commit(t.Context()), log.ErrNoTopic), true) // although its successor could commit
	h.Expect(h.ListValues("rows"), "[]")
}

func TestEmitCopiesRecordsAndPartitionsThemByKey(t *testing.T) {
	h := newHarness(t, 3)
	h.start()
	r := h.awaitRun()
	var buffer []byte
	for i := range 30 {
		buffer = fmt.Appendf(buffer[:0], "%02d", i)
		r.Emit(buffer, buffer)
	}
	h.Must(r.Commit(t.Context()))
	records := h.ListRecords("rows")
	expectedEnds := make([]int64, 3)
	keys := map[string]bool{}
	for _, record := range records {
		h.Expect(record.Value, record.Key)
		h.Expect(record.Partition, new(log.Partitioner).Of([]byte(record.Key), 3))
		h.Expect(string(record.Sender), "table orders")
		expectedEnds[record.Partition]++
		keys[record.Key] = true
	}
	h.Expect(len(keys), 30)
	ends, err := r.FetchEndOffsets(t.Context())
	h.Must(err)
	h.Expect(ends, expectedEnds)
}

func TestABatchIsFullByRecordsOrByBytes(t *testing.T) {
	h := newHarness(t, 1)
	h.start()
	r := h.awaitRun()
	for valueSize, expectedCount := range map[int]int{1: maxBatchRecords, maxBatchBytes / 8: 8} {
		recordCount := 0
		for ; !r.IsFull(); recordCount++ {
			r.Emit([]byte("k"), []byte(strings.Repeat("x", valueSize)))
		}
		h.Expect(recordCount, expectedCount)
		h.Must(r.Commit(t.Context()))
	}
}

func TestASnapshotIsNeededOnceForAPipelineThatStartsAfterRetention(t *testing.T) {
	h := newHarness(t, 1)
	for _, name := range []string{"complete", "trimmed"} {
		pipeline := &plan.Plan{Definition: "new"}
		pipeline.Name = name
		h.source.info.UpsertPipelines = append(h.source.info.UpsertPipelines, pipeline)
	}
	h.start()
	r := h.awaitRun()
	expectSnapshot := func(expected bool) {
		t.Helper()
		needsSnapshot, err := r.NeedsSnapshot(t.Context(), []int64{10})
		h.Must(err)
		h.Expect(needsSnapshot, expected)
	}
	h.AppendBuild("complete", &stored.Pipeline{Generation: "1", Definition: "new", InputFrom: []int64{10}})
	h.AppendBuild("trimmed", &stored.Pipeline{Generation: "1", Definition: "old", InputFrom: []int64{11}})
	expectSnapshot(false)
	h.AppendBuild("trimmed", &stored.Pipeline{Previous: "1", Generation: "2", Definition: "new", InputFrom: []int64{11}})
	expectSnapshot(true)
	expectSnapshot(false)
}
