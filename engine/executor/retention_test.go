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
	"troupe/engine/eventtime"
	"troupe/engine/plan"
	"troupe/internal/naive"
)

func defaultKeepSpec(shape naive.Shape) definition.Pipeline {
	s := naiveSpec(shape)
	s.Window.DefaultKeep = true
	return s
}

// commitAfter lets time pass, and then has one live event move the watermark.
func (w *harness) commitAfter(d time.Duration, fields ...string) {
	w.run(d)
	w.event(0, w.now.Sub(epoch), fields...)
	w.run(20 * second)
}

// History comes in chunks of any order, between live events, restarts and pauses. Without a pause of five minutes
// nothing may be late. With pauses, the results must still equal a GROUP BY over the events that were not late.
func TestHistoryInAnyOrderEqualsAGroupBy(t *testing.T) {
	lateCount := 0
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 4))
			shape, pauses := shapes[int(seed)%len(shapes)], seed >= 6
			w := newHarness(t, defaultKeepSpec(shape), 1+random.IntN(3), 1+random.IntN(2), options{Memory: always(random.IntN(2))})
			events := map[[2]int64]naive.Event{}
			for chunk := range 40 {
				start := w.now
				if random.IntN(5) > 0 {
					start = epoch.Add(-30*eventtime.Day + time.Duration(random.IntN(60))*20*second)
				}
				for range 1 + random.IntN(6) {
					p := random.IntN(len(w.input))
					e := naive.NewEvent(random, len(events), start.Add(-time.Duration(random.Int64N(int64(20*second)))), 3)
					events[[2]int64{int64(p), int64(len(w.input[p]))}] = e
					w.write(p, string(e.JSON()))
				}
				w.run(time.Duration(random.IntN(7)) * second)
				if pauses && chunk%8 == 7 {
					w.run(time.Duration(3+random.IntN(4)) * minute)
				}
				if random.IntN(15) == 0 {
					w.restartShard(random.IntN(len(w.shards)))
				}
			}
			w.run(2 * minute)
			for _, r := range w.rejects {
				if !pauses || r.Reason != "late" {
					t.Fatalf("unexpected: %+v", r)
				}
				delete(events, [2]int64{int64(r.Partition), r.Offset})
			}
			lateCount += len(w.rejects)
			w.must(naive.Compare(w.results, naive.GroupBy(slices.Collect(maps.Values(events)), shape)))
		})
	}
	if lateCount < 50 {
		t.Fatalf("only %d late events were tried", lateCount)
	}
}

func TestOnlyDiscardedStateMakesAnEventLate(t *testing.T) {
	w := newHarness(t, spec(definition.Window{Size: minute, DefaultKeep: true}), 1, 1, options{})
	w.event(0, -23*hour)
	w.event(0, -48*hour)
	w.event(0, -50*hour)
	w.commitAfter(4 * minute)
	w.event(0, -50*hour) // which holds that bucket for five more minutes
	w.commitAfter(2 * minute)
	w.restartShard(0)
	w.results = nil
	for _, age := range []time.Duration{23 * hour, 48 * hour, 49 * hour, 50 * hour} {
		w.event(0, -age)
	}
	w.run(second)
	w.expectRejects("late in/0/7")
	w.expect("2026-12-31T06:00:00 2026-12-31T06:01:00 r2 n:3", "2026-12-31T07:00:00 2026-12-31T07:01:00 r0 n:1",
		"2027-01-01T09:00:00 2027-01-01T09:01:00 r1 n:2")
}

func TestABacklogDiscardsNothing(t *testing.T) {
	w := newHarness(t, spec(definition.Window{Size: minute, DefaultKeep: true}), 2, 1, options{})
	w.event(0, 0)
	w.event(1, 0)
	w.event(0, -48*hour)
	w.run(10 * second)
	w.event(1, -48*hour)
	for range 4 {
		w.event(0, w.now.Sub(epoch))
		w.run(5*minute, 1)
	}
	w.run(second)
	w.expectRejects()
}

func TestTheDefaultKeepIs1440Buckets(t *testing.T) {
	for window, expected := range map[definition.Window]time.Duration{
		{Size: minute}: eventtime.Day, {Size: hour}: 60 * eventtime.Day, {Size: hour, Every: second}: 24 * minute, {Size: 10 * time.Millisecond}: 5 * minute,
		{Gap: 30 * minute}: 30 * eventtime.Day, {Size: 1000 * hour}: eventtime.MaxDuration,
	} {
		window.DefaultKeep = true
		if plan, _ := plan.Compile(spec(window)); plan.Keep() != expected {
			t.Errorf("%+v keeps %v, expected %v", window, plan.Keep(), expected)
		}
	}
}

