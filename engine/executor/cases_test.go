package executor_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"troupe/codecs/settings"
	"troupe/codecs/stored"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
	"troupe/engine/executor"
	"troupe/engine/plan"
	"troupe/engine/state"
)

const second, minute, hour = time.Second, time.Minute, time.Hour

func tenSeconds(t *testing.T, partitions int, aggregates ...string) *harness {
	return newHarness(t, spec(definition.Window{Size: 10 * second}, aggregates...), partitions, 1, options{})
}

func TestQuietAndEmptyPartitionsHoldNothingBack(t *testing.T) {
	w := tenSeconds(t, 3)
	w.event(1, 0)
	for i := range 13 {
		w.event(0, time.Duration(i)*second)
		w.run(second)
	}
	w.expect("08:00:00 08:00:10 r0 n:11")
}

func TestAStalledPartitionIsNotIdle(t *testing.T) {
	w := tenSeconds(t, 2)
	w.event(1, -hour)
	w.event(0, 0)
	w.run(3*w.plan.Window.Idle, 1)
	if w.expect(); w.shards[0].HeldBy() != 1 {
		t.Fatalf("held by %d", w.shards[0].HeldBy())
	}
	w.run(10 * second)
	w.expect("07:00:00 07:00:10 r0 n:1", "08:00:00 08:00:10 r0 n:1")
	w.expectRejects()
}

func TestFourEventsThenSilence(t *testing.T) {
	w := tenSeconds(t, 6)
	for i := range 4 {
		w.event(i, 0)
	}
	w.run(second)
	w.expectView(`{"n":4}`)
	w.run(12 * second)
	w.expect("08:00:00 08:00:10 r0 n:4")
	w.expectView("")
	if w.run(hour); w.shards[0].Metadata().Watermark > epoch.UnixNano() || w.shards[0].Usage().Buckets != 1 {
		t.Fatal("the wall clock moved the watermark or expired state")
	}
}

func TestABacklogReadUnevenlyHasNothingLate(t *testing.T) {
	w := newHarness(t, spec(definition.Window{Size: hour}), 2, 1, options{})
	for i := range time.Duration(60) {
		w.event(0, -2*hour+i*minute)
		w.event(1, -hour+i*minute)
	}
	w.run(minute, 0)
	w.run(minute)
	w.expect("06:00:00 07:00:00 r0 n:60", "07:00:00 08:00:00 r0 n:60")
	w.expectRejects()
}

func TestAStragglerJoinsTwoWrittenSessions(t *testing.T) {
	w := newHarness(t, spec(definition.Window{Gap: 30 * second}), 1, 1, options{})
	w.event(0, -100*second)
	w.event(0, -50*second)
	w.run(10 * second)
	w.expect("07:58:20 07:58:50 r0 n:1", "07:59:10 07:59:40 r0 n:1")
	w.restartShard(0)
	w.event(0, -75*second)
	w.run(10 * second)
	w.expect("07:59:10 07:59:40 r1 retracted:true n:null", "07:58:20 07:58:50 r1 retracted:true n:null", "07:58:20 07:59:40 r0 n:3")
	w.event(0, -60*second)
	w.run(10 * second)
	w.expect("07:58:20 07:59:40 r1 n:4")
}

func TestAnEndlessSessionHasBoundedState(t *testing.T) {
	w := newHarness(t, spec(definition.Window{Gap: 30 * second}), 1, 1, options{})
	for range 1800 {
		w.event(0, w.now.Sub(epoch))
		w.run(2 * second)
	}
	if w.expectView(`{"n":1800}`); w.shards[0].Usage().Buckets > 15 {
		t.Fatalf("%+v", w.shards[0].Usage())
	}
	w.run(minute)
	w.expect("08:00:00 09:00:28 r0 n:1800")
	w.expectView("")
}

func TestAProducerThatStalledRevisesItsWindows(t *testing.T) {
	w := newHarness(t, spec(definition.Window{Size: 30 * second}), 2, 1, options{})
	for i := range time.Duration(65) {
		w.event(0, i*second)
		w.run(second)
	}
	w.expect("08:00:00 08:00:30 r0 n:30", "08:00:30 08:01:00 r0 n:30")
	for i := range time.Duration(60) {
		w.event(1, i*second)
	}
	w.run(second)
	w.expect("08:00:00 08:00:30 r1 n:60", "08:00:30 08:01:00 r1 n:60")
	w.expectRejects()
}

