// Package tablesink is the connectors.Sink that copies a pipeline's results, or a topic's records, to PostgreSQL.
//
// Invariants:
//   - Writing a record again changes nothing: a result is keyed by its window and key, and an archived record by its
//     offset and hash.
//   - A value that its column cannot hold is sanitized, and only in the record that has it.
package tablesink

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"troupe/connectors"
	"troupe/connectors/database"
	"troupe/engine/plan"
	"troupe/storage/log"
)

// Sink is one table's settings. With no Plan, it archives the topic.
type Sink struct {
	Name, Database, Table string
	Topic                 log.Topic
	Plan                  *plan.Plan
	// Decode, if set, turns a record into JSON.
	Decode func([]byte) ([]byte, error)
}

// Describe implements connectors.Sink.
func (s Sink) Describe() connectors.SinkInfo {
	return connectors.SinkInfo{Kind: "sink", Name: s.Name, Topic: s.Topic, Pipeline: s.Plan, Linger: 200 * time.Millisecond}
}

// Open implements connectors.Sink.
func (s Sink) Open() (connectors.SinkWriter, error) {
	w, err := s.newWriter()
	if err != nil {
		return nil, err
	}
	return w, nil
}

// Check connects, and creates the table or the columns that are missing. It returns a database.ErrSetup if the
// settings are wrong.
func (s Sink) Check(ctx context.Context) error {
	w, err := s.newWriter()
	if err != nil {
		return err
	}
	defer w.Close()
	return w.table.Check(ctx)
}

type writer struct {
	Sink
	db    *database.DB
	table *database.Sink
}

func (s Sink) newWriter() (*writer, error) {
	db, err := database.Open(s.Database)
	if err != nil {
		return nil, err
	}
	if s.Plan == nil {
		return &writer{Sink: s, db: db, table: db.Archive(s.Table)}, nil
	}
	var fields []database.Field
	for _, key := range s.Plan.Key {
		fields = append(fields, database.Field{Name: key})
	}
	for i, a := range s.Plan.Aggregates {
		fields = append(fields, database.Field{Name: a.Name, Numeric: s.Plan.Numeric(i)})
	}
	return &writer{Sink: s, db: db, table: db.Results(s.Table, fields)}, nil
}

// GetDestination is hashed into the name of the consumer group, so its format must not change.
func (w *writer) GetDestination() string { return w.Table + " in " + w.db.Name }

func (w *writer) Close() error { return w.db.Close() }

func (w *writer) Write(ctx context.Context, partition int32, records []log.Record) error {
	if w.Plan != nil && slices.ContainsFunc(records, isForeignRecord) {
		records = slices.DeleteFunc(slices.Clone(records), isForeignRecord)
	}
	if len(records) == 0 {
		return nil
	}
	return w.writeBatch(ctx, partition, records)
}

// isForeignRecord reports whether a record in a result topic is from another Kafka producer.
func isForeignRecord(r log.Record) bool { return !bytes.HasPrefix(r.Value, []byte(`{"window_start":`)) }

// writeBatch bisects a batch that has a value which its column cannot hold.
func (w *writer) writeBatch(ctx context.Context, partition int32, records []log.Record) error {
	rows := []byte{'['}
	for i := range records {
		rows = append(w.appendRow(rows, partition, &records[i], false), ',')
	}
	rows[len(rows)-1] = ']'
	err := w.table.Write(ctx, rows)
	if !errors.Is(err, database.ErrValue) {
		return err
	}
	if len(records) == 1 {
		return w.writeSanitized(ctx, partition, &records[0])
	}
	half := len(records) / 2
	err = w.writeBatch(ctx, partition, records[:half])
	if err != nil {
		return err
	}
	return w.writeBatch(ctx, partition, records[half:])
}

func (w *writer) writeSanitized(ctx context.Context, partition int32, record *log.Record) error {
	row := w.appendRow(nil, partition, record, true)
	err := w.table.Write(ctx, fmt.Appendf(nil, "[%s]", row))
	if errors.Is(err, database.ErrValue) && json.Valid(row) {
		return w.table.Write(ctx, fmt.Appendf(nil, "[%s]", escapeNonASCII(row)))
	}
	return err
}

// RetractBefore implements connectors.Retractor.
func (w *writer) RetractBefore(ctx context.Context, arrivedBefore, windowsFrom time.Time, logger *slog.Logger) error {
	err := w.table.Check(ctx)
	if err != nil {
		return err
	}
	rowCount, err := w.table.RetractBefore(ctx, arrivedBefore, windowsFrom)
	if rowCount > 0 {
		logger.Info("retracted the rows of the pipeline's earlier build", "table", w.Table, "rows", rowCount)
	}
	return err
}
