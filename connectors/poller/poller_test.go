package poller

import (
	"encoding/json"
	"testing"

	"troupe/codecs/stored"
	"troupe/connectors/connectortest"
	"troupe/storage/log"
)

func TestConformance(t *testing.T) {
	for _, kind := range []string{"postgres", "mariadb"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			db := connectortest.StartDatabase(t, kind)
			for name, cursor := range map[string]string{"with a cursor": "version", "without a cursor": ""} {
				t.Run(name, func(t *testing.T) {
					connectortest.RunSource(t, func(t *testing.T) connectortest.SourceFixture { return newFixture(t, db, cursor) })
				})
			}
		})
	}
}

func newFixture(t *testing.T, db *connectortest.Database, cursor string) connectortest.SourceFixture {
	table := db.NewTableName()
	db.Execute(t, "create table %s (id int primary key, value text, version int)", table)
	upsert := "on duplicate key update value = values(value), version = values(version)"
	if db.Postgres {
		upsert = "on conflict (id) do update set value = excluded.value, version = excluded.version"
	}
	version := 0
	return connectortest.SourceFixture{
		Source: Source{Name: table, Database: db.URL, Table: table, Cursor: cursor, Topic: log.Topic{Name: table}},
		Server: db.NewServer(t),
		Put: func(id int, value string) {
			version++
			db.Execute(t, "insert into %s values (%d, '%s', %d) %s", table, id, value, version, upsert)
		},
		Delete: func(id int) { db.Execute(t, "delete from %s where id = %d", table, id) },
		Decode: func(record stored.Entry) (int, string) {
			var row struct {
				ID    int
				Value string
				Op    string `json:"__op"`
			}
			err := json.Unmarshal(record.Value, &row)
			if err != nil || (row.Op == "d") != (row.Value == "") {
				t.Fatalf("invalid record %s (%v)", record.Value, err)
			}
			return row.ID, row.Value
		},
	}
}
