package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cespare/xxhash/v2"

	"troupe/codecs/stored"
	"troupe/connectors/database"
	"troupe/internal/testutil"
	"troupe/storage/log"
	"troupe/storage/log/embedded"
)

// pollingNode is a node that polls the table $P into the topic $P.in.
type pollingNode struct {
	*node
	db *database.DB
}

// newPollingNode runs statements, in which $TIMES declares the columns created_at and updated_at.
func newPollingNode(t *testing.T, address string, statements ...string) pollingNode {
	db, err := database.Open(address)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	n := pollingNode{newNode(t, ""), db}
	n.Env = []string{"DATABASE=" + address}
	n.execute(statements...)
	return n
}

func (n pollingNode) execute(statements ...string) {
	n.t.Helper()
	const times = "created_at timestamp default '2026-01-02 08:00:00', updated_at timestamp default '2026-01-02 08:00:00'"
	for _, statement := range statements {
		_, err := n.db.Exec(n.expand(strings.ReplaceAll(statement, "$TIMES", times)))
		must(n.t, err)
	}
}

// newPollingConfig has the pipelines $P, $P_1, $P_2 and so on, with these settings.
func newPollingConfig(settings ...string) string {
	config := "sources:\n  $P: {database: '${DATABASE}', table: $P, cursor: updated_at, to: $P.in}\npipelines:\n"
	for i, extra := range settings {
		config += fmt.Sprintf("  $P%s: {from: $P.in, time: created_at, window: {size: 1d, keep: 7d, idle: 200ms}, %s}\n",
			strings.TrimPrefix(fmt.Sprint("_", i), "_0"), extra)
	}
	return config
}

func (n pollingNode) start(pipelineSettings ...string) {
	n.t.Helper()
	n.configure(newPollingConfig(pipelineSettings...))
	n.run()
}

var resultHeader = regexp.MustCompile(`^\{"window_start":"[^"]*","window_end":"[^"]*","revision":\d+,`)

// readResults returns the last revision of each row that is not retracted, sorted and without the window's fields.
func (n *node) readResults(topic string, keyFields ...string) []string {
	rows := map[string]string{}
	for _, line := range n.topic(topic) {
		var fields map[string]json.RawMessage
		must(n.t, json.Unmarshal([]byte(line), &fields))
		id := string(fields["window_start"])
		for _, name := range keyFields {
			id += "," + string(fields[name])
		}
		rows[id] = strings.TrimSuffix(resultHeader.ReplaceAllString(line, ""), "}")
		if string(fields["retracted"]) == "true" {
			delete(rows, id)
		}
	}
	return slices.Sorted(maps.Values(rows))
}

func compareRows(actual, expected []string) error {
	if !slices.Equal(actual, expected) {
		return fmt.Errorf("the rows are\n%s\nexpected\n%s", strings.Join(actual, "\n"), strings.Join(expected, "\n"))
	}
	return nil
}

// awaitResults waits for a pipeline whose key, if it has one, is the field k.
func (n *node) awaitResults(pipeline string, expected ...string) {
	n.t.Helper()
	waitUntil(n.t, func() error { return compareRows(n.readResults(pipeline+".windows", "k"), expected) })
}

func (n pollingNode) awaitQuery(query string, expected ...string) {
	n.t.Helper()
	waitUntil(n.t, func() error {
		rows, err := rowsOf(&testutil.Database{DB: n.db}, n.expand(query))
		return errors.Join(err, compareRows(rows, expected))
	})
}

// editLog opens the log of a node that is not running.
func (n *node) editLog(edit func(context.Context, log.Log)) {
	l, err := embedded.Open(filepath.Join(n.Dir, "data", "log"), slog.New(slog.DiscardHandler))
	must(n.t, err)
	edit(n.t.Context(), l)
	must(n.t, l.Close())
}

// runInParallel runs each test with the address of one server.
func runInParallel(t *testing.T, address string, tests map[string]func(*testing.T, string)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, address)
		})
	}
}

