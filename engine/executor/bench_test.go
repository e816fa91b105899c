package executor_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"troupe/codecs/stored"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
	"troupe/engine/plan"
	"troupe/engine/replay"
	"troupe/examples"
)

func BenchmarkReplayOneEvent(b *testing.B) {
	s := spec(definition.Window{Size: minute, Every: second}, "revenue", "sum(price * qty)", "largest", "max(price)", "refunds", "count_if(refund)")
	s.Key = []string{"region"}
	plan, _ := plan.Compile(s)
	random, events := rand.New(rand.NewPCG(1, 1)), make([][]byte, 10_000)
	for i := range events {
		events[i] = examples.AppendOrder(nil, random, int64(i), epoch.Add(time.Duration(i)*time.Millisecond), examples.Regions[random.IntN(8)])
	}
	run := replay.New(plan, replay.Options{WholeFrom: eventtime.Never, Reject: func(r stored.Entry) { b.Fatalf("%s", r.Value) }})
	for i := 0; b.Loop(); i++ {
		run.Add(0, int64(i), eventtime.Forever, stored.Entry{Value: events[i%len(events)]}, nil)
	}
}
