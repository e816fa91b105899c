package channel

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"troupe/actors/tree"
	"troupe/codecs/peer"
)

// requestSnapshot asks for the first snapshot of a view with two shards, while play stands in for them.
func requestSnapshot(t *testing.T, play func(send func(*peer.Part))) (snapshot string, elapsed time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		actors := tree.New(tree.NewSystem(), "n", slog.New(slog.DiscardHandler))
		defer actors.Stop()
		transport := &stage{T: t}
		views := map[string]View{"v": {ShardPaths: func() []string { return []string{"a", "b"} }}}
		directory := &Directory{
			Parent: actors.Root, Transport: transport,
			Gap: func() time.Duration { return 0 }, Catalog: func() *Catalog { return &Catalog{Views: views} },
		}
		start, done := time.Now(), make(chan error)
		go func() {
			payload, err := directory.Snapshot(t.Context(), "v", nil)
			snapshot, elapsed = string(payload), time.Since(start)
			done <- err
		}()
		synctest.Wait()
		epoch := transport.pull.Channel
		play(func(part *peer.Part) {
			transport.sequence++
			part.Channel, part.Generation, part.Sequence = epoch, 1, transport.sequence
			actors.Root.Child("v").Send(part)
		})
		err := <-done
		if err != nil {
			t.Fatal(err)
		}
	})
	return snapshot, elapsed
}

func newRows(id int) []*peer.Row {
	return []*peer.Row{{Id: fmt.Append(nil, id), Value: []byte(`{"n":1}`)}}
}

func TestTheFirstSnapshotWaitsForShardsThatAreSendingRows(t *testing.T) {
	const partCount = 5
	snapshot, _ := requestSnapshot(t, func(send func(*peer.Part)) {
		send(&peer.Part{Shard: 0, IsSnapshot: true, Rows: newRows(partCount)})
		for i := range partCount {
			time.Sleep(2 * time.Second)
			send(&peer.Part{Shard: 1, IsSnapshot: i == 0, More: i < partCount-1, Rows: newRows(i)})
		}
		send(&peer.Part{Shard: 0})
	})
	if strings.Count(snapshot, `{"n":1}`) != partCount+1 || strings.Contains(snapshot, "stale") {
		t.Errorf("the snapshot is %s, expected %d rows that are not stale", snapshot, partCount+1)
	}
}

func TestTheFirstSnapshotIsStaleIfAShardIsBehindOrMissing(t *testing.T) {
	for timeout, parts := range map[time.Duration][]*peer.Part{
		2 * time.Second: {{Shard: 0, IsSnapshot: true, Rows: newRows(0)}, {Shard: 1, Behind: true}},
		6 * time.Second: {{Shard: 0, IsSnapshot: true, Rows: newRows(0)}},
	} {
		snapshot, elapsed := requestSnapshot(t, func(send func(*peer.Part)) {
			for _, part := range parts {
				send(part)
			}
		})
		if !strings.Contains(snapshot, `{"n":1}`) || !strings.Contains(snapshot, "stale") || elapsed > timeout {
			t.Errorf("the snapshot is %s after %v, expected a stale row within %v", snapshot, elapsed, timeout)
		}
	}
}