func TestPollingPostgres(t *testing.T) {
	t.Parallel()
	db := startDatabase(t, "postgres")
	for _, encoding := range []string{"latin1", "sql_ascii"} {
		_, err := db.Exec("create database shop_" + encoding + " encoding '" + encoding + "' template template0")
		must(t, err)
	}
	runInParallel(t, db.URL, map[string]func(*testing.T, string){
		"Latin1":               testLatin1Database,
		"SQLASCII":             testSQLASCIIDatabase,
		"PaddingAndMoney":      testPaddingAndMoney,
		"ColumnChanges":        testColumnChanges,
		"IncludeColumn":        testIncludeColumn,
		"KeyChanges":           testKeyChanges,
		"NullKeys":             testNullKeys,
		"ResetAfterRetention":  testResetAfterRetention,
		"SinkAfterReset":       testSinkAfterReset,
		"LegacyIncludeColumn":  testLegacyIncludeColumn,
		"LegacyPaddedUpsertID": testLegacyPaddedUpsertID,
	})
}

func TestPollingMariaDB(t *testing.T) {
	t.Parallel()
	certificate, err := testutil.NewCertificate(t.TempDir())
	must(t, err)
	db := startDatabase(t, "mariadb", "--ssl-cert="+certificate.Public, "--ssl-key="+certificate.Both)
	runInParallel(t, db.URL, map[string]func(*testing.T, string){
		"Numbers":       testMySQLNumbers,
		"ColumnChanges": testColumnChanges,
		"TLS":           func(t *testing.T, address string) { testMySQLTLS(t, address, certificate.Public) },
	})
}

// MySQL differs from MariaDB in how it prints a FLOAT in JSON, and in refusing a zero date in a comparison.
func TestPollingMySQL(t *testing.T) {
	t.Parallel()
	_, err := exec.LookPath("micromamba")
	if err != nil {
		t.Skip("MySQL is installed with micromamba, which is missing")
	}
	runInParallel(t, startDatabase(t, "mysql").URL, map[string]func(*testing.T, string){
		"Numbers":        testMySQLNumbers,
		"ZeroDateCursor": testZeroDateCursor,
	})
}

const resultSink = "sinks:\n  $P_sink: {database: '${DATABASE}', pipeline: $P}\n"

func testLatin1Database(t *testing.T, address string) {
	n := newPollingNode(t, address+"_latin1", "create table $P (k text primary key, $TIMES)",
		"insert into $P (k) values ('Z' || chr(252) || 'rich'), ('Gen' || chr(232) || 've')")
	const settings = `key: k, aggregate: {n: count(), label: 'last(k == "Zürich" ? "中" : k)'}`
	n.configure(newPollingConfig(settings) + resultSink)
	n.run()
	n.awaitResults("$P", `"k":"Genève","n":1,"label":"Genève"`, `"k":"Zürich","n":1,"label":"中"`)
	n.awaitQuery("select concat_ws(' ', k, length(k), label) from $P_sink", "Genève 6 Genève", `Z\u00fcrich 11 \u4e2d`)
	n.execute("delete from $P where k like 'Z%'")
	n.awaitResults("$P", `"k":"Genève","n":1,"label":"Genève"`)
}

// One row that is not UTF-8 must not stop the others.
func testSQLASCIIDatabase(t *testing.T, address string) {
	n := newPollingNode(t, address+"_sql_ascii", "create table $P (id int primary key, k text, note text, $TIMES)",
		"insert into $P (id, k, note) values (1, 'Zürich', chr(252))")
	n.start("key: k, aggregate: {n: count()}")
	n.awaitResults("$P", `"k":"Zürich","n":1`)
}

