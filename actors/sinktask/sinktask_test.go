package sinktask

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"troupe/codecs/stored"
	"troupe/connectors"
	"troupe/engine/plan"
	"troupe/internal/actortest"
	"troupe/storage/log"
)

const consumerPath = "/node/copy/owned/0"

var errUnavailable = errors.New("the destination is unavailable")

// fakeSink records what happens to it as events: a written value, "undelivered:VALUE" or "closed".
type fakeSink struct {
	info        connectors.SinkInfo
	destination string

	mu sync.Mutex
	// failures has, by a record's value, the errors that its next writes return.
	failures    map[string][]error
	events      []string
	retractions [][2]int64
}

func (s *fakeSink) Describe() connectors.SinkInfo        { return s.info }
func (s *fakeSink) Open() (connectors.SinkWriter, error) { return s, nil }
func (s *fakeSink) GetDestination() string               { return s.destination }

func (s *fakeSink) Write(_ context.Context, _ int32, records []log.Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, record := range records {
		value := string(record.Value)
		failures := s.failures[value]
		if len(failures) > 0 {
			s.failures[value] = failures[1:]
			return failures[0]
		}
		s.events = append(s.events, value)
	}
	return nil
}

func (s *fakeSink) Close() error {
	s.addEvent("closed")
	return nil
}

func (s *fakeSink) RetractBefore(_ context.Context, arrivedBefore, windowsFrom time.Time, _ *slog.Logger) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retractions = append(s.retractions, [2]int64{arrivedBefore.UnixNano(), windowsFrom.UnixNano()})
	return nil
}

func (s *fakeSink) addEvent(event string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, event)
}

func (s *fakeSink) listEvents() any {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.events)
}

func (s *fakeSink) listRetractions() any {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.retractions)
}

type harness struct {
	*actortest.Harness
	sink *fakeSink
}

func newHarness(t *testing.T) harness {
	t.Parallel()
	info := connectors.SinkInfo{Kind: "sink", Name: "copy", Topic: log.Topic{Name: "events", Partitions: 1}}
	return harness{actortest.New(t), &fakeSink{info: info, failures: map[string][]error{}}}
}

func (h harness) start() *Task {
	started, err := Start(h.Tree.Root, h.Log, h.sink)
	h.Must(err)
	return started
}

func (h harness) setExpiry(after time.Duration) {
	logUndelivered := func(_ *slog.Logger, record log.Record, _ error) {
		h.sink.addEvent("undelivered:" + string(record.Value))
	}
	h.sink.info.Expiry = &connectors.Expiry{After: after, LogUndelivered: logUndelivered}
}

func (h harness) awaitPosition(started *Task, expected int64) {
	h.Helper()
	h.WaitUntil(func() any {
		offsets, err := h.Log.Positions(h.Context(), started.Group.Name, "events")
		h.Must(err)
		return offsets
	}, map[int32]int64{0: expected})
}

func TestASinkResumesFromThePositionOfItsDestination(t *testing.T) {
	h := newHarness(t)
	h.Append("events", "a", "b")
	started := h.start()
	h.Expect(started.Group.Name, "troupe.sink.copy.e3b0c442") // stored positions are found by it
	h.awaitPosition(started, 2)
	h.Expect(started.Failing(), false)
	started.Stop(t.Context())

	h.Append("events", "c")
	started = h.start()
	h.awaitPosition(started, 3)
	started.Stop(t.Context())

	h.sink.destination = "another table"
	h.start()
	h.WaitUntil(h.sink.listEvents, "[a b closed c closed a b c]")
}

func TestWithNoExpiryAFailedBatchIsWrittenAgainWhateverTheError(t *testing.T) {
	h := newHarness(t)
	h.sink.failures["b"] = []error{errUnavailable, &connectors.PermanentError{Err: errUnavailable}}
	h.Append("events", "a", "b", "c")
	started := h.start()
	h.awaitPosition(started, 3)
	h.Expect(h.sink.listEvents(), "[a a a b c]")
	h.Expect(h.DescribeActor(consumerPath).LastFailure, errUnavailable)
	h.Expect(started.Failing(), true)
}

