package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"troupe/codecs/value"
	"troupe/internal/testutil"
)

// capturedColumn has a column's type, two values, and the SQL for its value as a result prints it.
// In that SQL, @ stands for the column. If it is empty, the column prints as the database's text.
type capturedColumn struct{ sqlType, first, second, printed string }

// capturedDatabase describes a database and its connector.
type capturedDatabase struct {
	serverOptions, connectorProperties []string
	columns                            []capturedColumn
	// timestampType has no zone. windowStart is the SQL for the start of the row's day in Shanghai, in UTC.
	timestampType, windowStart string
	// longText is the SQL for a value that is too long to be stored in its row.
	longText string
}

var capturedDatabases = map[string]capturedDatabase{
	"postgres": {
		serverOptions: []string{"-c", "wal_level=logical"},
		connectorProperties: []string{
			"connector.class=io.debezium.connector.postgresql.PostgresConnector",
			"plugin.name=pgoutput", "database.dbname=shop",
		},
		timestampType: "timestamp",
		windowStart:   `to_char(created_at::date - interval '8h', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')`,
		longText:      "(select string_agg(md5(i::text), '') from generate_series(1, 300) i)",
		columns: []capturedColumn{
			{"smallint", "-1", "2", ""},
			{"bigint", "9007199254740993", "-5", ""},
			{"boolean", "true", "false", "@::text"},
			{"real", "19.99", "-0.1", ""},
			{"double precision", "0.1", "-1234.5678", ""},
			{"numeric(10, 2)", "19.99", "-0.01", ""},
			{"numeric", "123456789012345678901234567890.123", "-7", ""},
			{"money", "1234.56", "-0.25", "@::numeric"},
			{"char(6)", "'paid'", "'void'", ""},
			{"varchar(20)", "'Zürich'", `'it''s "中"'`, ""},
			{"uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "'00000000-0000-0000-0000-000000000001'", ""},
			{"bytea", `'\x01ff'`, `'\x00'`, "encode(@, 'base64')"},
			{"bit(10)", "b'1000000101'", "b'0000000000'", "@::int"},
			{"date", "'2027-01-02'", "'infinity'", ""},
			{"time", "'20:00:00.5'", "'24:00:00'", ""},
			{"timetz", "'20:00:00+08'", "'01:02:03+00'", "(@ at time zone 'UTC')::time || 'Z'"},
			{"timestamp(3)", "'2027-01-02 20:00:00.123'", "'-infinity'", "to_json(@) #>> '{}'"},
			{"timestamp", "'1969-12-31 23:59:59.999999'", "'infinity'", "to_json(@) #>> '{}'"},
			{"timestamptz", "'2027-01-02 20:00:00.12+08'", "'1999-01-02 00:00:00.123456+00'",
				`to_char(@, 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')`},
			{"interval", "'2 days 03:00:00.5'", "'-1 minute'", "trim_scale(extract(epoch from @))"},
			{"inet", "'192.0.2.1'", "'2001:db8::1'", ""},
		},
	},
	"mariadb": {
		serverOptions: []string{"--log-bin=binlog", "--binlog-format=ROW", "--server-id=1", "--character-set-server=utf8mb4"},
		connectorProperties: []string{
			"connector.class=io.debezium.connector.mariadb.MariaDbConnector", "database.server.id=2",
			"schema.history.internal=io.debezium.relational.history.MemorySchemaHistory",
		},
		timestampType: "datetime",
		windowStart:   "date_format(date(created_at) - interval 8 hour, '%Y-%m-%dT%TZ')",
		longText:      "repeat('x', 9000)",
		columns: []capturedColumn{
			{"tinyint", "-1", "2", ""},
			{"int unsigned", "4294967295", "0", ""},
			{"bigint", "9007199254740993", "-5", ""},
			{"boolean", "true", "false", ""},
			{"float", "19.99", "-0.1", ""},
			{"double", "0.1", "-1234.5678", ""},
			{"decimal(40, 3)", "123456789012345678901234567890.123", "-0.001", ""},
			{"char(6)", "'paid'", "'void'", ""},
			{"varchar(20)", "'Zürich'", `'it''s "中"'`, ""},
			{"enum('a', 'b')", "'a'", "'b'", ""},
			{"set('a', 'b')", "'a,b'", "'b'", ""},
			{"varbinary(4)", "0x01ff", "0x00", "to_base64(@)"},
			{"bit(10)", "517", "0", "@ + 0"},
			{"year", "2027", "1999", ""},
			{"date", "'2027-01-02'", "'1969-12-31'", ""},
			{"time(1)", "'20:00:00.5'", "'-838:59:58.5'", ""},
			{"datetime", "'2027-01-02 20:00:00'", "'1000-01-01 00:00:00'", "replace(@, ' ', 'T')"},
			{"datetime(6)", "'2027-01-02 20:00:00.123456'", "'1969-12-31 23:59:59.999999'", "replace(@, ' ', 'T')"},
			{"timestamp(3) null", "'2027-01-02 20:00:00.123'", "'1999-01-02 00:00:00.001'",
				"concat(replace(@, ' ', 'T'), 'Z')"},
		},
	},
}

// mapColumns joins what format gives for each column, whose names are c0, c1 and so on.
func (d capturedDatabase) mapColumns(format func(name string, c capturedColumn) string) string {
	var parts []string
	for i, c := range d.columns {
		parts = append(parts, format(fmt.Sprint("c", i), c))
	}
	return strings.Join(parts, ", ")
}

// newInsert gives a row one of three variants of every column: the first value, the second, or null.
func (d capturedDatabase) newInsert(id, variant int) string {
	values := d.mapColumns(func(_ string, c capturedColumn) string { return []string{c.first, c.second, "null"}[variant] })
	createdAt := []string{"2026-01-02 20:00:00", "2026-01-03 00:00:00", "2026-01-02 07:59:59"}[id%3]
	return fmt.Sprintf(`insert into orders values (%d, '%s', %d.99, '{"qty": %[1]d}', 'short', %[4]s)`,
		id, createdAt, id, values)
}

// startCapture runs Debezium with its default settings, but for those that say where the database is.
func startCapture(t *testing.T, db *testutil.Database, properties []string) *testutil.Process {
	directory := filepath.Join(testutil.Root(), "e2e", "debezium")
	jars, err := exec.Command(filepath.Join(testutil.Root(), "scripts", "jars"), filepath.Join(directory, "pom.xml")).Output()
	must(t, err)
	address, err := url.Parse(db.URL)
	must(t, err)
	capture := &testutil.Process{Command: append([]string{
		"java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
		"-cp", strings.TrimSpace(string(jars)) + "/*", filepath.Join(directory, "Capture.java"),
		"name=capture", "topic.prefix=shop", "offset.storage=org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
		"database.hostname=127.0.0.1", "database.port=" + address.Port(),
		"database.user=shop", "database.password=shop-secret",
	}, properties...)}
	must(t, capture.Start())
	t.Cleanup(capture.Kill)
	return capture
}

// awaitEvents returns the table's change events, up to the first for the row with lastID.
func awaitEvents(t *testing.T, capture *testutil.Process, lastID int) (records []*kgo.Record) {
	waitUntil(t, func() error {
		records = nil
		for line := range strings.Lines(capture.Output()) {
			fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
			if !strings.HasSuffix(line, "\n") || len(fields) != 3 || !strings.HasSuffix(fields[0], ".orders") {
				continue
			}
			records = append(records, &kgo.Record{Key: []byte(fields[1]), Value: append([]byte(nil), fields[2]...)})
			if strings.HasSuffix(fields[1], fmt.Sprintf(`{"id":%d}}`, lastID)) {
				return nil
			}
		}
		return fmt.Errorf("row %d has no event; Debezium printed:\n%.3000s", lastID, capture.Output())
	})
	return records
}

// printResults returns the fields of each window's last revision, as concat_ws prints them.
func (n *node) printResults(topic string, keyFields, aggregates []string) []string {
	rows := map[string]string{}
	for _, line := range n.topic(topic) {
		var fields map[string]json.RawMessage
		must(n.t, json.Unmarshal([]byte(line), &fields))
		join := func(names []string) string {
			var texts []string
			for _, name := range names {
				if fields[name] == nil || string(fields[name]) == "null" {
					continue
				} else if fields[name][0] == '"' {
					texts = append(texts, value.ParseJSON(string(fields[name])).Text())
				} else {
					texts = append(texts, string(fields[name]))
				}
			}
			return strings.Join(texts, "|")
		}
		key := join(append([]string{"window_start"}, keyFields...))
		rows[key] = key + "|" + join(aggregates)
		if string(fields["retracted"]) == "true" {
			delete(rows, key)
		}
	}
	return slices.Sorted(maps.Values(rows))
}

func TestDebeziumResultsEqualTheDatabasesOwnGroupBy(t *testing.T) {
	t.Parallel()
	for kind, d := range capturedDatabases {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			db := startDatabase(t, kind, d.serverOptions...)
			execute := func(statements ...string) {
				for _, statement := range statements {
					_, err := db.Exec(statement)
					must(t, err)
				}
			}
			execute("create table orders (id int primary key, created_at " + d.timestampType + " not null, " +
				"price decimal(10, 2) not null, details json, note text, " +
				d.mapColumns(func(name string, c capturedColumn) string { return name + " " + c.sqlType }) + ")")
			for id := range 9 {
				execute(d.newInsert(id, id/3))
			}
			execute("update orders set note = concat('gift ', " + d.longText + ") where id in (1, 4)")
			capture := startCapture(t, db, d.connectorProperties)
			awaitEvents(t, capture, 0) // the snapshot has begun, so what follows is streamed

			for id := 10; id < 19; id++ {
				execute(d.newInsert(id, id%9/3))
			}
			secondValues := d.mapColumns(func(name string, c capturedColumn) string { return name + " = " + c.second })
			execute(
				"update orders set price = price + 1 where id in (1, 2, 11)", // PostgreSQL leaves out a long note
				"update orders set created_at = '2026-01-05 23:59:59' where id = 4",
				"update orders set "+secondValues+" where id in (1, 7)",
				"update orders set id = id + 100 where id in (3, 4, 12)", // 4 has a long note
				"delete from orders where id in (5, 13, 103)",
				d.newInsert(5, 0),
				d.newInsert(999, 0),
			)
			records := awaitEvents(t, capture, 999)
			capture.Kill()

			keyFields := d.mapColumns(func(name string, _ capturedColumn) string { return name })
			n := runNode(t, `
topics:
  $P.in: {format: debezium, partitions: 1}
pipelines:
  $P:
    from: $P.in
    time: created_at
    timezone: Asia/Shanghai
    key: [`+keyFields+`]
    window: {size: 1d, idle: 200ms}
    aggregate: {n: count(), revenue: sum(price), units: sum(details.qty), gifts: 'count_if(note startsWith "gift")'}
`, "--kafka", kafka(t))
			producer, err := kgo.NewClient(kgo.SeedBrokers(kafka(t)), kgo.DefaultProduceTopic(n.name+".in"))
			must(t, err)
			defer producer.Close()
			must(t, producer.ProduceSync(t.Context(), records...).FirstErr())

			quantity, revenue := "(details ->> 'qty')::int", "trim_scale(sum(price))"
			if !db.Postgres {
				quantity, revenue = "json_value(details, '$.qty')", "cast(sum(price) as double)"
			}
			printed := d.mapColumns(func(name string, c capturedColumn) string {
				return strings.ReplaceAll(cmp.Or(c.printed, "@"), "@", name)
			})
			expected, err := rowsOf(db, fmt.Sprintf(
				"select concat_ws('|', %s, %s, count(*), %s, sum(%s), count(case when note like 'gift%%' then 1 end)) "+
					"from orders group by %[1]s, %[5]s", d.windowStart, printed, revenue, quantity, keyFields))
			must(t, err)
			summary := n.awaitRead(len(records))
			waitUntil(t, func() error {
				aggregates := []string{"n", "revenue", "units", "gifts"}
				return compareRows(n.printResults("$P.windows", strings.Split(keyFields, ", "), aggregates), expected)
			})
			must(t, contains(fmt.Sprint(summary.SetAside), "future:0 late:0 malformed:0"))
			n.succeeds("verify $P")
		})
	}
}
