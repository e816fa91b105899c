package window

import (
	"math/rand/v2"
	"slices"
	"testing"

	"troupe/engine/state"
)

func TestRangeSetsAgreeWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 5))
	for range 300 {
		var sets [2]rangeSet
		members := map[int64]bool{}
		for i := range random.IntN(20) {
			from := random.Int64N(100)
			to := from + 1 + random.Int64N(4)
			sets[i%2] = sets[i%2].add(from, to)
			for ; from < to; from++ {
				members[from] = true
			}
		}
		union := sets[0].union(sets[1])
		coarse := slices.Clone(union).coarsen(3)
		for n := range int64(110) {
			if union.overlaps(n, n+2) != (members[n] || members[n+1]) || (members[n] && !coarse.overlaps(n, n+1)) {
				t.Fatalf("%d in %v, coarsened to %v", n, union, coarse)
			}
		}
		if len(coarse) != min(len(union), 6) {
			t.Fatalf("%v is coarsened to %v", union, coarse)
		}
	}
}

func TestDiscardedRangesSurviveARestart(t *testing.T) {
	before := retention{discarded: rangeSet{-5, 3, 10, 11}, unsaved: true}
	var after retention
	store := state.NewStore(state.Options{})
	before.save(store)
	entries, _ := store.Checkpoint()
	store.Restore(entries[0])
	after.restore(store)
	if store.Err() != nil || !slices.Equal(after.discarded, before.discarded) {
		t.Fatal(after.discarded, store.Err())
	}
}
