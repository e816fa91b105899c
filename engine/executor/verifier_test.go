package executor_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"troupe/codecs/stored"
	"troupe/engine/eventtime"
	"troupe/engine/replay"
	"troupe/engine/state"
	"troupe/internal/naive"
)

func TestAVerifierWithManyPartitionsFindsEachKindOfDifference(t *testing.T) {
	for seed, shape := range []naive.Shape{shapes[0], shapes[2], shapes[5]} {
		random := rand.New(rand.NewPCG(uint64(seed), 7))
		w := newHarness(t, defaultKeepSpec(shape), 2, 2, options{})
		for i := range 300 {
			w.write(i%2, string(naive.NewEvent(random, i, epoch.Add(-time.Duration(random.Int64N(int64(10*minute)))), 4).JSON()))
		}
		w.run(minute)
		verify := func(results []string) replay.Report {
			v := replay.NewVerifier(replay.VerifierConfig{
				NewDisk: func() state.Disk { return nil },
				Plan:    w.plan, From: eventtime.Never, To: eventtime.Forever, RecordCount: 500_000, SpillDir: t.TempDir(), Progress: func(float64) {},
			})
			for offset, row := range results {
				w.must(v.Written(0, int64(offset), []byte(row)))
			}
			for partition, records := range w.input {
				for offset, r := range records {
					v.Input(int32(partition), int64(offset), eventtime.Forever, stored.Entry{Value: r.value}, nil)
				}
			}
			w.must(v.Recompute(t.Context()))
			report, err := v.Finish(t.Context())
			w.must(err)
			return report
		}
		last := w.results[len(w.results)-1]
		allButLast := slices.Clip(w.results[:len(w.results)-1])
		if report := verify(w.results); report.Differences != 0 || report.Compared < 100 {
			t.Fatalf("%+v: %+v", shape, report)
		}
		for expected, results := range map[string][]string{
			"was never written":  allButLast,
			"differs at":         append(allButLast, strings.Replace(last, `"n":`, `"n":9`, 1)),
			"has 2 records":      append(allButLast, last, last),
			"has no such events": append(allButLast, last, strings.Replace(last, `"k":"k`, `"k":"other`, 1)),
		} {
			if report := verify(results); report.Differences != 1 || !strings.Contains(report.Examples[0], expected) {
				t.Errorf("%+v: expected %q in %+v", shape, expected, report)
			}
		}
	}
}
