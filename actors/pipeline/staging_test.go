package pipeline

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"troupe/codecs/stored"
	"troupe/storage/log"
)

// faultyStore fails some commits, half of them after they are stored.
type faultyStore struct {
	log    log.Log
	random *rand.Rand
	// position is that of the last commit that was stored.
	position int64
}

var errInjected = errors.New("injected fault")

func (*faultyStore) Close() {}

func (s *faultyStore) Commit(ctx context.Context, commit log.Commit) error {
	outcome := s.random.IntN(4)
	if outcome == 0 {
		return errInjected
	}
	err := s.log.Append(ctx, commit.Writes...)
	s.position = commit.Position
	if outcome == 1 {
		return errors.Join(err, errInjected)
	}
	return err
}

func TestStagedRecordsArePublishedOnceAndInOrder(t *testing.T) {
	t.Parallel()
	const stagedCommits, allCommits = 30, 60
	h, p := newHarness(t), newPlan(t, 0, "")
	build := &stored.Pipeline{Generation: "0a0a0a0a", Shards: 2}
	for _, name := range []string{p.To, p.Rejects(), stagingTopicName(p.Name, build.Generation)} {
		_, err := h.log.Ensure(t.Context(), log.Topic{Name: name, Partitions: 3})
		must(t, err)
	}
	padding := bytes.Repeat([]byte{' '}, publishBytes/8) // so that the copy takes several commits
	inner := &faultyStore{log: h.log, random: rand.New(rand.NewPCG(5, 6))}
	reopen := func() *stagingStore {
		store, err := newStagingStore(t.Context(), h.log, p, build, 1, inner, inner.position)
		must(t, err)
		return store
	}
	store, batchCount := reopen(), 0
	for isComplete := false; inner.position < allCommits || !isComplete; {
		var err error
		if inner.position >= stagedCommits {
			build.Phase = stored.Phase_PUBLISHING
			isComplete, err = store.publishBatch(t.Context())
			batchCount++
		}
		if err == nil && inner.position < allCommits {
			key := fmt.Append(nil, inner.position)
			err = store.Commit(t.Context(), log.Commit{Position: inner.position + 1, Writes: []log.Write{
				{Topic: p.To, Partition: 2, Entries: []stored.Entry{{Key: key, Value: padding}}},
				{Topic: p.Rejects(), Partition: 1, Entries: []stored.Entry{{Value: key}}},
			}})
		}
		if inner.position < stagedCommits && len(h.read(p.Rejects())) > 0 {
			t.Fatal("a record was published before the takeover")
		} else if err != nil {
			checkError(t, store.Commit(t.Context(), log.Commit{}), errInjected.Error())
			store, isComplete = reopen(), false
		}
	}

	var expected, keys []string
	for i := range allCommits {
		expected = append(expected, fmt.Sprint(i))
	}
	must(t, log.ScanAll(t.Context(), h.log, p.To, func(partition int32, r *log.Record) error {
		if partition == 2 && bytes.Equal(r.Value, padding) {
			keys = append(keys, string(r.Key))
		}
		return nil
	}))
	if rejects := h.read(p.Rejects()); !slices.Equal(keys, expected) || !slices.Equal(rejects, expected) {
		t.Errorf("after %d batches, the results are %q, and the rejects %q", batchCount, keys, rejects)
	}
}
