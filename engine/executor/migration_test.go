package executor_test

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"time"

	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/engine/accumulator"
	"troupe/engine/definition"
	"troupe/engine/executor"
	"troupe/engine/state"
)

// Keys and values here are those of the first release.

func makeFirstChunkKey(tag byte, index int64) string {
	return string(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64([]byte{tag}, uint64(index)^1<<63), 0))
}

func hashLegacyID(id string) []int64 {
	sum := sha256.Sum256([]byte(id))
	return []int64{int64(binary.LittleEndian.Uint64(sum[:])), int64(binary.LittleEndian.Uint64(sum[8:]))}
}

type legacyJournal struct{ stored.Rows }

func (j *legacyJournal) put(id, key string, at time.Time, x int64) {
	word, _ := value.OfInt(x).Pack()
	j.Kinds, j.Data, j.Lengths = append(j.Kinds, 0), append(j.Data, key...), append(j.Lengths, uint32(len(key)), 0)
	j.Words = append(append(j.Words, hashLegacyID(id)...), at.UnixNano(), 0, 1, word)
}

func (j *legacyJournal) remove(id string) {
	j.Kinds, j.Lengths, j.Words = append(j.Kinds, 1), append(j.Lengths, 0, 0), append(j.Words, hashLegacyID(id)...)
}

func (w *harness) storeJournal(at time.Time, j *legacyJournal) {
	j.Version = stored.Version
	w.state[0][makeFirstChunkKey('l', w.plan.Grid.FindBucket(at.UnixNano()))] = stored.Append(nil, j)
}

func TestRowsOfFormat1AreMigratedThroughCrashes(t *testing.T) {
	const rowCount = 40_000
	s := spec(definition.Window{Size: hour, DefaultKeep: true}, "sum", "sum(x)", "high", "max(x)")
	s.UpsertByKey, s.Key = true, []string{"k"}
	w := newHarness(t, s, 1, 1, options{Memory: always(1 << 20)})
	wrap := func(keyType string) string { // such a key was hashed as it came
		return `{"schema":{"type":"struct","fields":[{"field":"id","type":"` + keyType + `"}]},"payload":{"id":1}}`
	}
	var current, earlier legacyJournal
	for id := range rowCount {
		current.put(fmt.Sprint(id), `"a"`, epoch, 1)
	}
	current.put(wrap("int32"), `"a"`, epoch, 50)
	current.put("moved", `"b"`, epoch, 7)
	earlier.put("moved", `"b"`, epoch.Add(-hour), 9)
	earlier.remove("moved")
	w.storeJournal(epoch, &current)
	w.storeJournal(epoch.Add(-hour), &earlier)
	commitCount := 0
	for w.restartShard(0); w.shards[0].IsBlocked(); commitCount++ {
		if w.commitOnce(0); commitCount == 0 {
			w.restartShard(0)
		}
	}
	w.restartShard(0)
	if w.shards[0].IsBlocked() || commitCount < 4 {
		t.Fatalf("the migration is not over after %d commits", commitCount)
	}
	w.writeRecord(0, wrap("int32"), fmt.Sprintf(`{"ts":%d,"k":"a","x":3}`, epoch.Unix()), "")
	w.writeRecord(0, wrap("int64"), fmt.Sprintf(`{"ts":%d,"k":"a","x":2}`, epoch.Unix()), "")
	w.writeRecord(0, "moved", "", "")
	w.run(second)
	w.expectView(fmt.Sprintf(`{"k":"a","n":%d,"sum":%d,"high":2}`, rowCount+1, rowCount+2))
	w.expect()
}

func TestSeenIDsOfFormat1AreMigrated(t *testing.T) {
	s := spec(definition.Window{Size: minute})
	s.Dedupe = "id"
	w := newHarness(t, s, 1, 1, options{})
	layout := &accumulator.Layout{}
	seenAt := layout.Mark(accumulator.Greatest)
	ids := accumulator.NewTable(layout)
	ids.Mark(ids.Row([]byte("\x1f7")), seenAt, epoch.UnixNano())
	w.state[0][makeFirstChunkKey('d', epoch.UnixNano()/int64(6*minute))] = ids.AppendTo(nil)
	w.restartShard(0)
	w.event(0, 0, `"id":7`)
	w.event(0, 0, `"id":8`)
	w.run(second)
	w.expectRejects("duplicate in/0/0")
}

func TestACrashDuringAMigrationRestoresNoExpiredRowTwice(t *testing.T) {
	s := spec(definition.Window{Size: hour, Every: minute}, "sum", "sum(x)")
	s.UpsertByKey, s.Key = true, []string{"k"}
	w := newHarness(t, s, 1, 1, options{})
	w.writeRecord(0, "absent", fmt.Sprintf(`{"ts":%d,"__op":"d"}`, epoch.Unix()), "") // sets the cleanup time
	w.run(0)
	// The row can no longer change, but is still in the sliding windows that are open.
	var journal legacyJournal
	journal.put("old", `"a"`, epoch.Add(-30*minute), 1)
	w.storeJournal(epoch.Add(-30*minute), &journal)
	layout := &accumulator.Layout{}
	version := layout.Mark(accumulator.Greatest)
	removals := accumulator.NewTable(layout)
	for id := range 20_000 { // enough to start a compaction, which expires the row
		removals.Mark(removals.Row(fmt.Appendf(nil, "%16d", id)), version, 1)
	}
	w.state[0][makeFirstChunkKey('r', 0)] = removals.AppendTo(nil)
	for w.restartShard(0); w.state[0][makeFirstChunkKey('r', 0)] != nil; {
		w.commitOnce(0)
	}
	w.restartShard(0)
	w.run(0)
	w.expectView(`{"k":"a","n":1,"sum":1}`)
}

func TestStateThatNoOperatorKnowsIsRefused(t *testing.T) {
	store := state.NewStore(state.Options{})
	store.Restore(stored.Entry{Key: []byte("zone"), Value: []byte{1}})
	_, err := executor.NewShard(executor.Config{Plan: tenSeconds(t, 1).plan}, store, epoch)
	if err == nil || !strings.Contains(err.Error(), `unknown key "zone"`) {
		t.Fatal(err)
	}
}
