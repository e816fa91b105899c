package executor_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"troupe/codecs/stored"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
	"troupe/engine/operator"
	"troupe/engine/plan"
	"troupe/engine/replay"
	"troupe/internal/naive"
)

var shapes = []naive.Shape{
	{Size: 5 * second, Every: 5 * second}, {Size: 20 * second, Every: second}, {Size: 10 * second, Every: 4 * second},
	{Size: 70 * second, Every: second}, {Gap: 2 * second}, {Gap: 7 * second},
}

func naiveSpec(shape naive.Shape) definition.Pipeline {
	s := spec(definition.Window{Size: shape.Size, Every: shape.Every, Gap: shape.Gap})
	s.Key, s.Where, s.Aggregates = []string{"k"}, `status != "test"`, nil
	for _, a := range naive.Aggregates {
		s.Aggregates = append(s.Aggregates, definition.Aggregate{Name: a[0], Formula: a[1]})
	}
	return s
}

// Sources, shards and commits take random turns, and any of them may lose its memory or a batch.
func TestLastRevisionsEqualAGroupBy(t *testing.T) {
	revised, late := 0, 0
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			shape := shapes[int(seed)%len(shapes)]
			s := naiveSpec(shape)
			s.Window.Keep, s.Window.Idle = time.Duration(random.IntN(30))*second, time.Duration(1+random.IntN(5))*second
			w := newHarness(t, s, 1+random.IntN(5), 1+random.IntN(3), options{Memory: always(random.IntN(2))})
			events := play(w, random)
			w.run(2 * minute)
			for _, r := range w.rejects {
				if _, known := events[[2]int64{int64(r.Partition), r.Offset}]; !known || r.Reason != "late" {
					t.Fatalf("unexpected or repeated: %+v", r)
				}
				delete(events, [2]int64{int64(r.Partition), r.Offset})
			}
			want := naive.GroupBy(slices.Collect(maps.Values(events)), shape)
			w.must(naive.Compare(w.results, want))
			var kept int64
			for _, shard := range w.shards {
				kept += shard.Metadata().Counts.Counted + shard.Metadata().Counts.Filtered
			}
			if kept != int64(len(events)) {
				t.Fatalf("%d counted or filtered, want %d", kept, len(events))
			}
			revised, late = revised+len(w.results)-len(want), late+len(w.rejects)
		})
	}
	if revised < 100 || late < 100 {
		t.Fatalf("only %d revisions and %d late events were tried", revised, late)
	}
}

func play(w *harness, random *rand.Rand) map[[2]int64]naive.Event {
	events := map[[2]int64]naive.Event{}
	keys, disorder, batch := 1+random.IntN(12), 1+random.Int64N(int64(40*second)), 1+random.IntN(30)
	for range 700 {
		p, s := random.IntN(len(w.input)), random.IntN(len(w.shards))
		switch turn := random.IntN(100); {
		case turn < 35:
			at := w.now
			if random.IntN(3) == 0 {
				at = at.Add(-time.Duration(random.Int64N(disorder)))
			}
			e := naive.NewEvent(random, len(events), at, keys)
			events[[2]int64{int64(p), int64(len(w.input[p]))}] = e
			w.write(p, string(e.JSON()))
		case turn < 50:
			w.now = w.now.Add(time.Duration(random.IntN(2000)) * time.Millisecond)
		case turn < 70:
			if w.route(p, batch, random.IntN(2) == 0, -1); random.IntN(3) == 0 {
				w.acked[p] = w.routers[p].Drained()
			}
		case turn < 82:
			w.apply(s)
		case turn < 86:
			w.commitOnce(s)
		case turn < 92:
			w.commit(s)
		case turn < 94:
			w.run(time.Duration(random.IntN(8)) * second)
		case turn < 96: // a batch is lost, and the next lands before the source starts again
			w.route(p, batch, true, s)
			w.route(p, batch, true, -1)
			w.restartSource(p)
		case turn < 98:
			w.restartShard(s)
		default:
			w.view()
		}
	}
	return events
}

