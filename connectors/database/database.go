// Package database reads tables of PostgreSQL and MySQL, and writes to PostgreSQL.
// Names reach SQL only as quoted identifiers, and values only as parameters.
package database

import (
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// ErrSetup marks a fault that trying again does not mend: a wrong password, database, table or column.
var ErrSetup = errors.New("the settings do not fit the database")

const connectTimeout = 5 * time.Second

// DB is a database. It connects when it is used.
type DB struct {
	*sql.DB
	// Postgres is false for MySQL and MariaDB.
	Postgres bool
	// Name says which it is, without the password.
	Name string
}

// errInvalidAddress does not repeat the address, which has the password.
var errInvalidAddress = errors.New("write the address as postgres://user:password@host:5432/name or " +
	"mysql://user:password@host:3306/name, with any of @ : / ? # % in the password percent-encoded")

// Open takes an address such as postgres://user:password@host/name or mysql://user:password@host/name.
// Its errors never repeat the address.
func Open(address string) (*DB, error) {
	open := openMySQL
	scheme, _, _ := strings.Cut(address, "://")
	if scheme == "postgres" || scheme == "postgresql" || strings.Contains(address, "dbname=") {
		open = openPostgres
	}
	db, err := open(address)
	if err != nil {
		return nil, err
	}
	db.SetMaxIdleConns(4)
	db.SetMaxOpenConns(4)
	return db, nil
}

// explain names the database, and marks the faults of the settings.
func (db *DB) explain(err error) error {
	if err == nil {
		return nil
	}
	state := ""
	if fault, ok := errors.AsType[*pgconn.PgError](err); ok {
		state, err = fault.Code, errors.New(fault.Message)
	} else if fault, ok := errors.AsType[*mysql.MySQLError](err); ok {
		state = string(fault.SQLState[:])
	}
	hasClass := func(class string) bool { return strings.HasPrefix(state, class) }
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if untrusted || errors.Is(err, mysql.ErrNoTLS) || slices.ContainsFunc([]string{"28", "3D", "3F", "42"}, hasClass) {
		return fmt.Errorf("%w %s: %w", ErrSetup, db.Name, err)
	}
	return fmt.Errorf("the database %s: %w", db.Name, err)
}

func (db *DB) quote(name string) string {
	if db.Postgres {
		return pgx.Identifier{name}.Sanitize()
	}
	return "`" + strings.ReplaceAll(name, "`", "``") + "`"
}

// quoteTable takes a name with or without its schema.
func (db *DB) quoteTable(name string) string {
	if schema, table, ok := strings.Cut(name, "."); ok {
		return db.quote(schema) + "." + db.quote(table)
	}
	return db.quote(name)
}

// each shows visit every row of a query, as text that it cannot keep. A null is nil.
func (db *DB) each(ctx context.Context, query string, args []any, visit func(row []sql.RawBytes) error) error {
	// A server that has vanished never answers, so this gives up on one that is silent for long.
	const silence = 2 * time.Minute
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watchdog := time.AfterFunc(silence, cancel)
	defer watchdog.Stop()
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return db.explain(err)
	}
	defer rows.Close()
	columns, _ := rows.Columns() // fails only once closed
	row, into := make([]sql.RawBytes, len(columns)), make([]any, len(columns))
	for i := range row {
		into[i] = &row[i]
	}
	for n := 0; rows.Next(); n++ {
		if n%1024 == 0 {
			watchdog.Reset(silence)
		}
		if err := rows.Scan(into...); err != nil {
			return db.explain(err)
		} else if err := visit(row); err != nil {
			return err
		}
	}
	return db.explain(rows.Err())
}
