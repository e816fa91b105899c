package alarm

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"troupe/codecs/stored"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
	"troupe/engine/exchange"
	"troupe/engine/executor"
	"troupe/engine/operator/process"
	"troupe/engine/replay"
	"troupe/engine/state"
	"troupe/storage/statedb"
)

func TestABacklogInSeveralPartitionsRaisesWhatOneWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rule := Rule{Input: definition.Pipeline{Name: "a", From: "in", Key: []string{"k"}, Time: "ts"}, When: "c > 1", For: 2 * time.Second}
		plain, _ := Compile(rule, false)
		rule.Partitioning = rapid.SampledFrom([]process.Partitioning{process.Scattered, process.MaybeScattered}).Draw(t, "partitioning")
		hasRecordKeys := rapid.Bool().Draw(t, "hasRecordKeys") // as when partitions have been added
		program, _ := Compile(rule, false)
		inOrder, ends, batches := replay.NewKeyed(plain, state.Options{}), make([]int64, 3), make([][][]byte, 3)
		var routers []*exchange.Router
		for p := range ends {
			routers = append(routers, exchange.NewRouter(program.Plan, 1, int32(p), 0, true))
		}
		for i := range 60 {
			p := rapid.IntRange(0, 2).Draw(t, "partition")
			record := fmt.Appendf(nil, `{"ts":%d,"k":%d,"c":%d}`, at(i-i%2*200).Unix(), i%2, rapid.IntRange(0, 5).Draw(t, "c")) // one key has a slow clock
			inOrder.Add(int64(i), at(i).UnixNano(), record)
			entry := stored.Entry{Value: record}
			if hasRecordKeys {
				entry.Key = fmt.Append(nil, i%2)
			}
			routers[p].Route(ends[p], at(i).UnixNano(), entry, nil)
			routers[p].Drain(false, func(_ int, b *stored.Batch) { batches[p] = append(batches[p], stored.Append(nil, b)) })
			ends[p]++
		}
		inOrder.Advance(eventtime.Never)

		now, committed := at(100), map[string]stored.Entry{}
		shard := restoreShard(t, program, nil, now)
		var got []stored.Entry
		restart := func() {
			c, _, _ := shard.PrepareCommit(now)
			for _, entry := range c.State {
				if committed[string(entry.Key)] = entry; entry.Value == nil {
					delete(committed, string(entry.Key))
				}
			}
			got = append(got, c.Results...)
			shard = restoreShard(t, program, slices.Collect(maps.Values(committed)), now)
		}
		for len(slices.Concat(batches...)) > 0 {
			switch rapid.IntRange(0, 4).Draw(t, "step") {
			case 3:
				shard.Observe(executor.EndOffsets{Offsets: ends, Asked: now, Final: eventtime.Never}, now)
			case 4:
				restart()
			}
			p := rapid.IntRange(0, 2).Draw(t, "next")
			for len(batches[p]) == 0 {
				p = (p + 1) % 3
			}
			b, _ := stored.DecodeBatch(batches[p][0])
			batches[p], now = batches[p][1:], now.Add(100*time.Millisecond)
			_ = shard.Apply(b, now)
		}
		for range 3 {
			now = now.Add(time.Second)
			shard.Observe(executor.EndOffsets{Offsets: ends, Asked: now, Final: eventtime.Never}, now)
		}
		restart()
		for _, records := range [][]stored.Entry{got, inOrder.Output} {
			slices.SortStableFunc(records, func(a, b stored.Entry) int { return bytes.Compare(a.Key, b.Key) })
		}
		if got, want := fmt.Sprintf("%s", got), fmt.Sprintf("%s", inOrder.Output); got != want {
			t.Fatalf("got\n%s\nwant\n%s", got, want)
		}
	})
}

func TestARecordThatAnOlderFormulaHasReadRaisesNothing(t *testing.T) {
	input := definition.Pipeline{Name: "a", From: "in", Time: "ts"}
	before, _ := Compile(Rule{Input: input, When: "running and c > 90"}, false)
	after, _ := Compile(Rule{Input: input, When: "c > 95"}, false)
	shard := restoreShard(t, after, nil, epoch)
	router := exchange.NewRouter(before.Plan, 1, 0, 0, true)
	router.Route(0, epoch.UnixNano(), stored.Entry{Value: fmt.Appendf(nil, `{"ts":%d,"running":true,"c":20}`, epoch.Unix())}, nil)
	router.Drain(false, func(_ int, b *stored.Batch) { _ = shard.Apply(b, epoch) })
	if c, _, _ := shard.PrepareCommit(epoch); len(c.Results) > 0 || shard.Metadata().Counts.Counted != 1 {
		t.Errorf("%s, %v", c.Results, shard.Metadata().Counts)
	}
}

