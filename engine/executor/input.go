package executor

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"troupe/codecs/stored"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
	"troupe/engine/exchange"
	"troupe/engine/plan"
	"troupe/engine/state"
)

// ErrInputLost means that the log deleted records before this shard had them.
var ErrInputLost = errors.New("input was deleted before it was read")

// LatenessBounds are the upper bounds of the histogram of how far events are behind their pipeline's clock.
// One more bin follows them.
var LatenessBounds = []time.Duration{
	0, 100 * time.Millisecond, 500 * time.Millisecond, time.Second, 2 * time.Second, 5 * time.Second,
	15 * time.Second, time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour, eventtime.Day,
}

const (
	// A shard that has not had all of its input as of this long ago is in a backlog.
	backlogDelay   = 2 * time.Second
	maxDetailBytes = 400
)

// metadataKey is that of the state entry with the stored.CheckpointMetadata.
var metadataKey = []byte{0}

// inputTracker takes each record of the input topic once, accounts for it, and knows how far time has come.
type inputTracker struct {
	plan       *plan.Plan
	inputFrom  []int64
	metadata   *stored.CheckpointMetadata
	saved      *stored.CheckpointMetadata // as of the last commit
	watermarks watermarkTracker
	rejects    []stored.Entry
	now        time.Time // of the call in hand
	catchUp    catchUpTracker
}

func (in *inputTracker) restore(config Config, store *state.Store) error {
	in.plan, in.inputFrom, in.metadata = config.Plan, config.InputFrom, &stored.CheckpointMetadata{}
	if encoded := store.Local.Get(metadataKey); encoded == nil {
		in.metadata = &stored.CheckpointMetadata{Version: stored.Version, Watermark: eventtime.Never, CleanupTime: eventtime.Never, Counts: &stored.Counts{
			SetAside: make([]int64, len(stored.Reason_name)), Lateness: make([]int64, len(LatenessBounds)+1),
		}}
	} else if err := stored.Decode(encoded, in.metadata); err != nil {
		return err
	}
	store.Local.Put(metadataKey, nil)
	isRollUp := in.plan.Changes == definition.Results
	in.watermarks = watermarkTracker{
		window: in.plan.Window, metadata: in.metadata, idleEventTime: eventtime.Never, activeEventTime: eventtime.Never, passed: eventtime.Never, heldBy: -1,
		maxCleanupTime: eventtime.Forever, movesCleanupTime: !in.plan.Window.DefaultKeep || isRollUp,
	}
	if isRollUp {
		in.watermarks.maxCleanupTime = eventtime.Never
	}
	return nil
}

func (in *inputTracker) observe(ends EndOffsets, now time.Time) {
	in.watermarks.observe(ends.Offsets, ends.Asked, now)
	in.now, in.catchUp.latest = now, ends
	in.checkCaughtUp()
}

// checkCaughtUp lets a roll-up expire up to the time for which it has had the last revisions.
func (in *inputTracker) checkCaughtUp() {
	in.catchUp.update(in.getNextOffset)
	if reached := &in.catchUp.reached; reached.Offsets != nil {
		in.watermarks.maxCleanupTime = max(in.watermarks.maxCleanupTime, reached.Final)
	}
}

// getCaughtUpAt returns the last time as of which the first stage has had all of its input, or zero.
func (in *inputTracker) getCaughtUpAt() time.Time { return in.catchUp.reached.Asked }

func (in *inputTracker) getNextOffset(partition int) int64 {
	if partition >= len(in.metadata.Sources) {
		return 0
	}
	return in.metadata.Sources[partition].NextOffset
}

func (in *inputTracker) isBacklogged() bool { return in.now.Sub(in.getCaughtUpAt()) > backlogDelay }

// isIdle reports whether time follows the wall clock.
func (in *inputTracker) isIdle() bool {
	// Corrections of old events do not advance the watermark, and must not keep the newest windows from being written.
	advancedAt := in.watermarks.advancedAt
	isStalled := in.plan.Outputs != nil && !advancedAt.IsZero() && in.getCaughtUpAt().Sub(advancedAt) > in.plan.Window.Idle
	return in.watermarks.complete && (in.watermarks.heldBy < 0 || isStalled)
}

