package replay

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"troupe/codecs/stored"
	"troupe/engine/accumulator"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
	"troupe/engine/exchange"
	"troupe/engine/executor"
	"troupe/engine/operator/process"
	"troupe/engine/plan"
	"troupe/engine/state"
	"troupe/storage/statedb"
)

var epoch = time.Date(2027, 1, 2, 8, 0, 0, 0, time.UTC)

// counter counts a key's events, and emits the count a minute after the last. It refuses an event whose x is null.
type counter struct{ count byte }

func (c *counter) Event(t *process.Turn, e *accumulator.Event) error {
	if e.Inputs[0] == 0 {
		return errors.New("it has no x")
	}
	c.count++
	t.Due = e.Time + int64(time.Minute)
	return nil
}

func (c *counter) Timer(t *process.Turn) {
	t.Emit(fmt.Appendf(nil, "%s=%d", t.Key, c.count))
	c.count = 0
}

func (c *counter) Save() []byte {
	if c.count == 0 {
		return nil
	}
	return []byte{c.count}
}

func (c *counter) Row([]byte) []byte { return c.Save() }

func newCounter(t *testing.T, timeSettings definition.Window) *process.KeyedProcessFunction {
	plan, err := plan.CompileKeyed(definition.Pipeline{Name: "c", From: "in", Key: []string{"k"}, Time: "ts", Window: timeSettings}, "counter")
	if err != nil {
		t.Fatal(err)
	}
	plan.AddInput("x", plan.Field("x"))
	return &process.KeyedProcessFunction{Plan: plan, Load: func(saved []byte) (process.State, error) {
		return &counter{append(saved, 0)[0]}, nil
	}}
}

func newEvent(key int, at time.Duration, x string) []byte {
	return fmt.Appendf(nil, `{"k":%d,"ts":%d,"x":%s}`, key, epoch.Add(at).Unix(), x)
}

func TestStateAndTimersSurviveARestartAndAreThenDeleted(t *testing.T) {
	stage := NewKeyed(newCounter(t, definition.Window{}), state.Options{})
	for offset, record := range [][]byte{newEvent(1, 0, "1"), newEvent(2, 0, "1"), newEvent(1, 30*time.Second, "1"), newEvent(1, 0, "null")} {
		stage.Add(int64(offset), epoch.Add(time.Hour).UnixNano(), record)
	}
	for _, step := range []struct {
		at       time.Duration
		expected string
	}{{59 * time.Second, "[]"}, {time.Minute, "[{2 2=1}]"}, {time.Hour, "[{2 2=1} {1 1=2}]"}} {
		stage.Advance(epoch.Add(step.at).UnixNano())
		if err := stage.Restart(time.Time{}); err != nil || fmt.Sprintf("%s", stage.Output) != step.expected {
			t.Fatalf("at %v: %s, %v; expected %s", step.at, stage.Output, err, step.expected)
		}
	}
	if counts := stage.Metadata().Counts; counts.Read != 4 || counts.Counted != 3 || len(stage.Rejects) != 1 || len(stage.committed) != 1 {
		t.Fatalf("%v, %d rejects, %d state entries", counts, len(stage.Rejects), len(stage.committed))
	}
}

func TestTimersOfAnIdleInputFollowItsTimeAcrossARestart(t *testing.T) {
	function := newCounter(t, definition.Window{TimersFollowInput: true})
	config := executor.Config{Plan: function.Plan, Function: function}
	start := epoch.Add(24 * time.Hour)
	shard, _ := executor.NewShard(config, state.NewStore(state.Options{}), start)
	router := exchange.NewRouter(function.Plan, 1, 0, 0, true)
	router.Route(0, start.UnixNano(), stored.Entry{Value: newEvent(1, 0, "1")}, nil)
	router.Drain(false, func(_ int, b *stored.Batch) { _ = shard.Apply(b, start) })
	first, _, _ := shard.PrepareCommit(start)
	store := state.NewStore(state.Options{})
	for _, entry := range first.State {
		store.Restore(entry)
	}
	shard, _ = executor.NewShard(config, store, start.Add(10*time.Second))
	for second := 10; second <= 60; second += 10 {
		now := start.Add(time.Duration(second) * time.Second)
		shard.Observe(executor.EndOffsets{Offsets: []int64{1}, Asked: now, Final: eventtime.Never}, now)
		if commit, _, _ := shard.PrepareCommit(now); (len(commit.Results) == 1) != (second == 60) {
			t.Fatalf("after %d s: %s", second, commit.Results)
		}
	}
}

func TestKeysPastTheMemoryLimitKeepTheirStateAndTimers(t *testing.T) {
	const keyCount, memoryLimit = 3000, 64 << 10
	db := statedb.New(t.TempDir(), memoryLimit)
	defer db.Close()
	function := newCounter(t, definition.Window{})
	limited, unlimited := NewKeyed(function, state.Options{}), NewKeyed(function, state.Options{})
	random := rand.New(rand.NewPCG(1, 1))
	for offset := range 4 * keyCount {
		if offset%keyCount == 0 {
			limited.Advance(eventtime.Never)
			limited.options = state.Options{Memory: func() int { return memoryLimit }, Disk: db.NewDisk()}
			if err := limited.Restart(time.Time{}); err != nil {
				t.Fatal(err)
			}
		}
		at := time.Duration(offset/100) * time.Second
		record := newEvent(random.IntN(keyCount), at, "1")
		for _, stage := range []*Keyed{limited, unlimited} {
			stage.Add(int64(offset), epoch.Add(time.Hour).UnixNano(), record)
			if offset%500 == 0 {
				stage.Advance(epoch.Add(at).UnixNano())
			}
		}
		if usage := limited.shard.Usage(); usage.Bytes > memoryLimit {
			t.Fatalf("after %d records: %+v", offset, usage)
		}
	}
	describe := func(entries []stored.Entry) string {
		return fmt.Sprintf("%q", slices.SortedStableFunc(slices.Values(entries), func(a, b stored.Entry) int { return bytes.Compare(a.Key, b.Key) }))
	}
	if rows := unlimited.Rows(); len(rows) < keyCount/2 || describe(limited.Rows()) != describe(rows) {
		t.Error("the views differ")
	}
	for _, stage := range []*Keyed{limited, unlimited} {
		stage.Advance(epoch.Add(time.Hour).UnixNano())
	}
	if len(unlimited.Output) < keyCount || describe(limited.Output) != describe(unlimited.Output) || limited.shard.Usage().Keys != 0 {
		t.Errorf("%d records, expected %d; %+v", len(limited.Output), len(unlimited.Output), limited.shard.Usage())
	}
}
