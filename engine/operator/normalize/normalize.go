// Package normalize is the operator that turns upserts into inserts and deletes, as Flink's ChangelogNormalize does.
// It keeps the newest version of each row by its id, and sends the next stage the old row and the new.
//
// Invariants:
//   - All changes to one id reach one shard, whatever the row's key. A tenant's id goes where its plain id does.
//   - Each Delete repeats an earlier Insert in full, and follows it to the same shard.
//   - Lateness is decided here, so a change that moves a row between windows is applied whole or not at all.
//   - A removal is remembered until no older version of its row can be unread.
package normalize

import (
	"bytes"
	"slices"
	"time"

	"troupe/codecs/debezium"
	"troupe/engine/accumulator"
	"troupe/engine/exchange"
	"troupe/engine/operator"
	"troupe/engine/plan"
)

const (
	entriesTag = 'n'
	// A pipeline remembers at least about this many ids whose rows have expired.
	expiredIDCount = 1_000_000
	// maxClockSkew is by how much the clock of a shard's next owner may differ.
	maxClockSkew = time.Minute
)

// Operator implements operator.Operator.
type Operator struct {
	operator.Context
	// OnChange, if set, is told of the key and the time of each row that a change touches, or would have if it had come earlier.
	OnChange func(key []byte, t int64)

	entries   entryStore
	migration *migration // nil once the state is in the present format
	keys      debezium.Decoder

	// As of the call in hand:
	progress operator.Progress
	oldest   int64
	out      operator.Collector
}

// New restores the operator.
func New(context operator.Context) *Operator {
	o := &Operator{Context: context}
	o.entries.open(o.State.OpenMap(entriesTag), o.Plan.IDInput)
	o.entries.stored.CompactionFilter = o.expireEntry
	o.migration = findMigration(o.State)
	return o
}

func (o *Operator) setProgress(progress operator.Progress, out operator.Collector) {
	o.progress, o.out, o.oldest = progress, out, o.Plan.FindOldestTime(progress.CleanupTime, o.WholeFrom)
}

// ProcessBatch implements operator.Operator.
func (o *Operator) ProcessBatch(batch *exchange.Batch, progress operator.Progress, out operator.Collector) error {
	o.setProgress(progress, out)
	annotations, counted, filtered := batch.RowChanges, 0, 0
	var c change
	for i, row := range batch.Rows {
		c = change{}
		c.key = batch.Read(i, &c.Event)
		c.kind, c.version = c.Inputs[o.Plan.IDInput+plan.ChangeInput], c.Inputs[o.Plan.IDInput+plan.VersionInput]
		for ; len(annotations) > 0 && annotations[0].Event <= row.Index; annotations = annotations[1:] {
			if a := annotations[0]; a.Event == row.Index {
				c.annotate(a, batch.Scopes)
			}
		}
		reason, err := o.apply(&c)
		o.entries.save()
		switch {
		case err != nil:
			out.Reject(batch.Source, batch.NewReject(i, reason, err.Error()))
		case c.kind == plan.FilteredOut:
			filtered++
		default:
			counted++
		}
	}
	out.Account(counted, filtered)
	return nil
}

// AdvanceTime implements operator.Operator. Expiry needs nothing here, since it is part of the state's compaction.
func (o *Operator) AdvanceTime(progress operator.Progress, out operator.Collector) (more bool) {
	o.setProgress(progress, out)
	if o.migration != nil && o.migrateSome() {
		o.migration = nil
	}
	return o.migration != nil
}

// Checkpoint implements operator.Operator.
func (o *Operator) Checkpoint() {}

// GetCommitPriority implements operator.Operator.
func (o *Operator) GetCommitPriority(operator.Progress) operator.CommitPriority {
	if o.migration != nil {
		return operator.Blocked
	}
	return operator.NotNeeded
}

// EachRow visits the rows, in no order. They are valid until visit returns.
func (o *Operator) EachRow(visit func(key []byte, row *accumulator.Event)) {
	var e entry
	o.entries.stored.Each(func(key, value []byte) {
		if len(key) == idBytes {
			o.entries.decode(&e, value)
			if e.hasRow {
				visit(e.key, &e.row)
			}
		}
	})
}

// expireEntry is the state.Map's Filter.
func (o *Operator) expireEntry(key, value []byte) []byte {
	if o.migration != nil { // after a crash, a row that had expired would be restored a second time
		return value
	}
	if len(key) != idBytes {
		if info := o.entries.peek(rowID(value)).info; info == nil || !bytes.Equal(makeRecordKeyIndex(info.recordKey), key) {
			return nil
		}
		return value
	}
	var e entry
	o.entries.decode(&e, value)
	if e.hasRow && e.row.Time < o.oldest {
		o.Metadata.ExpiredRows++
		e.hasRow, e.info, e.expirySequence = false, nil, o.Metadata.ExpiredRows
	}
	if e.info != nil && !e.hasRow && e.info.time < o.oldest && rowID(key) != lastDeletedID {
		e.info = nil
	}
	if e.expirySequence < o.Metadata.ExpiredRows-int64(expiredIDCount/o.ShardCount) {
		e.expirySequence = 0
	}
	if caughtUpAt := o.progress.CaughtUpAt; !caughtUpAt.IsZero() && e.tombstoneTime < caughtUpAt.Add(-maxClockSkew).Unix() {
		e.tombstoneVersion, e.tombstoneTime = 0, 0
	}
	e.tenantIDs = slices.DeleteFunc(e.tenantIDs, func(id rowID) bool { return !o.entries.peek(id).hasRow })
	return o.entries.encode(&e)
}