func TestAWatchEndsEqualToAFreshOne(t *testing.T) {
	for seed, shape := range slices.Concat(shapes, shapes) {
		random, byBucket := rand.New(rand.NewPCG(uint64(seed), 2)), seed >= len(shapes)
		w := newHarness(t, naiveSpec(shape), 1, 1, options{})
		watch, held := w.shards[0].Watch(byBucket), map[string]string{}
		read := func(watch operator.Watcher, into map[string]string) map[string]string {
			rows, whole, err := watch.Read(w.now)
			if w.must(err); whole {
				clear(into)
			}
			for _, row := range rows {
				into[string(row.Key)] = string(row.Value)
			}
			return into
		}
		for i := range 120 {
			w.write(0, string(naive.NewEvent(random, i, w.now.Add(-time.Duration(random.IntN(4))*second), 6).JSON()))
			if w.run(time.Duration(random.IntN(4)) * 300 * time.Millisecond); watch.Changed(w.now) {
				read(watch, held)
			}
			fresh := w.shards[0].Watch(byBucket)
			if want := read(fresh, map[string]string{}); !maps.Equal(held, want) {
				t.Fatalf("%+v, step %d: got %v, want %v", shape, i, held, want)
			}
			fresh.Close()
		}
	}
}

func TestReplayWritesEachWindowOnceInAnyOrder(t *testing.T) {
	for seed, shape := range shapes {
		random := rand.New(rand.NewPCG(uint64(seed), 3))
		plan, _ := plan.Compile(naiveSpec(shape))
		run := replay.New(plan, replay.Options{WholeFrom: eventtime.Never, Reject: func(r stored.Entry) { t.Errorf("%s", r.Value) }})
		var events []naive.Event
		for i := range 1500 {
			events = append(events, naive.NewEvent(random, i, epoch.Add(time.Duration(random.Int64N(int64(10*minute)))), 3))
			run.Add(int32(i%2), int64(i), eventtime.Forever, stored.Entry{Value: events[i].JSON()}, nil)
		}
		var rows []string
		_, err := run.Finish(func(row stored.Entry) error { rows = append(rows, string(row.Value)); return nil })
		if want := naive.GroupBy(events, shape); err != nil || len(rows) != len(want) || naive.Compare(rows, want) != nil {
			t.Fatalf("%+v: %v, %v", shape, err, naive.Compare(rows, want))
		}
	}
}

// Each window has more keys than fit in memory, and more rows than fit in a commit. A shard may stop in the middle of one.
func TestLargeWindowsInLittleMemoryEqualAGroupBy(t *testing.T) {
	const keyCount, memoryLimit = 2500, 192 << 10
	blockedCount := 0
	for seed, test := range []struct {
		shape   naive.Shape
		upserts bool
	}{{shapes[0], false}, {shapes[2], false}, {shapes[5], false}, {shapes[0], true}, {shapes[2], true}} {
		random := rand.New(rand.NewPCG(uint64(seed), 11))
		s := defaultKeepSpec(test.shape)
		if test.upserts {
			s.Upsert = []string{"id"}
		}
		w := newHarness(t, s, 1, 1+seed%2, options{Memory: always(memoryLimit)})
		rows := map[int]naive.Event{}
		for round := range 4 {
			for range keyCount {
				id := len(rows)
				if test.upserts && round > 0 && random.IntN(2) == 0 {
					id = random.IntN(id)
				}
				row := naive.NewEvent(random, id, epoch.Add(-time.Duration(random.IntN(6))*second), keyCount)
				row.Key += strings.Repeat("-", 200)
				rows[id] = row
				w.write(0, string(row.JSON()))
				w.route(0, 1, false, -1)
			}
			w.route(0, 0, true, -1)
			for range 6 {
				w.now = w.now.Add(4 * second)
				for shard := range w.shards {
					w.apply(shard)
					w.commitOnce(shard)
					if usage := w.shards[shard].Usage(); usage.Bytes > 2*memoryLimit {
						t.Fatalf("%+v: %+v", test, usage)
					}
					if w.shards[shard].IsBlocked() {
						blockedCount++
						w.restartShard(shard)
					}
				}
			}
		}
		w.run(minute)
		w.expectRejects()
		w.must(naive.Compare(w.results, naive.GroupBy(slices.Collect(maps.Values(rows)), test.shape)))
	}
	if blockedCount < 4 {
		t.Fatalf("only %d windows were interrupted", blockedCount)
	}
}