func TestADayOfHistoryAfterIdlenessHasNothingLate(t *testing.T) {
	w := newHarness(t, spec(definition.Window{Size: hour}), 6, 1, options{})
	w.run(hour)
	for i := range 24 * 60 {
		if w.event(i/100%6, time.Duration(i)*minute-24*hour); i%100 == 99 {
			w.run(second)
		}
	}
	w.run(minute)
	if w.expectRejects(); w.shards[0].Metadata().Counts.Counted != 24*60 {
		t.Fatal(w.shards[0].Metadata().Counts)
	}
}

func TestAnEventFromTheFutureMovesNoClock(t *testing.T) {
	for _, readAfter := range []time.Duration{0, 72 * hour} {
		w := tenSeconds(t, 1)
		w.event(0, 24*hour)
		for range 10 {
			w.event(0, 0)
		}
		w.now = w.now.Add(readAfter)
		w.run(20 * second)
		w.expect("08:00:00 08:00:10 r0 n:10")
		w.expectRejects("future in/0/0")
	}
}

func TestTheViewHasEventsStampedSlightlyAhead(t *testing.T) {
	w := newHarness(t, spec(definition.Window{Size: minute, Every: second}), 1, 1, options{})
	w.event(0, -30*second)
	w.event(0, 50*second)
	w.run(second)
	if w.expectView(`{"n":2}`); w.shards[0].Metadata().Watermark > epoch.UnixNano() {
		t.Fatal("an event moved the clock beyond its arrival")
	}
}

func TestAnEventOlderThanKeepIsLate(t *testing.T) {
	w := tenSeconds(t, 2)
	w.event(0, 0)
	w.run(6 * second)
	w.event(1, -4*minute)
	w.event(1, -10*minute)
	w.run(second)
	w.expect("07:56:00 07:56:10 r0 n:1")
	w.expectRejects("late in/1/1")
	lateness := w.shards[0].Metadata().Counts.Lateness
	if lateness[0] != 1 || lateness[slices.Index(executor.LatenessBounds, 5*minute)] != 1 || lateness[slices.Index(executor.LatenessBounds, 15*minute)] != 1 {
		t.Fatal(lateness)
	}
}

func TestDaysFollowTheZone(t *testing.T) {
	for _, c := range []struct {
		zone        string
		times, want []string
	}{
		{"Asia/Shanghai", []string{"2026-12-01T15:59:59Z", "2026-12-01T16:00:00Z"},
			[]string{"2026-11-30T16:00:00 2026-12-01T16:00:00 r0 n:1", "2026-12-01T16:00:00 2026-12-02T16:00:00 r0 n:1"}},
		{"Europe/Berlin", []string{"2026-03-29 12:00", "2026-10-25 00:00", "2026-10-25 23:59"},
			[]string{"2026-03-28T23:00:00 2026-03-29T22:00:00 r0 n:1", "2026-10-24T22:00:00 2026-10-25T23:00:00 r0 n:2"}},
		{"America/Santiago", []string{"2026-04-05T03:30:00Z", "2026-09-06T04:00:00Z"}, // clocks change at midnight
			[]string{"2026-04-04T03:00:00 2026-04-05T04:00:00 r0 n:1", "2026-09-06T04:00:00 2026-09-07T03:00:00 r0 n:1"}},
	} {
		s := spec(definition.Window{Size: eventtime.Day, Calendar: settings.Days})
		s.Zone, _ = time.LoadLocation(c.zone)
		w := newHarness(t, s, 1, 1, options{})
		for _, at := range c.times {
			w.write(0, fmt.Sprintf(`{"ts":%q}`, at))
		}
		w.run(10 * second)
		w.expect(c.want...)
	}
}