func testPaddingAndMoney(t *testing.T, address string) {
	n := newPollingNode(t, address,
		"create table $P (id int primary key, k char(8), tags char(4)[], price money, ratio real, $TIMES)",
		"insert into $P (id, k, tags, price, ratio) values (1, 'paid', '{a}', 1234.5, 19.99), (2, 'paid', '{b}', -0.25, 0)")
	n.start(`where: 'k == "paid"', key: k, aggregate: {a: 'count_if(tags[0] == "a")', p: sum(price), r: sum(ratio)}`)
	n.awaitResults("$P", `"k":"paid","a":1,"p":1234.25,"r":19.99`)
}

func testMySQLNumbers(t *testing.T, address string) {
	n := newPollingNode(t, address, "create table $P (id int primary key, price float, k int(5) zerofill, $TIMES)",
		"insert into $P (id, price, k) values (1, 19.99, 42)")
	n.start("key: k, aggregate: {total: sum(price)}")
	n.awaitResults("$P", `"k":42,"total":19.99`)
}

func testColumnChanges(t *testing.T, address string) {
	n := newPollingNode(t, address, "create table $P (id int primary key, price int, $TIMES)",
		"insert into $P (id, price) values (1, 5), (2, 7)")
	n.start("aggregate: {total: sum(price)}", "upsert: false, aggregate: {records: count()}")
	n.awaitResults("$P", `"total":12`)

	n.execute("alter table $P add column site varchar(9) default 'north'")
	waitUntil(t, func() error { return count(strings.Join(n.topic("$P.in"), ""), `"north"`, 2) })

	n.execute("alter table $P rename column price to unit_price", "update $P set unit_price = 6 where id = 1")
	waitUntil(t, func() error { return contains(n.Output(), n.expand(`pipeline $P reads the column \"price\"`)) })
	n.execute("alter table $P rename column unit_price to price")
	n.awaitResults("$P", `"total":13`)
	must(t, count(strings.Join(n.topic("$P.windows"), ""), "null", 0))
	n.awaitResults("$P_1", `"records":3`) // two rows, and one update
}

func testIncludeColumn(t *testing.T, address string) {
	n := newPollingNode(t, address, "create table $P (note text, id int, $TIMES, primary key (id) include (note))",
		"insert into $P (id, note) values (1, null), (2, 'gift')")
	n.start("aggregate: {n: count()}")
	n.awaitResults("$P", `"n":2`)
}

func testKeyChanges(t *testing.T, address string) {
	n := newPollingNode(t, address, "create table $P (a int primary key, b int, price int, $TIMES)",
		"insert into $P (a, b, price) values (1, 11, 5), (2, 12, 7)")
	const settings = "aggregate: {total: sum(price)}"
	n.start(settings)
	n.awaitResults("$P", `"total":12`)

	n.Stop(syscall.SIGTERM)
	n.execute("alter table $P rename column a to c", "insert into $P (c, b, price) values (3, 13, 100)")
	must(t, n.Run())
	n.awaitResults("$P", `"total":112`)

	n.Stop(syscall.SIGTERM)
	n.execute("delete from $P where c = 1")
	n.configure(strings.Replace(newPollingConfig(settings), "cursor:", "key: b, cursor:", 1))
	must(t, n.Run())
	n.awaitResults("$P", `"total":107`)
}

func testNullKeys(t *testing.T, address string) {
	n := newPollingNode(t, address, "create table $P (a int, b int, $TIMES)",
		"insert into $P (a, b) values (1, null), (1, 2), (2, null), (null, null), (null, null)")
	n.configure(strings.Replace(newPollingConfig("aggregate: {n: count()}"), "cursor:", "key: [a, b], cursor:", 1))
	n.run()
	n.awaitResults("$P", `"n":3`)
	must(t, count(strings.Join(n.topic("$P.rejects"), ""), "whose key is null", 1))
	n.execute("delete from $P where a = 2")
	n.awaitResults("$P", `"n":2`)
}

func testZeroDateCursor(t *testing.T, address string) {
	n := newPollingNode(t, address, "create table $P (id int primary key, $TIMES)",
		"insert ignore into $P (id, updated_at) values (1, '0000-00-00')")
	n.start("aggregate: {n: count()}")
	n.awaitResults("$P", `"n":1`)
	n.execute("insert into $P (id) values (2)")
	n.awaitResults("$P", `"n":2`)
}