func TestHeldRecordsOfFormat1Open(t *testing.T) {
	program, _ := Compile(Rule{Input: definition.Pipeline{Name: "a", From: "in", Time: "ts"}, When: "c > 1", Partitioning: process.Scattered}, false)
	shard := restoreShard(t, program, nil, epoch)
	empty, _, _ := shard.PrepareCommit(epoch)
	page, _ := hex.DecodeString("0801121510808088abe6baf2f6312209828880808080808028")
	head := empty.State[len(empty.State)-1]
	shard = restoreShard(t, program, []stored.Entry{head, {Key: []byte("h\x00\x00\x00\x00"), Value: page}}, epoch)
	shard.Observe(executor.EndOffsets{Offsets: []int64{0}, Asked: epoch, Final: eventtime.Never}, epoch)
	shard.Observe(executor.EndOffsets{Offsets: []int64{0}, Asked: at(1), Final: eventtime.Never}, at(1))
	if c, _, _ := shard.PrepareCommit(epoch); len(c.Results) != 1 || !bytes.Contains(c.Results[0].Value, []byte(`"raised","time":"2027-01-02T08:00:00Z"`)) {
		t.Errorf("%s", c.Results)
	}
}

func TestALargeBacklogIsMergedOnDisk(t *testing.T) {
	const partitions, readings = 3, 300_000
	rule := Rule{Input: definition.Pipeline{Name: "a", From: "in", Key: []string{"k"}, Time: "ts"}, When: "c > 1", Partitioning: process.Scattered}
	program, _ := Compile(rule, false)
	const memoryLimit = 4 << 20
	now, db := at(readings), statedb.New(t.TempDir(), memoryLimit)
	defer db.Close()
	store := state.NewStore(state.Options{Memory: func() int { return memoryLimit }, Disk: db.NewDisk()})
	shard, _ := executor.NewShard(executor.Config{Plan: program.Plan, Function: program}, store, now)
	ends := slices.Repeat([]int64{readings / partitions}, partitions)
	shard.Observe(executor.EndOffsets{Offsets: ends, Asked: now, Final: eventtime.Never}, now)
	for p := range partitions { // one whole partition after another
		router := exchange.NewRouter(program.Plan, 1, int32(p), 0, true)
		for i := p; i < readings; i += partitions {
			record := fmt.Appendf(nil, `{"ts":%d,"k":"boiler number 1","c":%d}`, at(i).Unix(), i%1000/998*2)
			router.Route(int64(i/partitions), now.UnixNano(), stored.Entry{Value: record}, nil)
		}
		router.Drain(false, func(_ int, b *stored.Batch) { _ = shard.Apply(b, now) })
	}
	if store.Size() > memoryLimit {
		t.Errorf("the held records take %d bytes of memory", store.Size())
	}
	for range 3 {
		now = now.Add(time.Second)
		shard.Observe(executor.EndOffsets{Offsets: ends, Asked: now, Final: eventtime.Never}, now)
	}
	c, _, err := shard.PrepareCommit(now)
	if raised := strings.Count(fmt.Sprintf("%s", c.Results), `"raised"`); err != nil || raised != readings/1000 || shard.Metadata().Counts.Counted != readings {
		t.Errorf("%d alarms, %v, %v", raised, shard.Metadata().Counts, err)
	}
	store.Local.Scan('H', nil, func(key, _ []byte) bool {
		t.Errorf("the page %q is left", key)
		return false
	})
}

func restoreShard(t rapid.TB, function *process.KeyedProcessFunction, entries []stored.Entry, now time.Time) *executor.Shard {
	store := state.NewStore(state.Options{})
	for _, entry := range entries {
		store.Restore(entry)
	}
	shard, err := executor.NewShard(executor.Config{Plan: function.Plan, Function: function}, store, now)
	if err != nil {
		t.Fatal(err)
	}
	return shard
}
