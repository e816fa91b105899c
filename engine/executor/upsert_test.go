package executor_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"troupe/engine/definition"
	"troupe/engine/exchange"
	"troupe/engine/operator"
	"troupe/internal/naive"
)

// Rows are added, changed in any field and deleted, while everything may restart. A second pipeline rolls the first one up.
func TestUpsertsAndRollUpsEqualAGroupBy(t *testing.T) {
	retracted, late := 0, 0
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 9))
			shape := []naive.Shape{shapes[0], shapes[1], {Size: 2 * minute, Every: 2 * minute}}[seed%3]
			s := naiveSpec(shape)
			s.Upsert, s.Window.Keep = []string{"id"}, time.Duration(5+random.IntN(60))*second
			w := newHarness(t, s, 1+random.IntN(3), 1+int(seed/3%3), options{Memory: always(random.IntN(2))})
			rows, rejectRecord := changeRows(w, random)
			w.must(naive.Compare(w.results, naive.GroupBy(rows, shape)))
			retracted, late = retracted+strings.Count(strings.Join(w.results, ""), "retracted"), late+rejectRecord
			if shape == shapes[0] {
				checkRollUp(w, rows)
			}
		})
	}
	if retracted < 50 || late < 50 {
		t.Fatalf("only %d retractions and %d late changes were tried", retracted, late)
	}
}

// changeRows returns the table as it is without the changes that were late.
func changeRows(w *harness, random *rand.Rand) (table []naive.Event, late int) {
	type change struct {
		naive.Event
		deleted           bool
		partition, offset int
	}
	var changes []change
	scattered, ids, keys := random.IntN(2), 0, 1+random.IntN(4)
	watch, held := w.shards[0].Watch(false), map[string]string{}
	for step := range 900 {
		switch turn := random.IntN(100); {
		case turn < 70:
			id := ids - random.IntN(min(ids+1, 1+random.IntN(200)))
			if turn < 35 {
				ids, id = ids+1, ids+1
			}
			p := (id + scattered*random.IntN(3)) % len(w.input)
			c := change{naive.NewEvent(random, id, w.now.Add(-time.Duration(random.IntN(8))*second), keys), turn > 60, p, len(w.input[p])}
			if changes, w.now = append(changes, c), w.now.Add(time.Microsecond); c.deleted {
				w.write(p, fmt.Sprintf(`{"id":%d,"__op":"d"}`, id))
			} else {
				w.write(p, string(c.JSON()))
			}
		case turn < 80:
			w.route(random.IntN(len(w.input)), 20, true, -1)
		case turn < 88:
			w.apply(random.IntN(len(w.shards)))
		case turn < 91:
			w.commitOnce(random.IntN(len(w.shards)))
		case turn < 97:
			w.run(time.Duration(random.IntN(3)) * second)
		case turn < 98:
			w.restartShard(0)
			w.restartShard(random.IntN(len(w.shards)))
			watch = w.shards[0].Watch(false)
		}
		if step%20 == 0 {
			fresh := w.shards[0].Watch(false)
			if got, want := readInto(w, watch, held), readInto(w, fresh, map[string]string{}); !maps.Equal(got, want) {
				w.t.Fatalf("the view is %v, want %v", got, want)
			}
			fresh.Close()
		}
	}
	w.run(5 * minute)
	rows := map[int]naive.Event{}
	for _, c := range changes {
		if slices.ContainsFunc(w.rejects, func(r exchange.Reject) bool {
			return r.Reason == "late" && int(r.Partition) == c.partition && int(r.Offset) == c.offset
		}) {
			late++
		} else if rows[c.ID] = c.Event; c.deleted {
			delete(rows, c.ID)
		}
	}
	return slices.Collect(maps.Values(rows)), late
}

func readInto(w *harness, watch operator.Watcher, into map[string]string) map[string]string {
	rows, whole, err := watch.Read(w.now)
	if w.must(err); whole {
		clear(into)
	}
	for _, row := range rows {
		if into[string(row.Key)] = string(row.Value); len(row.Value) == 0 {
			delete(into, string(row.Key))
		}
	}
	return into
}

// checkRollUp feeds the results through two more levels, and compares the last with the rows themselves.
func checkRollUp(w *harness, rows []naive.Event) {
	results := w.results
	for _, size := range []time.Duration{20 * second, minute} {
		s := spec(definition.Window{Size: size}, "revenue", "sum(revenue)", "low", "min(low)", "high", "max(high)")
		s.Aggregates[0].Formula, s.Key, s.Time, s.Changes, s.Upsert, s.Window.Keep = "sum(n)", []string{"k"}, "window_start", definition.Results, []string{"window_start", "k"}, 0
		up := newHarness(w.t, s, 1, len(w.shards), options{})
		up.now = w.now
		for i, row := range results {
			if up.write(0, row); i%7 == 0 {
				up.run(second)
			}
		}
		up.run(10 * minute)
		up.expectRejects()
		results = up.results
	}
	got, err := naive.LastRevisions(results)
	w.must(err)
	want := naive.GroupBy(rows, naive.Shape{Size: minute, Every: minute})
	for name := range want {
		g, x := strings.Fields(got[name]), strings.Fields(want[name])
		if len(got) != len(want) || g[0] != x[0] || g[2] != x[2] || g[4] != x[4] || g[5] != x[5] {
			w.t.Fatalf("%s rolls up to %v, want %v", name, g, x)
		}
	}
}

