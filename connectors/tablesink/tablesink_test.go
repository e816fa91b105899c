package tablesink

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"troupe/codecs/stored"
	"troupe/connectors/connectortest"
	"troupe/engine/definition"
	"troupe/engine/plan"
	"troupe/storage/log"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func queryColumn[T any](t *testing.T, db *connectortest.Database, format string, args ...any) (values []T) {
	t.Helper()
	rows, err := db.QueryContext(t.Context(), fmt.Sprintf(format, args...))
	must(t, err)
	defer rows.Close()
	for rows.Next() {
		var value T
		must(t, rows.Scan(&value))
		values = append(values, value)
	}
	must(t, rows.Err())
	return values
}

func newPlan(t *testing.T) *plan.Plan {
	compiled, err := plan.Compile(definition.Pipeline{
		Name: "sales", From: "orders", To: "sales.windows", Time: "time", Zone: time.UTC, Key: []string{"id"},
		Window:     definition.Window{Size: time.Minute, Every: time.Minute},
		Aggregates: []definition.Aggregate{{Name: "total", Formula: "count()"}},
	})
	must(t, err)
	return compiled
}

func newResult(id string, revision, total int) stored.Entry {
	const bounds = `"window_start":"2027-01-02T00:00:00Z","window_end":"2027-01-02T00:01:00Z"`
	return stored.Entry{Key: []byte(id), Value: fmt.Appendf(nil, `{%s,"id":"%s","revision":%d,"total":%d}`, bounds, id, revision, total)}
}

func TestPostgres(t *testing.T) {
	db := connectortest.StartDatabase(t, "postgres")
	t.Run("conformance of an archive", func(t *testing.T) {
		connectortest.RunSink(t, func(t *testing.T) connectortest.SinkFixture {
			fixture := newFixture(t, db, nil, "event->>'id'")
			fixture.NewEntry = func(id int) stored.Entry { return stored.Entry{Value: fmt.Appendf(nil, `{"id":%d}`, id)} }
			return fixture
		})
	})
	t.Run("conformance of results", func(t *testing.T) {
		connectortest.RunSink(t, func(t *testing.T) connectortest.SinkFixture {
			fixture := newFixture(t, db, newPlan(t), "id")
			fixture.NewEntry = func(id int) stored.Entry { return newResult(fmt.Sprint(id), 0, 1) }
			return fixture
		})
	})
	t.Run("revisions, invalid values and retraction", func(t *testing.T) { testResults(t, db) })
}

// newFixture takes the SQL expression for a row's id.
func newFixture(t *testing.T, db *connectortest.Database, pipeline *plan.Plan, idExpression string) connectortest.SinkFixture {
	table := db.NewTableName()
	return connectortest.SinkFixture{
		Sink:    Sink{Name: table, Database: db.URL, Table: table, Topic: log.Topic{Name: "events"}, Plan: pipeline},
		Server:  db.NewServer(t),
		ListIDs: func() []int { return queryColumn[int](t, db, "select (%s)::int from %s", idExpression, table) },
		Block: func() func() {
			transaction, err := db.BeginTx(t.Context(), nil)
			must(t, err)
			_, err = transaction.Exec("lock table " + table)
			must(t, err)
			return func() { must(t, transaction.Rollback()) }
		},
	}
}

func testResults(t *testing.T, db *connectortest.Database) {
	sink := Sink{Database: db.URL, Table: db.NewTableName(), Plan: newPlan(t)}
	w, err := sink.newWriter()
	must(t, err)
	defer w.Close()
	expectRows := func(expected ...string) {
		t.Helper()
		actual := queryColumn[string](t, db, "select id || '=' || total from %s where not retracted order by 1", sink.Table)
		if !slices.Equal(actual, expected) {
			t.Fatalf("the table has %q, expected %q", actual, expected)
		}
	}
	early := time.Date(2027, 1, 2, 0, 1, 0, 0, time.UTC)
	late := early.Add(time.Minute)
	first := []log.Record{
		{Entry: newResult("a", 0, 1), Arrival: early.UnixNano()},
		{Entry: stored.Entry{Value: []byte("another producer's record")}},
		{Entry: newResult(`b\u0000`, 0, 2), Arrival: early.UnixNano()},
	}
	must(t, w.Write(t.Context(), 0, first))
	expectRows("a=1", "b\ufffd=2")
	must(t, w.Write(t.Context(), 0, []log.Record{{Entry: newResult("a", 1, 5), Arrival: late.UnixNano()}}))
	must(t, w.Write(t.Context(), 0, first))
	expectRows("a=5", "b\ufffd=2")
	must(t, w.RetractBefore(t.Context(), late, time.Unix(0, 0), slog.New(slog.DiscardHandler)))
	expectRows("a=5")
}

func TestTheDestinationKeepsItsStoredFormat(t *testing.T) {
	w, err := Sink{Database: "postgres://user:secret@127.0.0.1:5432/shop", Table: "sales"}.Open()
	must(t, err)
	defer w.Close()
	const expected = "sales in shop at 127.0.0.1:5432"
	if w.GetDestination() != expected {
		t.Errorf("got %q, expected %q", w.GetDestination(), expected)
	}
}
