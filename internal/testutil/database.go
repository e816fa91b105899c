package testutil

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"troupe/connectors/database"
)

// Database is a server run by scripts/database.
type Database struct {
	Process
	*database.DB
	// URL has the password.
	URL string
}

// StartDatabase runs "postgres", "mariadb" or "mysql". The caller must Remove it.
func StartDatabase(kind string, serverOptions ...string) (d *Database, err error) {
	address := FreeAddress()
	d = &Database{URL: kind + "://shop:shop-secret@" + address + "/shop"}
	if d.Dir, err = os.MkdirTemp("", "troupe-"+kind); err != nil { // of its own, since the server may run as another user
		return nil, err
	}
	d.Command = []string{filepath.Join(Root(), "scripts", "database"), kind, strings.Split(address, ":")[1], d.Dir}
	d.Command = append(d.Command, serverOptions...)
	if d.DB, err = database.Open(d.URL); err != nil {
		return nil, err
	}
	d.SetMaxOpenConns(16)
	return d, d.Run()
}

// Run starts the server and waits until it answers.
func (d *Database) Run() error {
	if err := d.Start(); err != nil {
		return err
	}
	return d.await(5*time.Minute, d.PingContext)
}

// Crash ends the server at once, with all its processes.
func (d *Database) Crash() {
	d.Stop(map[bool]syscall.Signal{true: syscall.SIGQUIT, false: syscall.SIGKILL}[d.Postgres])
}

// Remove ends the server, and deletes its data.
func (d *Database) Remove() {
	d.Crash()
	_, _ = d.Close(), os.RemoveAll(d.Dir)
}