func TestALargeCellIsExactAfterItsExtremesGo(t *testing.T) {
	s := spec(definition.Window{Size: minute}, "high", "max(x)", "kinds", "distinct(x)")
	s.Upsert = []string{"id"}
	w := newHarness(t, s, 1, 1, options{})
	for id := range 3000 {
		if w.event(0, 0, fmt.Sprintf(`"id":%d,"x":%[1]d`, id)); id%97 == 0 {
			w.run(0)
			w.expectView(fmt.Sprintf(`{"n":%d,"high":%d,"kinds":%[1]d}`, id+1, id))
		}
	}
	for id := 2999; id > 0; id-- {
		if w.event(0, 0, fmt.Sprintf(`"id":"%d","__deleted":"true"`, id)); id%211 == 0 {
			w.run(0)
			w.restartShard(0)
			w.expectView(fmt.Sprintf(`{"n":%d,"high":%d,"kinds":%[1]d}`, id, id-1))
		}
	}
}

func TestDebeziumAFirstLoadAndAChangeAfterExpiry(t *testing.T) {
	s := spec(definition.Window{Size: minute}, "sum", "sum(after.x)")
	s.Changes, s.UpsertByKey = definition.Debezium, true
	w := newHarness(t, s, 1, 1, options{})
	row := func(id, x int, at time.Duration) string {
		return fmt.Sprintf(`{"id":%d,"x":%d,"ts":%d}`, id, x, epoch.Add(at).UnixMicro())
	}
	w.write(0, `{"before":null,"after":`+row(1, 5, -minute)+`,"op":"r"}`)
	w.run(minute)
	w.write(0, `{"schema":{},"payload":{"before":null,"after":`+row(2, 7, -48*time.Hour)+`,"op":"r"}}`)
	w.write(0, `{"before":`+row(1, 5, -minute)+`,"after":null,"op":"d"}`)
	w.write(0, `{"op":"t"}`)
	w.run(minute)
	w.expect("07:59:00 08:00:00 r0 n:1 sum:5", "2026-12-31T08:00:00 2026-12-31T08:01:00 r0 n:1 sum:7", "07:59:00 08:00:00 r1 retracted:true n:null sum:null")
	w.write(0, `{"after":`+row(3, 1, 2*minute)+`,"op":"c"}`)
	w.run(20 * second)
	w.restartShard(0)
	w.write(0, `{"after":`+row(2, 9, 2*minute)+`,"op":"u"}`) // an old order, whose time is new
	w.run(minute)
	w.expect("08:02:00 08:03:00 r0 n:1 sum:1")
	w.expectRejects("malformed in/0/3", "late in/0/5")
}

func TestARemovalOutlastsAnUnreadVersionAndNoMore(t *testing.T) {
	s := spec(definition.Window{Size: minute, Keep: time.Hour})
	s.Upsert = []string{"id"}
	w := newHarness(t, s, 2, 1, options{})
	w.event(0, 0, `"id":1`)
	w.now = w.now.Add(second)
	w.write(1, `{"id":1,"__op":"d"}`)
	for range 8 {
		w.event(1, 0, `"id":2`)
		w.run(second, 0)
	}
	w.restartShard(0)
	for range 8 {
		w.event(1, 0, `"id":2`)
		w.run(second)
	}
	w.expectView(`{"n":1}`)
	for id := range 20_000 {
		w.event(0, 0, fmt.Sprint(`"id":-`, id+1))
		w.write(0, fmt.Sprintf(`{"id":-%d,"__op":"d"}`, id+1))
		if id%500 == 0 {
			w.run(minute)
		}
	}
	if w.countStateBytes() > 200<<10 {
		t.Errorf("%d bytes are stored for one row", w.countStateBytes())
	}
}

func TestAnIdleShardThatIsDownHoldsBackTheNextStage(t *testing.T) {
	s := spec(definition.Window{Size: 10 * second})
	s.Upsert, s.Key = []string{"id"}, []string{"k"}
	w := newHarness(t, s, 1, 2, options{})
	w.run(10 * second) // both shards send that they are idle
	for id := range 100 {
		w.event(0, 10*second, fmt.Sprintf(`"id":%d,"k":%d`, id, id%4))
	}
	w.route(0, 100, true, -1)
	for range 30 { // shard 1 is down
		w.now = w.now.Add(second)
		w.apply(0)
		w.commit(0)
	}
	w.expect()
	w.restartShard(1)
	w.run(10 * second)
	if rows := strings.Join(w.results, "\n"); len(w.results) != 4 || strings.Count(rows, `"revision":0`) != 4 || strings.Count(rows, `"n":25`) != 4 {
		t.Fatalf("got rows\n%s\nexpected revision 0 of 4 keys, each with n=25", rows)
	}
}