func testMySQLTLS(t *testing.T, address, caFile string) {
	for query, expected := range map[string]string{
		"ssl-mode=DISABLED":                         "plain",
		"ssl-mode=PREFERRED":                        "TLS",
		"sslmode=require":                           "TLS",
		"ssl-ca=" + caFile:                          "TLS",
		"ssl-mode=VERIFY_IDENTITY&ssl-ca=" + caFile: "TLS",
		"ssl-mode=VERIFY_IDENTITY":                  "unknown authority",
		"ssl-mode=VERIFY_CA":                        "unknown authority",
		"ssl-mode=ALWAYS":                           "write DISABLED",
		"ssl-ca=missing.pem":                        "no such file",
		"ssl-cipher=any":                            `unknown parameter "ssl-cipher"`,
	} {
		var name, outcome string
		db, err := database.Open(address + "?" + query)
		if err == nil {
			err = errors.Join(db.QueryRow("show status like 'Ssl_version'").Scan(&name, &outcome), db.Close())
		}
		if err != nil {
			outcome = err.Error()
		} else if outcome == "" {
			outcome = "plain"
		}
		if !strings.Contains(outcome, expected) {
			t.Errorf("?%s gives %q, expected %q", query, outcome, expected)
		}
	}
	n := newPollingNode(t, address+"?ssl-mode=REQUIRED", "create table $P (id int primary key, $TIMES)",
		"insert into $P (id) values (1)")
	n.start("aggregate: {n: count()}")
	n.awaitResults("$P", `"n":1`)
}

// stopAndExpireInput deletes the topic's records, as retention does.
func (n pollingNode) stopAndExpireInput() {
	n.Stop(syscall.SIGTERM)
	n.editLog(func(ctx context.Context, l log.Log) {
		ends, err := l.Ends(ctx, n.name+".in")
		must(n.t, err)
		for partition, end := range ends {
			must(n.t, l.Trim(ctx, n.name+".in", int32(partition), end))
		}
	})
}

func testResetAfterRetention(t *testing.T, address string) {
	const total, records = "aggregate: {total: sum(price)}", "upsert: false, aggregate: {records: count()}"
	n := newPollingNode(t, address, "create table $P (id int primary key, price int, $TIMES)",
		"insert into $P (id, price) values (1, 5), (2, 7)")
	n.start(total, records)
	n.awaitResults("$P", `"total":12`)
	n.awaitResults("$P_1", `"records":2`)

	n.stopAndExpireInput()
	n.succeeds("reset $P --data data")
	must(t, n.Run())
	n.awaitResults("$P", `"total":12`)
	n.execute("insert into $P (id, price) values (3, 1)")
	n.awaitResults("$P", `"total":13`)
	n.awaitResults("$P_1", `"records":3`)

	n.stopAndExpireInput()
	must(t, n.Run())
	n.configure(newPollingConfig(total, records, "aggregate: {n: count()}"))
	n.ok("POST", "/admin/reload", "")
	n.awaitResults("$P_2", `"n":3`)
	n.awaitResults("$P", `"total":13`)
	must(t, count(n.Output(), "the table is read again", 2)) // and not at the restart between
}

