package connectortest

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"

	"troupe/codecs/stored"
)

// batchLimit is small, so that a few rows take several commits.
const batchLimit = 4

// memoryTopic is a topic of one partition and a checkpoint. It outlives a source's runs.
type memoryTopic struct {
	mu           sync.Mutex
	records      []stored.Entry
	checkpoint   map[string][]byte
	maxBatchSize int
}

func (m *memoryTopic) commit(records, checkpoint []stored.Entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.records = append(m.records, records...)
	m.maxBatchSize = max(m.maxBatchSize, len(records))
	for _, entry := range checkpoint {
		if entry.Value == nil {
			delete(m.checkpoint, string(entry.Key))
		} else {
			m.checkpoint[string(entry.Key)] = bytes.Clone(entry.Value)
		}
	}
}

func (m *memoryTopic) listRecords() []stored.Entry {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.records)
}

func (m *memoryTopic) getMaxBatchSize() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.maxBatchSize
}

// listCheckpoint returns the entries in random order.
func (m *memoryTopic) listCheckpoint() (entries []stored.Entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, value := range m.checkpoint {
		entries = append(entries, stored.Entry{Key: []byte(key), Value: bytes.Clone(value)})
	}
	return entries
}

// commitHook replaces a run's commit with this number, counted from 1. It calls store to let the commit take effect.
type commitHook func(ctx context.Context, number int, store func()) error

// memoryOutput implements connectors.Output for one run. It has no lock, so the race detector finds concurrent use.
type memoryOutput struct {
	t           *testing.T
	topic       *memoryTopic
	hook        commitHook
	pending     []stored.Entry
	commitCount int
	// isClosed is set once a commit has failed or Run has returned.
	isClosed bool
}

func (o *memoryOutput) Emit(key, value []byte) {
	o.pending = append(o.pending, stored.Entry{Key: bytes.Clone(key), Value: bytes.Clone(value)})
}

func (o *memoryOutput) IsFull() bool { return len(o.pending) >= batchLimit }

func (o *memoryOutput) Commit(ctx context.Context, checkpoint ...stored.Entry) error {
	if o.isClosed {
		o.t.Error("Commit was called after a failed commit, or after Run had returned")
	}
	records := o.pending
	o.pending = nil
	o.commitCount++
	err := o.hook(ctx, o.commitCount, func() { o.topic.commit(records, checkpoint) })
	o.isClosed = err != nil
	return err
}

func (o *memoryOutput) FetchEndOffsets(context.Context) ([]int64, error) {
	return []int64{int64(len(o.topic.listRecords()))}, nil
}

func (*memoryOutput) NeedsSnapshot(context.Context, []int64) (bool, error) { return false, nil }

func (*memoryOutput) SetStatus(string) {}

func (*memoryOutput) Logger() *slog.Logger { return slog.New(slog.DiscardHandler) }
