package database

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// Field is a column of a table of results, besides those that every one has.
type Field struct {
	Name    string
	Numeric bool
}

// ResultColumns are those that every table of results has.
var ResultColumns = []string{"key_hash", "window_start", "window_end", "revision", "retracted", "written_at"}

// Sink writes batches to one PostgreSQL table. Writing a batch again changes nothing.
type Sink struct {
	db             *DB
	table          string
	create, insert string
	columns        []string
	fields         []Field
	prepared       atomic.Bool
}

// Results returns the sink that keeps the last revision of each row. A later one wins even with a lower
// number, since a pipeline that is reset numbers them anew.
func (db *DB) Results(table string, fields []Field) *Sink {
	s := &Sink{db: db, table: table, columns: slices.Clone(ResultColumns), fields: fields}
	definitions := "key_hash text not null, window_start timestamptz not null, window_end timestamptz not null, " +
		"revision bigint not null, retracted boolean not null, written_at timestamptz not null"
	for _, f := range fields {
		s.columns = append(s.columns, f.Name)
		definitions += ", " + db.defineColumn(f)
	}
	var updates []string
	for _, name := range s.columns[3:] {
		updates = append(updates, db.quote(name)+" = excluded."+db.quote(name))
	}
	s.prepare(definitions+", primary key (window_start, window_end, key_hash)", "distinct on (window_start, window_end, key_hash)",
		"order by window_start, window_end, key_hash, written_at desc, revision desc on conflict (window_start, window_end, key_hash) do update set "+
			strings.Join(updates, ", ")+" where excluded.revision > t.revision or excluded.written_at > t.written_at")
	return s
}

func (db *DB) defineColumn(f Field) string {
	if f.Numeric {
		return db.quote(f.Name) + " numeric"
	}
	return db.quote(f.Name) + " text"
}

// Archive returns the sink that keeps each record once. An offset alone would not do, since a restored or migrated log uses it again.
func (db *DB) Archive(table string) *Sink {
	s := &Sink{db: db, table: table, columns: []string{"topic", "log_partition", "log_offset", "arrived_at", "sender", "event", "event_hash"}}
	s.prepare("topic text not null, log_partition integer not null, log_offset bigint not null, arrived_at timestamptz not null, "+
		"sender text, event jsonb, event_hash text not null, primary key (topic, log_partition, log_offset, event_hash)", "", "on conflict do nothing")
	return s
}

func (s *Sink) prepare(definitions, distinct, rest string) {
	var quoted []string
	for _, name := range s.columns {
		quoted = append(quoted, s.db.quote(name))
	}
	table, list := s.db.quoteTable(s.table), strings.Join(quoted, ", ")
	s.create = fmt.Sprintf("create table if not exists %s (%s)", table, definitions)
	s.insert = fmt.Sprintf("insert into %[1]s as t (%[2]s) select %[3]s %[2]s from jsonb_populate_recordset(null::%[1]s, $1::jsonb) %[4]s", table, list, distinct, rest)
}

// Check creates the table if it is missing, adds the fields that it lacks, and finds a missing column or right.
func (s *Sink) Check(ctx context.Context) error {
	columns, err := s.db.describe(ctx, s.table)
	if errors.Is(err, ErrSetup) {
		// Two nodes may try at once, and the insert below tells whether either could.
		_, err = s.db.ExecContext(ctx, s.create)
		if errors.Is(s.db.explain(err), ErrSetup) && !strings.Contains(err.Error(), "already exists") {
			return s.db.explain(err)
		}
	} else if err == nil {
		err = s.addMissingFields(ctx, columns)
		if err != nil {
			return err
		}
	}
	_, err = s.db.ExecContext(ctx, s.insert, "[]")
	s.prepared.Store(err == nil)
	return s.db.explain(err)
}

// addMissingFields alters only a table of results, so that a wrong table name changes nothing.
func (s *Sink) addMissingFields(ctx context.Context, columns []column) error {
	isMissing := func(name string) bool {
		return !slices.ContainsFunc(columns, func(c column) bool { return c.name == name })
	}
	if slices.ContainsFunc(ResultColumns, isMissing) {
		return nil
	}
	for _, f := range s.fields {
		if !isMissing(f.Name) {
			continue
		}
		statement := "alter table " + s.db.quoteTable(s.table) + " add column if not exists " + s.db.defineColumn(f)
		_, err := s.db.ExecContext(ctx, statement)
		if err != nil {
			return fmt.Errorf("%w; the table's owner can run: %s", s.db.explain(err), statement)
		}
	}
	return nil
}

// RetractBefore retracts the results that were written before writtenBefore, in windows from windowsFrom on.
func (s *Sink) RetractBefore(ctx context.Context, writtenBefore, windowsFrom time.Time) (rowCount int64, err error) {
	result, err := s.db.ExecContext(ctx, "update "+s.db.quoteTable(s.table)+" set retracted = true "+
		"where written_at < $1 and window_start >= $2 and not retracted", writtenBefore, windowsFrom)
	if err != nil {
		return 0, s.db.explain(err)
	}
	return result.RowsAffected()
}

// ErrValue means that a batch has a value which its column cannot hold.
var ErrValue = errors.New("the table cannot hold a value")

// Write takes a JSON array of objects, whose members are named for the columns.
func (s *Sink) Write(ctx context.Context, rows []byte) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if !s.prepared.Load() {
		if err := s.Check(ctx); err != nil {
			return err
		}
	}
	_, err := s.db.ExecContext(ctx, s.insert, string(rows))
	if fault, ok := errors.AsType[*pgconn.PgError](err); ok && strings.HasPrefix(fault.Code, "22") {
		return fmt.Errorf("%w: %s", ErrValue, fault.Message)
	}
	s.prepared.Store(err == nil)
	return s.db.explain(err)
}