func TestWithAnExpiryOnlyTheFailedRecordIsRetried(t *testing.T) {
	h := newHarness(t)
	h.setExpiry(time.Hour)
	h.sink.failures["b"] = []error{errUnavailable}
	h.sink.failures["c"] = []error{&connectors.PermanentError{Err: errUnavailable}}
	h.Append("events", "a", "b", "c", "d")
	started := h.start()
	h.awaitPosition(started, 4)
	h.Expect(h.sink.listEvents(), "[a b undelivered:c d]")
	h.Expect(h.DescribeActor(consumerPath).Restarts, 0)
	h.Expect(started.Failing(), true)
}

func TestAnExpiredRecordIsTriedOnce(t *testing.T) {
	h := newHarness(t)
	h.setExpiry(time.Nanosecond)
	h.sink.failures["a"] = []error{errUnavailable}
	h.Append("events", "a", "b")
	h.awaitPosition(h.start(), 2)
	h.Expect(h.sink.listEvents(), "[undelivered:a b]")
}

func TestStoppingDuringRetriesKeepsTheRecord(t *testing.T) {
	h := newHarness(t)
	h.setExpiry(time.Hour)
	h.sink.failures["a"] = slices.Repeat([]error{errUnavailable}, 1000)
	h.Append("events", "a")
	started := h.start()
	h.WaitUntil(func() any { return started.Failing() }, true)
	started.Stop(t.Context())
	clear(h.sink.failures)
	h.awaitPosition(h.start(), 1)
	h.Expect(h.sink.listEvents(), "[closed a]")
}

func TestLookbackAppliesOnlyToTheFirstStart(t *testing.T) {
	h := newHarness(t)
	h.sink.info.Lookback = time.Nanosecond
	h.Append("events", "before the first start")
	started := h.start()
	h.awaitPosition(started, 1)
	started.Stop(t.Context())
	h.Append("events", "a")
	h.awaitPosition(h.start(), 2)
	h.Expect(h.sink.listEvents(), "[closed a]")
}

func TestDeletedRecordsStopASinkUnlessItHasAnExpiry(t *testing.T) {
	h := newHarness(t)
	started := h.start()
	h.WaitUntil(func() any { return started.Joined() }, true)
	h.awaitPosition(started, 0)
	started.Stop(t.Context())
	h.Append("events", "a", "b", "c")
	h.Must(h.Log.Trim(t.Context(), "events", 0, 2))

	started = h.start()
	h.WaitUntil(func() any {
		return strings.Contains(h.DescribeActor(consumerPath).LastFailure, "troupe reset sink.copy")
	}, true)
	started.Stop(t.Context())

	h.setExpiry(time.Hour)
	started = h.start()
	h.awaitPosition(started, 3)
	h.Expect(h.sink.listEvents(), "[closed closed c]")
	h.Expect(started.Failing(), true)
}

func TestResultsOfAnEarlierBuildAreRetractedOnceTheNewOneStarts(t *testing.T) {
	h := newHarness(t)
	h.sink.info.Pipeline = &plan.Plan{Definition: "new"}
	h.sink.info.Pipeline.Name = "sales"
	h.AppendBuild("sales", &stored.Pipeline{Generation: "1", Definition: "old"})
	h.Append("events", "old result")
	started := h.start()
	h.awaitPosition(started, 1)
	h.Expect(h.sink.listRetractions(), "[]")

	made := time.Now().Truncate(time.Microsecond).UnixNano()
	h.AppendBuild("sales", &stored.Pipeline{
		Previous: "1", Generation: "2", Definition: "new", Made: made, WholeFrom: 60, ResultsFrom: []int64{1},
	})
	h.WaitUntil(h.sink.listRetractions, [][2]int64{{made, 60}})
	started.Stop(t.Context())
	h.Expect(h.Tree.Find("/node/copy@reconciler") == nil, true)
}
