package connectortest

import (
	"fmt"
	"sync/atomic"
	"testing"

	"troupe/internal/testutil"
)

// Database is a real server for fixtures to share.
type Database struct {
	*testutil.Database
	tableCount atomic.Int64
}

// StartDatabase runs "postgres", "mariadb" or "mysql" until the test ends.
func StartDatabase(t *testing.T, kind string) *Database {
	t.Helper()
	// An outage kills the server and not the operating system, so committed data survives without fsync.
	noSyncOptions := []string{"--innodb-flush-log-at-trx-commit=2"}
	if kind == "postgres" {
		noSyncOptions = []string{"-F"}
	}
	db, err := testutil.StartDatabase(kind, noSyncOptions...)
	must(t, err)
	t.Cleanup(db.Remove)
	return &Database{Database: db}
}

// NewServer returns a Server whose outage is a crash.
func (d *Database) NewServer(t *testing.T) Server {
	stop := func() {
		d.Crash()
		d.SetMaxIdleConns(0) // closes the fixture's own broken connections
		d.SetMaxIdleConns(4)
	}
	return Server{Stop: stop, Start: func() { must(t, d.Run()) }, Secret: "shop-secret"}
}

// NewTableName returns a name that no other fixture has.
func (d *Database) NewTableName() string { return fmt.Sprint("table", d.tableCount.Add(1)) }

// Execute runs a statement, and fails the test on an error.
func (d *Database) Execute(t *testing.T, format string, args ...any) {
	t.Helper()
	_, err := d.ExecContext(t.Context(), fmt.Sprintf(format, args...))
	must(t, err)
}