// applyBatch decodes the rows of b that the shard has not had, and calls process. It ignores a batch that follows
// a lost one, since the source then sends both again.
func (in *inputTracker) applyBatch(b *stored.Batch, decoded *exchange.Batch, width int, process func() error) error {
	source := in.watermarks.source(b.Source, in.now)
	if err := checkLeaderEpoch(source, b); err != nil {
		return err
	}
	next := source.NextOffset
	needed := next
	if int(b.Source) < len(in.inputFrom) {
		needed = max(next, in.inputFrom[b.Source])
	}
	if b.Fresh && b.From > needed {
		return fmt.Errorf("%w: offsets %d to %d of partition %d", ErrInputLost, needed, b.From-1, b.Source)
	}
	if b.Fields != nil { // even of a batch that is skipped, since its source will not say it again
		in.metadata.Fields = in.plan.MergeFieldUsage(in.metadata.Fields, b.Fields, in.metadata.Counts.Read)
	}
	if b.To <= next || (b.From > next && !b.Fresh) {
		return nil
	}
	in.metadata.ForeignKeys = in.metadata.ForeignKeys || b.ForeignKeys
	repeatedCount, _ := slices.BinarySearch(b.Filtered, uint64(max(next-b.From, 0)))
	in.account(0, len(b.Filtered)-repeatedCount)
	for _, r := range b.Rejects {
		if r.Offset >= next {
			in.reject(b.Source, r)
		}
	}
	if err := decoded.Decode(b, next, width); err != nil {
		return err
	}
	if in.plan.Outputs != nil {
		in.noteLateness(decoded.Rows, max(in.watermarks.activeEventTime, source.Clock))
	}
	if err := process(); err != nil {
		return err
	}
	recordLeaderEpoch(source, b)
	in.watermarks.recordProgress(b.Source, b.To, b.Clock, in.now)
	in.checkCaughtUp()
	return nil
}

func (in *inputTracker) noteLateness(rows []stored.Event, newest int64) {
	for i := range rows {
		t, bin := rows[i].Time, 0
		if t == eventtime.Never { // a deletion need have no time
			continue
		}
		for bin < len(LatenessBounds) && newest > t+int64(LatenessBounds[bin]) {
			bin++
		}
		in.metadata.Counts.Lateness[bin]++
		newest = max(newest, t)
	}
}

func (in *inputTracker) account(counted, filtered int) {
	counts := in.metadata.Counts
	counts.Read += int64(counted + filtered)
	counts.Counted += int64(counted)
	counts.Filtered += int64(filtered)
}

func (in *inputTracker) reject(partition int32, r *stored.Reject) {
	counts, detail := in.metadata.Counts, strings.ToValidUTF8(r.Detail, "?")
	counts.Read++
	counts.SetAside[r.Reason]++
	noteLastReject(counts, r.Reason, in.now.UnixNano(), detail)
	encoded, _ := json.Marshal(exchange.Reject{ // strings and integers always encode
		Reason: r.Reason.String(), Detail: detail, Topic: in.plan.From, Partition: partition, Offset: r.Offset, Element: r.Element,
		Excerpt: string(r.Excerpt),
	})
	in.rejects = append(in.rejects, stored.Entry{Value: encoded})
}

func noteLastReject(counts *stored.Counts, reason stored.Reason, now int64, detail string) {
	if reason == stored.Reason_duplicate { // which is what dedupe is for
		return
	}
	i := slices.IndexFunc(counts.LastRejects, func(r *stored.LastReject) bool { return r.Reason == reason })
	if i < 0 {
		i, counts.LastRejects = len(counts.LastRejects), append(counts.LastRejects, &stored.LastReject{Reason: reason})
	}
	if len(detail) > maxDetailBytes {
		detail = strings.ToValidUTF8(detail[:maxDetailBytes], "")
	}
	counts.LastRejects[i].Time, counts.LastRejects[i].Detail = now, detail
}

func (in *inputTracker) takeRejects() []stored.Entry {
	rejects := in.rejects
	in.rejects = nil
	return rejects
}

func (in *inputTracker) hasMoved() bool { return !proto.Equal(in.metadata, in.saved) }

func (in *inputTracker) markSaved() { in.saved = proto.CloneOf(in.metadata) }

// encodeMetadata numbers a commit, and returns its state entry with the metadata.
func (in *inputTracker) encodeMetadata(resultCount int) stored.Entry {
	in.metadata.Sequence, in.metadata.Made = in.metadata.Sequence+1, in.now.UnixNano()
	in.metadata.Counts.Written += int64(resultCount)
	in.markSaved()
	return stored.Entry{Key: metadataKey, Value: stored.Append(nil, in.metadata)}
}

// MoveOffsets changes the stored state of a shard with one stage so that it holds on another log.
func MoveOffsets(entries []stored.Entry, moved func(partition int, offset int64) int64) error {
	i := slices.IndexFunc(entries, func(entry stored.Entry) bool { return slices.Equal(entry.Key, metadataKey) })
	if i < 0 {
		return nil
	}
	var metadata stored.CheckpointMetadata
	if err := stored.Decode(entries[i].Value, &metadata); err != nil {
		return err
	}
	for partition, source := range metadata.Sources {
		source.NextOffset = moved(partition, source.NextOffset)
	}
	entries[i].Value = stored.Append(nil, &metadata)
	return nil
}