func TestDecimalsAreExactAndSlideOutExactly(t *testing.T) {
	amounts := []string{"0.0159", "0.0119", "0.0272"}
	for turn := range 6 {
		w := newHarness(t, spec(definition.Window{Size: 5 * second, Every: second}, "sum", "sum(x)"), 1, 1, options{})
		for i := range 3 {
			w.event(0, time.Duration(i)*second, `"x":`+amounts[(turn+i*(1+turn/3))%3])
		}
		w.run(3 * second)
		w.expectView(`{"n":3,"sum":0.055}`)
		w.event(0, 3*second, `"x":0`)
		w.run(4 * second)
		w.expectView(`{"n":1,"sum":0}`)
		w.run(second)
		w.expectView("")
	}
}

func TestADayEverySecondIsOneBucketForOneEvent(t *testing.T) {
	w := newHarness(t, spec(definition.Window{Size: 24 * hour, Every: second}), 1, 1, options{})
	w.event(0, 0)
	w.run(10 * second)
	if w.expectView(`{"n":1}`); w.shards[0].Usage().Buckets != 1 || len(w.results) != 8 {
		t.Fatalf("%+v, %d rows", w.shards[0].Usage(), len(w.results))
	}
	if _, err := plan.Compile(spec(definition.Window{Size: 48 * hour, Every: second})); err == nil || !strings.Contains(err.Error(), "limit of 100000") {
		t.Fatal(err)
	}
}

func TestManyKeysSpillLoseNothingAndExpire(t *testing.T) {
	const keys, buckets, limit = 2000, 12, 400 << 10
	s := spec(definition.Window{Size: minute, Every: 10 * second})
	s.Key = []string{"k"}
	w := newHarness(t, s, 1, 1, options{Memory: always(limit)})
	for i := range keys * buckets {
		if w.event(0, time.Duration(i/keys)*10*second, fmt.Sprint(`"k":`, i)); i%keys == keys-1 {
			w.run(10 * second)
		}
	}
	w.run(70 * second)
	if usage := w.shards[0].Usage(); usage.Spilled == 0 || usage.Keys != keys || usage.Bytes > limit {
		t.Fatalf("%+v", usage)
	}
	w.event(0, 0, `"k":0`)
	w.run(10 * second)
	if len(w.results) != 6*(keys*buckets+1) || !strings.HasSuffix(w.results[len(w.results)-1], `"revision":1,"k":0,"n":2}`) {
		t.Fatalf("%d rows, ending in %s", len(w.results), w.results[len(w.results)-1])
	}
	w.run(10 * minute)
	w.event(0, w.now.Sub(epoch))
	if w.run(second); w.shards[0].Usage().Bytes > 10<<10 || len(w.state[0]) != 2 {
		t.Fatalf("%+v, %d entries of state", w.shards[0].Usage(), len(w.state[0]))
	}
}

func TestMalformedRecordsAreSetAsideOnce(t *testing.T) {
	w := tenSeconds(t, 1, "sum", "sum(x)")
	w.event(0, 0)
	for _, bad := range []string{``, `{`, `{"x":1}`} {
		w.write(0, bad)
	}
	w.event(0, 0, `"x":"abc"`)
	w.event(0, 0, `"x":"1.5"`)
	w.run(second)
	w.restartSource(0)
	w.restartShard(0)
	w.run(20 * second)
	w.expect("08:00:00 08:00:10 r0 n:2 sum:1.5")
	w.expectRejects("malformed in/0/1", "malformed in/0/2", "malformed in/0/3", "malformed in/0/4")
	if r := w.rejects[3]; r.Detail != `x: "abc" is not a number` || !strings.Contains(r.Excerpt, "abc") {
		t.Fatalf("%+v", r)
	}
}

func TestDedupeCountsAnIDOnceForItsKey(t *testing.T) {
	s := spec(definition.Window{Size: 10 * second})
	s.Key, s.Dedupe = []string{"a.k"}, "id"
	w := newHarness(t, s, 1, 1, options{})
	w.event(0, 0, `"a":{"k":"x"},"id":1`)
	w.event(0, 0, `"a":{"k":"x"},"id":1.0`)
	w.event(0, 0, `"a":{"k":"y"},"id":1`)
	w.event(0, 0, `"a":{"k":"y"}`)
	w.event(0, 0, `"a":{"k":"y"}`)
	w.run(5 * minute)
	w.restartShard(0)
	w.event(0, 5*minute, `"a":{"k":"x"},"id":1`)
	w.run(minute)
	w.event(0, 6*minute, `"a":{"k":"x"},"id":1`)
	w.run(minute)
	w.expect("08:00:00 08:00:10 r0 a.k:x n:1", "08:00:00 08:00:10 r0 a.k:y n:3", "08:06:00 08:06:10 r0 a.k:x n:1")
	w.expectRejects("duplicate in/0/1", "duplicate in/0/5")
}

