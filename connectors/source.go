package connectors

import (
	"context"
	"log/slog"

	"troupe/codecs/stored"
	"troupe/engine/plan"
	"troupe/storage/log"
)

// Source is the configuration of an external system whose data goes to a topic. One node at a time reads it.
type Source interface {
	Describe() SourceInfo
	// Open connects, and validates the configuration against the external system. It is called again, with a
	// backoff, after any error of its own or of the reader.
	Open(ctx context.Context) (SourceReader, error)
}

// SourceInfo is what the runtime needs to know of a source.
type SourceInfo struct {
	// Name identifies the stored checkpoint.
	Name string
	// Kind is the name and the kind of the reader's actor in the admin tree.
	Kind  string
	Topic log.Topic
	// Sender is stored with each record.
	Sender string
	// UpsertPipelines read Topic, and need every row. See Output.NeedsSnapshot.
	UpsertPipelines []*plan.Plan
}

// SourceReader is one connection to a source.
type SourceReader interface {
	// Run emits the data that follows checkpoint, until ctx is canceled or an error occurs. It never returns nil, and
	// leaves no goroutine running. checkpoint has the last value that was committed for each key, in any order.
	// Run is called at most once.
	Run(ctx context.Context, checkpoint []stored.Entry, out Output) error
	// Close is not called while Run is running.
	Close() error
}

// Output is a source's topic and checkpoint. Except for Logger, it is for one goroutine at a time.
type Output interface {
	// Emit copies a record into the pending batch. Records with equal keys keep their order.
	Emit(key, value []byte)
	// IsFull reports whether the pending batch has reached its size limit. The reader must then commit.
	IsFull() bool
	// Commit stores the pending batch and changes to the checkpoint atomically. An entry with a nil value deletes
	// its key. Once Commit has returned nil, the reader may acknowledge the batch upstream.
	// After an error the outcome is unknown, and Run must return: the next checkpoint shows what was stored.
	Commit(ctx context.Context, checkpoint ...stored.Entry) error

	// FetchEndOffsets returns the end offset of each of the topic's partitions.
	FetchEndOffsets(ctx context.Context) ([]int64, error)
	// NeedsSnapshot reports whether an upsert pipeline lacks rows, because retention had deleted records at or above
	// snapshotOffsets when it started. snapshotOffsets are the end offsets from before the reader last emitted every
	// row. Each pipeline is reported at most once in a run.
	NeedsSnapshot(ctx context.Context, snapshotOffsets []int64) (bool, error)

	// SetStatus sets the text that the admin tree shows for the source.
	SetStatus(status string)
	Logger() *slog.Logger
}
