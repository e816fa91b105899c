package state_test

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"troupe/codecs/stored"
	"troupe/engine/accumulator"
	"troupe/engine/state"
	"troupe/storage/statedb"
)

// harness is a store with a log in memory.
type harness struct {
	*testing.T
	db          *statedb.DB
	memoryLimit int
	store       *state.Store
	log         map[string][]byte
	// maxCommitBytes is the size of the largest commit so far.
	maxCommitBytes int
}

func newHarness(t *testing.T, memoryLimit int) *harness {
	h := &harness{T: t, db: statedb.New(t.TempDir(), memoryLimit), memoryLimit: memoryLimit, log: map[string][]byte{}}
	t.Cleanup(func() { _ = h.db.Close() })
	h.restore()
	return h
}

func (h *harness) restore() {
	h.store = state.NewStore(state.Options{Memory: func() int { return h.memoryLimit }, Disk: h.db.NewDisk()})
	for key, value := range h.log {
		h.store.Restore(stored.Entry{Key: []byte(key), Value: value})
	}
}

func (h *harness) commit() {
	entries, err := h.store.Checkpoint()
	if err != nil {
		h.Fatal(err)
	}
	commitBytes := 0
	for _, entry := range entries {
		commitBytes += len(entry.Value)
		h.log[string(entry.Key)] = entry.Value
		if entry.Value == nil {
			delete(h.log, string(entry.Key))
		}
	}
	h.maxCommitBytes = max(h.maxCommitBytes, commitBytes)
	if h.store.Size() > h.memoryLimit {
		h.Fatalf("%d bytes are in memory, past the limit of %d", h.store.Size(), h.memoryLimit)
	}
}

func (h *harness) countLogBytes() (bytes int) {
	for _, value := range h.log {
		bytes += len(value)
	}
	return bytes
}

func TestAMapEqualsAGoMapThroughEvictionsAndRestores(t *testing.T) {
	for seed, memoryLimit := range []int{4 << 10, 64 << 10, 400 << 10, 1 << 30} {
		h, random := newHarness(t, memoryLimit), rand.New(rand.NewPCG(uint64(seed), 1))
		m, expected := h.store.OpenMap('m'), map[string]string{}
		for step := range 60_000 {
			key := fmt.Sprint("key ", random.IntN(3000))
			if got := string(m.Get([]byte(key))); got != expected[key] {
				t.Fatalf("limit %d, step %d: %s is %.20q, expected %.20q", memoryLimit, step, key, got, expected[key])
			}
			expected[key] = strings.Repeat(fmt.Sprint(step), random.IntN(8)+random.IntN(200)/199*2000)
			m.Put([]byte(key), []byte(expected[key]))
			if random.IntN(200) > 0 {
				continue
			}
			if h.commit(); random.IntN(30) == 0 {
				h.restore()
				m = h.store.OpenMap('m')
			}
		}
		maps.DeleteFunc(expected, func(_, value string) bool { return value == "" })
		got, liveBytes := map[string]string{}, 0
		m.Each(func(key, value []byte) {
			got[string(key)] += string(value)
			liveBytes += len(key) + len(value)
		})
		if !maps.Equal(got, expected) || h.countLogBytes() > 6*liveBytes {
			t.Errorf("limit %d: %d entries, expected %d; %d bytes in the log for %d", memoryLimit, len(got), len(expected), h.countLogBytes(), liveBytes)
		}
	}
}

func TestAFilterRemovesWhatHasExpired(t *testing.T) {
	h := newHarness(t, 32<<10)
	m, now := h.store.OpenMap('m'), uint64(0)
	m.CompactionFilter = func(_, value []byte) []byte {
		if binary.BigEndian.Uint64(value)+1000 < now {
			return nil
		}
		return value
	}
	for ; now < 100_000; now++ {
		m.Put(fmt.Append(nil, now), binary.BigEndian.AppendUint64(nil, now))
		m.NoteExpiring(15)
		if now%100 == 0 {
			h.commit()
		}
	}
	if m.Get([]byte("5")) != nil || m.Get([]byte("99500")) == nil || h.countLogBytes() > 150<<10 {
		t.Fatalf("%d bytes are in the log", h.countLogBytes())
	}
}

func TestATableOfAnySizeHasBoundedMemoryAndCommits(t *testing.T) {
	const keyCount = 60_000
	h, random := newHarness(t, 256<<10), rand.New(rand.NewPCG(1, 2))
	layout := &accumulator.Layout{}
	count := layout.Column(accumulator.Count, accumulator.NoInput)
	series, expected := h.store.OpenSeries('b', layout), map[string]int64{}
	for round := range 400 {
		delta := series.Open(-3).Delta()
		for range 500 {
			key := fmt.Sprint("key ", random.IntN(keyCount))
			delta.Add(delta.Row([]byte(key)), &accumulator.Event{})
			expected[key]++
		}
		series.MergeDeltas(nil)
		if h.commit(); round%150 == 149 {
			h.restore()
			series = h.store.OpenSeries('b', layout)
		}
	}
	got := map[string]int64{}
	for hash := uint64(0); hash < state.HashCount; {
		keys := state.StartRange(uint32(hash), uint8(3+random.IntN(8)))
		rows := series.Find(-3).Read(keys)
		for row := range rows.Len() {
			got[string(rows.Keys().Key(row))] += rows.Marked(row, count)
		}
		hash = keys.End()
	}
	if !maps.Equal(got, expected) || h.maxCommitBytes > h.countLogBytes()/5 {
		t.Fatalf("%d rows, expected %d; a commit of %d bytes, of %d in the log", len(got), len(expected), h.maxCommitBytes, h.countLogBytes())
	}
	series.DropBelow(0)
	if h.commit(); len(h.log) > 0 {
		t.Fatalf("%d entries are left", len(h.log))
	}
}

func TestAMissingChunkIsAnError(t *testing.T) {
	h, layout := newHarness(t, 64<<10), &accumulator.Layout{}
	layout.Mark(accumulator.Greatest)
	series := h.store.OpenSeries('b', layout)
	for key := range 2000 {
		series.Open(1).Delta().Row(fmt.Append(nil, key))
	}
	series.MergeDeltas(nil)
	h.commit()
	whole := h.log
	for key := range whole {
		h.log = maps.Clone(whole)
		delete(h.log, key)
		h.restore()
		h.store.OpenSeries('b', layout)
		if len(whole) < 2 || h.store.Err() == nil {
			t.Fatalf("no error without %q, one of %d entries", key, len(whole))
		}
	}
}