func TestWindowsThatAreOnlyPartlyRetainedAreSkipped(t *testing.T) {
	w := newHarness(t, spec(definition.Window{Size: 20 * second, Every: 10 * second}), 1, 1, options{WholeFrom: epoch.Add(5 * second).UnixNano()})
	w.event(0, 7*second)
	w.event(0, 12*second)
	w.run(minute)
	w.expect("08:00:10 08:00:30 r0 n:1")
	w.expectRejects("late in/0/0")
}

func TestInputThatWasDeletedUnreadIsAnError(t *testing.T) {
	w := newHarness(t, spec(definition.Window{Size: second}), 3, 1, options{InputFrom: []int64{0, 0, 5}})
	w.event(0, 0)
	w.run(second)
	for partition, lost := range []bool{true, true, false} { // one that had a record, one that had none, and one that began there
		if err := w.shards[0].Apply(&stored.Batch{Source: int32(partition), From: 5, To: 5, Fresh: true}, w.now); errors.Is(err, executor.ErrInputLost) != lost {
			t.Fatal(partition, err)
		}
	}
}

func TestStoredStateDoesNotGrowWithUpdates(t *testing.T) {
	size := func(updates int) int {
		s := spec(definition.Window{Size: hour})
		s.Key = []string{"k"}
		w := newHarness(t, s, 1, 1, options{})
		for i := range 100 * updates {
			if w.event(0, 0, fmt.Sprint(`"k":`, i%100)); i%100 == 99 {
				w.run(0)
			}
		}
		return w.countStateBytes()
	}
	if few, many := size(1), size(300); many > 5*few {
		t.Fatalf("%d bytes after one update, %d after 300", few, many)
	}
}

func TestStateOfAnotherFormatIsRefused(t *testing.T) {
	metadata := stored.Append(nil, &stored.CheckpointMetadata{Version: stored.Version + 1})
	store := state.NewStore(state.Options{})
	store.Restore(stored.Entry{Key: []byte{0}, Value: metadata})
	if _, err := executor.NewShard(executor.Config{Plan: tenSeconds(t, 1).plan}, store, epoch); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Fatal(err)
	}
}

func TestWindowsLargerThanACommit(t *testing.T) {
	const keys = 600
	s := spec(definition.Window{Size: 2 * second, Every: second})
	s.Key = []string{"k"}
	w := newHarness(t, s, 1, 1, options{})
	for i := range keys {
		w.event(0, -minute, fmt.Sprintf(`"k":"%0500d"`, i))
	}
	if w.run(10 * second); len(w.results) != 2*keys {
		t.Fatalf("%d rows", len(w.results))
	}
}

func TestSessionsThatEndDuringAScanAreWrittenBeforeTheyExpire(t *testing.T) {
	const keyCount = 8000
	s := spec(definition.Window{Gap: 10 * second})
	s.Key = []string{"k"}
	w := newHarness(t, s, 1, 1, options{Memory: always(1 << 20)})
	w.now = epoch.Add(2 * hour)
	for key := range keyCount { // one bucket of several pages, with sessions that end at 11s and at 19s
		w.event(0, time.Duration(1+key%2*8)*second, fmt.Sprintf(`"k":%d`, key))
	}
	w.run(0)
	applyEvent := func(at time.Duration) {
		w.event(0, at, `"k":"clock"`)
		w.route(0, 1, true, -1)
		w.apply(0)
	}
	applyEvent(17 * second)
	w.commitOnce(0)
	if len(w.results) == 0 || len(w.results) >= keyCount/2 {
		t.Fatalf("the first commit has %d of %d due sessions, expected only some", len(w.results), keyCount/2)
	}
	applyEvent(hour)
	w.commit(0)
	if len(w.results) != keyCount+1 {
		t.Fatalf("%d sessions were written, expected %d", len(w.results), keyCount+1)
	}
}