func testSinkAfterReset(t *testing.T, address string) {
	n := newPollingNode(t, address, "create table $P (id int primary key, k text, price int, $TIMES)",
		"insert into $P (id, k, price) values (1, 'east', 5), (2, 'east', 50), (3, 'test', 7)")
	redefine := func(settings string) {
		n.succeeds("reset $P --data data")
		n.configure(newPollingConfig(settings) + resultSink)
		must(t, n.Run())
	}
	n.configure(newPollingConfig("key: k, aggregate: {n: count()}") + resultSink)
	n.run()
	const rows = "select concat_ws(' ', k, n) from $P_sink where not retracted"
	n.awaitQuery(rows, "east 2", "test 1")

	n.stopAndExpireInput()
	redefine(`where: 'k != "test"', key: k, aggregate: {n: count()}`)
	n.awaitQuery(rows, "east 2")

	n.Stop(syscall.SIGTERM)
	redefine(`where: price < 10, key: k, aggregate: {n: count(), total: sum(price)}`)
	n.awaitQuery("select concat_ws(' ', k, n, total) from $P_sink where not retracted", "east 1 5", "test 1 7")

	// A running pipeline is replaced, after retention has deleted the rows from its topic.
	n.stopAndExpireInput()
	must(t, n.Run())
	n.configure(newPollingConfig(`where: 'k == "east"', key: k, aggregate: {n: count(), highest: max(price)}`) + resultSink)
	n.succeeds("reload --replace --wait")
	n.awaitQuery("select concat_ws(' ', k, n, highest) from $P_sink where not retracted", "east 2 50")
}

// leaseReceiver is the owner of a group that a test joins.
type leaseReceiver chan log.Lease

func (r leaseReceiver) Assigned(lease log.Lease)  { r <- lease }
func (r leaseReceiver) Revoked([]log.Lease, bool) {}

// storeLegacyRow leaves the record and the page of a poller that loaded one row and stored no stored.TableLoad.
func (n pollingNode) storeLegacyRow(id, columns string, key ...string) {
	row := `{` + columns + `,"created_at":"2026-01-02T08:00:00","updated_at":"2026-01-02T08:00:00"`
	page := &stored.Polled{
		Version: stored.Version, Definition: n.expand(`"$P" "updated_at" [] "$P.in"`), Loaded: true,
		Ids: []string{id}, Hashes: []uint64{xxhash.Sum64String(row+"}") | 1},
		Head: append([]string{"2026-01-02 08:00:00"}, key...),
	}
	n.editLog(func(ctx context.Context, l log.Log) {
		group, leases := "troupe.source."+n.name, make(leaseReceiver, 1)
		for _, topic := range []string{group, n.name + ".in"} {
			_, err := l.Ensure(ctx, log.Topic{Name: topic, Partitions: 1})
			must(n.t, err)
		}
		leave, err := l.Join(ctx, log.Group{Name: group, Stateful: group}, leases)
		must(n.t, err)
		defer leave()
		store, _, _, err := log.OpenState(ctx, <-leases)
		must(n.t, err)
		record := stored.Entry{Key: []byte(id), Value: []byte(row + `,"__op":"r"}`)}
		must(n.t, store.Commit(ctx, log.Commit{
			Writes: []log.Write{{Topic: n.name + ".in", Entries: []stored.Entry{record}}},
			State:  []stored.Entry{{Key: []byte{'p', 0, 0, 0, 0}, Value: stored.Append(nil, page)}},
		}))
	})
}

func testLegacyIncludeColumn(t *testing.T, address string) {
	n := newPollingNode(t, address, "create table $P (note text, id int, $TIMES, primary key (id) include (note))",
		"insert into $P (id, note) values (1, 'gift'), (2, null)")
	n.storeLegacyRow(`{"note":"gift","id":1}`, `"note":"gift","id":1`, "gift", "1")
	n.start("aggregate: {ids: sum(id)}", "upsert: id, aggregate: {ids: sum(id)}")
	n.awaitResults("$P", `"ids":3`)
	n.awaitResults("$P_1", `"ids":3`)
}

func testLegacyPaddedUpsertID(t *testing.T, address string) {
	n := newPollingNode(t, address, "create table $P (k char(4) primary key, $TIMES)", "insert into $P (k) values ('ab')")
	n.storeLegacyRow(`{"k":"ab"}`, `"k":"ab  "`, "ab")
	n.start("key: k, aggregate: {n: count()}", "upsert: k, key: k, aggregate: {n: count()}")
	n.awaitResults("$P", `"k":"ab","n":1`)
	n.awaitResults("$P_1", `"k":"ab","n":1`)
}
