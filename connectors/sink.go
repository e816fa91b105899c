package connectors

import (
	"context"
	"log/slog"
	"time"

	"troupe/engine/plan"
	"troupe/storage/log"
)

// Sink is the configuration of an external system to which a topic's records go. The nodes share the partitions.
type Sink interface {
	Describe() SinkInfo
	// Open does not connect, so that a node starts while the external system is unavailable.
	Open() (SinkWriter, error)
}

// SinkInfo is what the runtime needs to know of a sink.
type SinkInfo struct {
	// Kind and Name identify the stored positions, as in `troupe reset KIND.NAME`.
	Kind, Name string
	Topic      log.Topic
	// Pipeline is set if Topic has its results and the writer is a Retractor.
	Pipeline *plan.Plan
	// Linger is the minimum interval between two small batches of a partition.
	Linger time.Duration
	// Lookback limits a sink that has no position yet to the records that arrived within this time.
	// With zero, it starts at the oldest retained record.
	Lookback time.Duration
	// Expiry is nil for a sink that must receive every record, however long that takes.
	Expiry *Expiry
}

// Expiry is the policy of a sink for which new records matter more than old ones. Its records are written and retried
// one at a time. The sink also continues past records that retention has deleted, and reports them.
type Expiry struct {
	// After is the time from a record's arrival after which a failed write is not retried.
	After time.Duration
	// LogUndelivered logs a record that has expired, or whose write returned a PermanentError.
	LogUndelivered func(logger *slog.Logger, record log.Record, cause error)
}

// SinkWriter is a node's connection to a sink.
type SinkWriter interface {
	// GetDestination identifies where the records are stored. Positions are saved for each destination, so the sink
	// starts over when it changes. It is empty for a sink that keeps its positions regardless.
	GetDestination() string
	// Write returns nil once the external system has accepted all records. After an error it may have any of them,
	// and they are written again. Write must neither modify nor retain records. Calls for different partitions may
	// be concurrent.
	Write(ctx context.Context, partition int32, records []log.Record) error
	Close() error
}

// Retractor is a SinkWriter that stores a pipeline's results, which become obsolete when it is reset or changed.
type Retractor interface {
	// RetractBefore retracts the results that arrived in the log before arrivedBefore, in the windows that start at
	// or after windowsFrom. It is idempotent, and may be concurrent with Write.
	RetractBefore(ctx context.Context, arrivedBefore, windowsFrom time.Time, logger *slog.Logger) error
}

// PermanentError is a destination's refusal of a record, which a retry would not change. It ends the retries only of
// a sink that has an Expiry.
type PermanentError struct{ Err error }

func (e *PermanentError) Error() string { return e.Err.Error() }
func (e *PermanentError) Unwrap() error { return e.Err }
