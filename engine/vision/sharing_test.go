package vision

import (
	"math/bits"
	"slices"
	"testing"
	"time"
)

// farm is workers that each have their own queue, as Kafka's consumers do, and say nothing of their work.
type farm struct {
	streams, fps, workers int
	work                  time.Duration
}

// run returns, for the last 20 of 30 seconds, the results a second that came in order, their ages, and the longest that a stream went without.
func (f farm) run() (rate int, ages []time.Duration, longestGap time.Duration) {
	type flight struct {
		Credit
		stream        int
		arrived, done time.Time
	}
	var (
		credits Credits
		turns   Turns[int]
		flights []flight
	)
	start, period := time.Unix(1000, 0), 1000/f.fps
	places, free := make([]Place[int], f.streams), make([]time.Time, f.workers)
	newest, shown, served := make([]time.Time, f.streams), make([]time.Time, f.streams), slices.Repeat([]time.Time{start}, f.streams)
	for ms := range 30_000 {
		now := start.Add(time.Duration(ms) * time.Millisecond)
		for s := ms % period; s < f.streams; s += period {
			places[s].Stream, newest[s] = s, now
			turns.Want(&places[s], now)
		}
		flights = slices.DeleteFunc(flights, func(l flight) bool {
			if l.done.After(now) {
				return false
			}
			if credits.Answered(l.Credit, 0, turns.Waiting(), now); l.arrived.After(shown[l.stream]) {
				if longestGap = max(longestGap, now.Sub(served[l.stream])); ms >= 10_000 {
					ages = append(ages, now.Sub(l.arrived))
				}
				shown[l.stream], served[l.stream] = l.arrived, now
			}
			return true
		})
		for credits.Free() && turns.Waiting() {
			stream, credit := turns.Next(now), credits.Take(now)
			worker, _ := bits.Mul32(bits.Reverse32(credit.Lane), uint32(f.workers))
			free[worker] = slices.MaxFunc([]time.Time{free[worker], now}, time.Time.Compare).Add(f.work)
			flights = append(flights, flight{credit, stream, newest[stream], free[worker]})
		}
	}
	return len(ages) / 20, ages, max(longestGap, start.Add(30*time.Second).Sub(slices.MinFunc(served, time.Time.Compare)))
}

func TestOverloadLowersTheRateAndNotTheFreshness(t *testing.T) {
	for f, least := range map[farm]int{
		{1, 25, 1, 200 * time.Millisecond}:  5,
		{1, 25, 3, 200 * time.Millisecond}:  13,
		{1, 25, 4, 200 * time.Millisecond}:  18,
		{1000, 2, 2, 5 * time.Millisecond}:  380,
		{1000, 5, 16, 8 * time.Millisecond}: 1800,
	} {
		if rate, ages, gap := f.run(); rate < least || slices.Max(ages) >= 500*time.Millisecond || gap > 5*time.Second {
			t.Errorf("%+v: %d results a second, up to %v old, with a gap of %v", f, rate, slices.Max(ages), gap)
		}
	}
}

func TestASenderThatWaitsForItsAnswerIsServed(t *testing.T) {
	var turns Turns[string]
	quiet, start := &Place[string]{Stream: "quiet"}, time.Unix(1000, 0)
	turns.Want(quiet, start)
	for second, want := range []string{"busy", "busy", "busy", "busy", "quiet", "busy"} {
		now := start.Add(time.Duration(second+1) * time.Second)
		if turns.Want(&Place[string]{Stream: "busy"}, now); turns.Next(now) != want {
			t.Fatalf("it is not %s's turn after %d s", want, second+1)
		}
	}
}

func TestASlowSenderIsServedBesideAFastOne(t *testing.T) {
	var turns Turns[int]
	places, served := []*Place[int]{{Stream: 0}, {Stream: 1}}, [2]int{}
	for ms := 0; ms < 60_000; ms += 20 {
		now := time.UnixMilli(int64(ms))
		if turns.Want(places[0], now); ms%4000 == 500 {
			turns.Want(places[1], now)
		}
		if ms%1000 == 0 { // the detector takes a second
			served[turns.Next(now)]++
		}
	}
	if served[1] < 6 {
		t.Fatal(served)
	}
}

func TestAnOutageIsSoonForgotten(t *testing.T) {
	var c Credits
	now := time.Unix(1000, 0)
	c.Belated(Credit{Taken: now.Add(-time.Minute)}, now)
	if c.Answered(c.Take(now), 0, false, now.Add(50*time.Millisecond)); c.Rate() < 5 {
		t.Fatal(c.Rate())
	}
}
