package pipeline

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"troupe/actors/tree"
	"troupe/cluster/catalog"
	"troupe/codecs/stored"
	"troupe/engine/plan"
	"troupe/storage/log"
)

// This file keeps the output of a rebuild out of the result topic until the takeover, and then publishes it.
//
// The staging topic has a partition for each shard, and one more for their stored.PublishProgress records.
// A shard copies its own partition through its own store, so the copy is fenced and atomic like any commit.

// publishBytes is the size at which a commit takes no further staged records.
const publishBytes = 4 << 20

// A staged record's key is a byte of these flags, its target partition as a varint, and then its own key.
const (
	rejectFlag = 1 << iota
	nullKeyFlag
)

func stagingTopicName(name, generation string) string {
	return groupName(name, generation) + ".staging"
}

// wrapStore runs after a shard has opened its store, and so has fenced every earlier owner. The phase that it reads
// is therefore at least the one that they have acted on.
func (p *Pipeline) wrapStore(c *tree.Context, store log.Store, generation string, shard int32, position int64) (log.Store, error) {
	build, err := p.getWritableBuild(c, generation)
	if err != nil || build.Phase == stored.Phase_LIVE {
		return store, err
	}
	staging, err := newStagingStore(c, p.Log, p.Plan, build, shard, store, position)
	if err != nil {
		return nil, err
	}
	c.Go(func() error { return staging.publishAtTakeover(c, p.Catalog) })
	return staging, nil
}

// getWritableBuild reads the catalog to its end, and returns errReplaced unless the build may still commit.
func (p *Pipeline) getWritableBuild(ctx context.Context, generation string) (*stored.Pipeline, error) {
	state, err := p.Catalog.Sync(ctx)
	if err != nil {
		return nil, err
	}
	entry := state.Get(p.Plan.Name)
	build := entry.FindBuild(generation)
	if !isRunnable(entry, build) {
		return nil, errReplaced
	}
	return build, nil
}

// readPublishProgress returns each shard's last record, or nil if it has none.
func readPublishProgress(ctx context.Context, l log.Log, name string, build *stored.Pipeline) ([]*stored.PublishProgress, error) {
	topic := stagingTopicName(name, build.Generation)
	ends, err := l.Ends(ctx, topic)
	if err != nil {
		return nil, err
	}
	all := make([]*stored.PublishProgress, build.Shards)
	err = log.Scan(ctx, l, topic, build.Shards, 0, offsetIn(ends, build.Shards), func(r *log.Record) error {
		progress := &stored.PublishProgress{}
		err := stored.Decode(r.Value, progress)
		if err == nil {
			all[progress.Shard] = progress
		}
		return err
	})
	return all, err
}

// stagingStore redirects a shard's results and rejects to the staging topic until it has published all of those.
type stagingStore struct {
	log.Store
	log   log.Log
	plan  *plan.Plan
	build *stored.Pipeline

	mu       sync.Mutex // serializes the shard's commits with those of publishBatch
	position int64      // of the last commit
	progress *stored.PublishProgress
	failure  error // after a failed commit, the store must be opened again
}

// newStagingStore goes on from the shard's last stored.PublishProgress.
func newStagingStore(ctx context.Context, l log.Log, p *plan.Plan, build *stored.Pipeline, shard int32, store log.Store, position int64) (*stagingStore, error) {
	s := &stagingStore{Store: store, log: l, plan: p, build: build, position: position}
	s.progress = &stored.PublishProgress{Version: stored.Version, Shard: shard}
	if build.Phase != stored.Phase_PUBLISHING {
		return s, nil
	}
	all, err := readPublishProgress(ctx, l, p.Name, build)
	if err == nil && all[shard] != nil {
		s.progress = all[shard]
	}
	return s, err
}

func (s *stagingStore) getTopic() string { return stagingTopicName(s.plan.Name, s.build.Generation) }

func (s *stagingStore) Commit(ctx context.Context, commit log.Commit) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.progress.Complete {
		commit.Writes = s.redirect(commit.Writes)
	}
	return s.commitLocked(ctx, commit)
}

func (s *stagingStore) commitLocked(ctx context.Context, commit log.Commit) error {
	if s.failure == nil {
		s.position = commit.Position
		s.failure = s.Store.Commit(ctx, commit)
	}
	return s.failure
}