func TestStateThatOnlyWaitsIsOnDiskAndIsThenDeleted(t *testing.T) {
	const limit, bucketCount, idleCommits = 4 << 20, 5000, 50
	s := spec(definition.Window{Size: minute, DefaultKeep: true})
	s.Dedupe = "id"
	w := newHarness(t, s, 1, 1, options{Memory: always(limit)})
	for i := range bucketCount { // newest first
		if w.event(0, -48*hour-time.Duration(i)*minute, fmt.Sprint(`"id":`, i)); i%100 == 99 {
			w.run(second)
		}
	}
	for range idleCommits {
		w.event(0, w.now.Sub(epoch))
		w.run(second)
	}
	if usage := w.shards[0].Usage(); usage.Spilled < bucketCount*9/10 || usage.Bytes > 600*bucketCount { // its id, and two tables on disk
		t.Fatalf("%+v", usage)
	}
	w.event(0, -48*hour, `"id":0`)
	w.commitAfter(6 * minute)
	w.expectRejects(fmt.Sprint("duplicate in/0/", bucketCount+idleCommits))
	for id := range 4 * bucketCount { // until the ids are compacted
		if w.event(0, w.now.Sub(epoch), fmt.Sprint(`"id":`, id)); id%1000 == 0 {
			w.run(0)
		}
	}
	w.run(0)
	if usage := w.shards[0].Usage(); usage.Buckets > 20 || len(w.state[0]) > 100 {
		t.Fatalf("%+v, and %d state entries are left", usage, len(w.state[0]))
	}
}

func TestStateOfAnExplicitKeepGoesOnWithoutOne(t *testing.T) {
	s := spec(definition.Window{Size: minute})
	w := newHarness(t, s, 1, 1, options{})
	w.event(0, -hour)
	w.event(0, 0)
	w.run(10 * second)
	s.Window.DefaultKeep = true
	w.plan, _ = plan.Compile(s)
	w.restartShard(0)
	w.commitAfter(hour)
	w.results = nil
	w.event(0, -hour)
	w.event(0, 0)
	w.run(second)
	w.expectRejects("late in/0/3")
	w.expect("08:00:00 08:01:00 r1 n:2")
}

func TestARowChangesForAsLongAsItExists(t *testing.T) {
	s := spec(definition.Window{Size: minute, DefaultKeep: true}, "sum", "sum(x)")
	s.Upsert = []string{"id"}
	w := newHarness(t, s, 1, 1, options{WholeFrom: epoch.UnixNano()})
	w.event(0, -400*eventtime.Day, `"id":1,"x":5`)
	w.commitAfter(30*eventtime.Day, `"id":2,"x":1`)
	w.commitAfter(30*eventtime.Day, `"id":2,"x":1`)
	w.run(2 * minute)
	w.results = nil
	w.event(0, -399*eventtime.Day, `"id":1,"x":7`)
	w.run(second)
	w.expectRejects()
	w.expect("2025-11-28T08:00:00 2025-11-28T08:01:00 r1 retracted:true n:null sum:null", "2025-11-29T08:00:00 2025-11-29T08:01:00 r0 n:1 sum:7")
}

func TestAnOldSessionThatKeepsChangingHoldsNoOtherState(t *testing.T) {
	shape := naive.Shape{Gap: second}
	w := newHarness(t, defaultKeepSpec(shape), 1, 1, options{})
	random := rand.New(rand.NewPCG(1, 10))
	var events []naive.Event
	for range 40 {
		events = append(events, naive.NewEvent(random, len(events), epoch, 3)) // from a clock that stands still
		for i := range time.Duration(90) {
			events = append(events, naive.NewEvent(random, len(events), w.now.Add(i*2*second/3), 3))
		}
		w.now = w.now.Add(minute)
		for _, e := range events[len(w.input[0]):] {
			w.write(0, string(e.JSON()))
		}
		w.run(0)
	}
	w.run(minute)
	if w.expectRejects(); w.shards[0].Usage().Buckets > 1600 {
		t.Fatalf("%+v", w.shards[0].Usage())
	}
	w.must(naive.Compare(w.results, naive.GroupBy(events, shape)))
}

func TestCorrectionsAloneDoNotHoldBackTheNewestWindow(t *testing.T) {
	w := newHarness(t, spec(definition.Window{Size: minute, DefaultKeep: true}), 1, 1, options{})
	for range 10 {
		w.event(0, -hour)
		w.run(2 * second)
	}
	if len(w.results) == 0 || !strings.HasSuffix(w.results[len(w.results)-1], `"n":10}`) {
		t.Fatal(w.results)
	}
}

func TestAMarkerForNoValueIsNoID(t *testing.T) {
	s := spec(definition.Window{Size: minute})
	s.Dedupe = "id"
	w := newHarness(t, s, 1, 1, options{})
	for _, id := range []string{"NA", "NA", "", "", "a", "a"} {
		w.event(0, 0, fmt.Sprintf(`"id":%q`, id))
	}
	w.run(0)
	w.expectView(`{"n":5}`)
}

func TestDeletionsShowNoMissingFields(t *testing.T) {
	w := upsertHarness(t, func(s *definition.Pipeline) { s.Upsert = []string{"id"} }, "sum", "sum(x)")
	w.write(0, `{"id":1,"__op":"d"}`)
	w.run(0)
	if problems := w.plan.DescribeMissingFields(w.shards[0].Metadata()); problems != nil {
		t.Fatal(problems)
	}
}
