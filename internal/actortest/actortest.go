// Package actortest runs actors on an embedded log, in the test's own process.
package actortest

import (
	"bytes"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"troupe/actors/tree"
	"troupe/codecs/stored"
	"troupe/internal/testutil"
	"troupe/storage/log"
	"troupe/storage/log/embedded"
)

// NodeName is the name of every harness's node.
const NodeName = "test"

const waitTimeout = 20 * time.Second

// Harness is an actor tree and a log, which stop when the test ends. Its methods fail the test on an error.
type Harness struct {
	*testing.T
	Tree   *tree.Tree
	Log    log.Log
	Logger *slog.Logger
}

// New returns a harness whose log is empty.
func New(t *testing.T) *Harness {
	h := &Harness{T: t, Logger: slog.New(slog.DiscardHandler)}
	l, err := embedded.Open(t.TempDir(), h.Logger)
	h.Must(err)
	h.Log = l
	h.Tree = tree.New(tree.NewSystem(), NodeName, h.Logger)
	t.Cleanup(func() {
		h.Tree.Stop()
		h.Must(l.Close())
	})
	return h
}

// Must fails the test if err is not nil.
func (h *Harness) Must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

// Expect compares the printed forms of actual and expected.
func (h *Harness) Expect(actual, expected any) {
	h.Helper()
	h.Must(compare(actual, expected))
}

// WaitUntil is Expect for a value that getActual will return soon.
func (h *Harness) WaitUntil(getActual func() any, expected any) {
	h.Helper()
	h.Must(testutil.Await(waitTimeout, func() error { return compare(getActual(), expected) }))
}

func compare(actual, expected any) error {
	if fmt.Sprint(actual) != fmt.Sprint(expected) {
		return fmt.Errorf("got %v, expected %v", actual, expected)
	}
	return nil
}

// Append adds records with these values to a topic's first partition. A missing topic is made with one partition.
func (h *Harness) Append(topic string, values ...string) {
	h.Helper()
	_, err := h.Log.Ensure(h.Context(), log.Topic{Name: topic, Partitions: 1})
	h.Must(err)
	write := log.Write{Topic: topic}
	for _, value := range values {
		write.Entries = append(write.Entries, stored.Entry{Value: []byte(value)})
	}
	h.Must(h.Log.Append(h.Context(), write))
}

// AppendBuild stores a build of a pipeline, as the pipeline does when it starts with a new definition.
func (h *Harness) AppendBuild(pipeline string, build *stored.Pipeline) {
	h.Helper()
	topic, err := h.Log.Ensure(h.Context(), log.Topic{Name: log.InternalPrefix + "pipelines", Partitions: 1})
	h.Must(err)
	build.Version = stored.Version
	entry := stored.Entry{Key: []byte(pipeline), Value: stored.Append(nil, build)}
	h.Must(h.Log.Append(h.Context(), log.Write{Topic: topic.Name, Entries: []stored.Entry{entry}}))
}

// Record is a copy of a log.Record.
type Record struct {
	Partition  int32
	Key, Value string
	Sender     []byte
}

// ListRecords returns a topic's records, one partition after another.
func (h *Harness) ListRecords(topic string) (records []Record) {
	h.Helper()
	h.Must(log.ScanAll(h.Context(), h.Log, topic, func(partition int32, r *log.Record) error {
		records = append(records, Record{partition, string(r.Key), string(r.Value), bytes.Clone(r.Sender)})
		return nil
	}))
	return records
}

// ListValues returns the values of ListRecords.
func (h *Harness) ListValues(topic string) (values []string) {
	h.Helper()
	for _, record := range h.ListRecords(topic) {
		values = append(values, record.Value)
	}
	return values
}

// DescribeActor returns the zero value if there is no actor at path.
func (h *Harness) DescribeActor(path string) tree.Info {
	info, _ := h.Tree.Describe(tree.Query{Path: path})
	return info
}