func (s *stagingStore) redirect(writes []log.Write) (redirected []log.Write) {
	staged := log.Write{Topic: s.getTopic(), Partition: s.progress.Shard}
	for _, write := range writes {
		if write.Topic != s.plan.To && write.Topic != s.plan.Rejects() {
			redirected = append(redirected, write)
			continue
		}
		for _, entry := range write.Entries {
			staged.Entries = append(staged.Entries, stored.Entry{Key: s.encodeKey(write, entry.Key), Value: entry.Value})
		}
	}
	return append(redirected, staged)
}

func (s *stagingStore) encodeKey(target log.Write, key []byte) []byte {
	encoded := make([]byte, 1, 1+binary.MaxVarintLen32+len(key))
	if target.Topic == s.plan.Rejects() {
		encoded[0] |= rejectFlag
	}
	if key == nil {
		encoded[0] |= nullKeyFlag
	}
	return append(binary.AppendUvarint(encoded, uint64(target.Partition)), key...)
}

func (s *stagingStore) decodeKey(encoded []byte) (target log.Write, key []byte, err error) {
	partition, size := binary.Uvarint(encoded[min(1, len(encoded)):])
	if size <= 0 {
		return target, nil, fmt.Errorf("a record of %s is damaged", s.getTopic())
	}
	target = log.Write{Topic: s.plan.To, Partition: int32(partition)}
	if encoded[0]&rejectFlag != 0 {
		target.Topic = s.plan.Rejects()
	}
	if encoded[0]&nullKeyFlag == 0 {
		key = bytes.Clone(encoded[1+size:])
	}
	return target, key, nil
}

// publishAtTakeover waits for the phase PUBLISHING, and returns once the shard writes to the result topic directly.
func (s *stagingStore) publishAtTakeover(ctx context.Context, c *catalog.Catalog) error {
	err := c.WaitUntil(ctx, func(state *catalog.State) bool {
		return state.Get(s.plan.Name).FindBuild(s.build.Generation).GetPhase() == stored.Phase_PUBLISHING
	})
	for isComplete := false; err == nil && !isComplete; {
		isComplete, err = s.publishBatch(ctx)
	}
	return err
}

// publishBatch copies the next staged records. It holds mu, so nothing is staged after the end offset that it reads.
func (s *stagingStore) publishBatch(ctx context.Context) (isComplete bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.progress.Complete || s.failure != nil {
		return s.progress.Complete, s.failure
	}
	ends, err := s.log.Ends(ctx, s.getTopic())
	if err != nil {
		return false, err
	}
	end := offsetIn(ends, s.progress.Shard)
	writes, nextOffset, err := s.readStaged(ctx, end)
	if err != nil {
		return false, err
	}
	s.progress.NextOffset, s.progress.Complete = nextOffset, nextOffset == end
	progress := []stored.Entry{{Value: stored.Append(nil, s.progress)}}
	writes = append(writes, log.Write{Topic: s.getTopic(), Partition: s.build.Shards, Entries: progress})
	return s.progress.Complete, s.commitLocked(ctx, log.Commit{Writes: writes, Position: s.position})
}

// readStaged returns about publishBytes of the records below end that are not published yet.
func (s *stagingStore) readStaged(ctx context.Context, end int64) (writes []log.Write, nextOffset int64, err error) {
	nextOffset = end
	size := 0
	err = log.Scan(ctx, s.log, s.getTopic(), s.progress.Shard, s.progress.NextOffset, end, func(r *log.Record) error {
		if size >= publishBytes {
			nextOffset = r.Offset
			return log.ErrStop
		}
		target, key, err := s.decodeKey(r.Key)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(writes, func(w log.Write) bool { return w.Topic == target.Topic && w.Partition == target.Partition })
		if i < 0 {
			i = len(writes)
			writes = append(writes, target)
		}
		writes[i].Entries = append(writes[i].Entries, stored.Entry{Key: key, Value: bytes.Clone(r.Value)})
		size += len(r.Key) + len(r.Value)
		return nil
	})
	if errors.Is(err, log.ErrTrimmed) {
		err = fmt.Errorf("staged results were deleted: %w", err)
	}
	return writes, nextOffset, err
}
