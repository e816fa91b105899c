package exchange

import (
	"bytes"
	"fmt"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"troupe/codecs/event"
	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
	"troupe/engine/plan"
	"troupe/engine/rowkey"
)

const (
	excerptBytes = 512
)

// Router reads one partition's records into a batch for each shard. A record's shard depends
// on nothing but the record and its offset, so a second reading repeats the first and shards can skip it.
type Router struct {
	plan *plan.Plan
	parser
	plan.Evaluator
	changeRouter
	source    int32
	times     event.TimeReader
	typeless  event.TimeReader      // for a Debezium event with no schema
	batches   []*stored.BatchWriter // by shard
	sentUsage []*stored.FieldUsage  // by shard
	bytes     int
	next      int64 // the offset after the last record
	clock     int64

	// Exclude, if set, picks events to leave out with no trace, for a computation that follows what a shard has rejected.
	Exclude func(Position) bool
	// SpreadsWindows also hashes an event's window into its shard. Only tumbling windows allow that.
	SpreadsWindows bool

	// The event in hand.
	offset, arrival int64
	element         uint32 // from 1, in a record that is an array
}

// Position is where an event is in a topic. Element is as in Reject.
type Position struct {
	Partition int32
	Element   uint32
	Offset    int64
}

// NewRouter returns a router for the partition `source`, which is read from the offset `from`.
// That is fresh if it is merely the first that the log has, and not a position that was saved.
func NewRouter(plan *plan.Plan, shards int, source int32, from int64, fresh bool) *Router {
	r := &Router{
		plan: plan, parser: newParser(plan), Evaluator: plan.NewEvaluator(), source: source, next: from, clock: eventtime.Never,
		times: event.TimeReader{Zone: plan.Zone, Order: plan.Dates}, sentUsage: make([]*stored.FieldUsage, shards),
	}
	r.typeless = r.times
	r.typeless.Epoch = event.UnknownEpoch
	if plan.Epoch != nil {
		r.times.Epoch, r.typeless.Epoch = *plan.Epoch, *plan.Epoch
	}
	for range shards {
		r.batches = append(r.batches, &stored.BatchWriter{Batch: stored.Batch{From: from, Fresh: fresh}})
	}
	return r
}

// Route takes the next record. Its arrival is Forever if it has none, and its sender may be nil.
func (r *Router) Route(offset, arrival int64, entry stored.Entry, sender []byte) {
	r.offset, r.arrival, r.element, r.next = offset, arrival, 0, offset+1
	if r.plan.Upserts() {
		r.setSender(sender)
		if len(entry.Value) == 0 && len(entry.Key) > 0 {
			r.routeTombstone(entry.Key)
			return
		}
	}
	if !r.plan.Upserts() && isRepeatedRow(entry.Value) {
		r.filter()
		return
	}
	record, err := r.plan.JSON(entry.Value)
	switch {
	case err != nil:
		r.rejectMalformed(err.Error(), entry.Value)
	case event.IsArray(record):
		r.routeArray(record)
	default:
		r.routeEvent(entry.Key, record)
	}
}

// routeArray takes each element as an event. The record's key belongs to none of them.
func (r *Router) routeArray(array []byte) {
	elements, err := event.Elements(array)
	if err != nil {
		r.rejectMalformed(err.Error(), array)
		return
	}
	if len(elements) == 0 {
		r.filter()
	}
	bytesBefore := r.bytes
	for i, element := range elements {
		r.element = uint32(i + 1)
		if r.bytes-bytesBefore > plan.MaxRecordBytes {
			r.rejectMalformed(fmt.Sprintf("its elements %d to %d are past the limit of %d bytes of keys and values in one record; "+
				"write smaller arrays", i+1, len(elements), plan.MaxRecordBytes), element)
			return
		}
		r.routeEvent(nil, element)
	}
}

func (r *Router) routeEvent(recordKey, raw []byte) {
	if r.Exclude != nil && r.Exclude(Position{r.source, r.element, r.offset}) {
		return
	}
	record, err := r.parse(raw)
	if err != nil {
		r.rejectMalformed(err.Error(), raw)
		return
	}
	fields, upserts := r.scanner.Values, r.plan.Upserts()
	t, timeErr := r.readTime(fields)
	future := t > r.arrival+int64(r.plan.Window.Future)
	if !future && (!upserts || fields[r.plan.Change.Op].Text() != "r") { // a first load is in no order of time
		r.clock = max(r.clock, min(t, r.arrival))
	}
	if upserts && !r.routeChange(t, timeErr == nil && !future, recordKey, record) {
		return
	}
	if !upserts && r.plan.Changes == definition.Debezium {
		r.plan.ClearPlaceholders(fields)
	}
	keep, fault := r.ApplyFilter(fields)
	switch {
	case fault != "":
	case !keep && upserts: // an earlier version may have passed
		r.addChange(t, plan.FilteredOut)
		return
	case !keep:
		r.filter()
		return
	case timeErr != nil:
		fault = fmt.Sprintf("the time field %q %v", r.plan.Time, timeErr)
	default:
		fault = r.ReadKey(fields)
	}
	if fault != "" {
		r.rejectMalformed(fault, record)
		return
	}
	b := r.selectBatch(t)
	if future { // arrival may differ on a second reading, so this too goes by key
		r.reject(b, stored.Reason_future, fmt.Sprintf("its time %s is %v ahead of its arrival",
			eventtime.Append(nil, t), time.Duration(t-r.arrival).Round(time.Millisecond)), record)
		return
	}
	if r.plan.NeedsRecord {
		record = r.scanner.ReplaceNonFinite(record)
	}
	texts, fault := r.ReadInputs(b.Texts, fields, record)
	if fault != "" {
		r.reject(b, stored.Reason_malformed, fault, record)
		return
	}
	if upserts {
		texts = r.annotate(b, texts, plan.NewVersion)
	} else if r.plan.ChecksRecordKeys && !r.isPartOfKey(recordKey) {
		b.ForeignKeys = true
	}
	r.add(b, t, texts)
}

// selectBatch returns the batch for the event in hand, whose time is t.
func (r *Router) selectBatch(t int64) *stored.BatchWriter {
	switch partitioning := r.plan.Stages[0].Partitioning; {
	case partitioning == plan.Singleton || len(r.batches) == 1:
		return r.batches[0]
	case partitioning == plan.ByID && r.plan.UpsertByKey:
		return r.batches[rowkey.SelectShard(CanonicalKey(&r.changes, r.id), len(r.batches))]
	case partitioning == plan.ByID:
		return r.batches[rowkey.SelectShard(r.id, len(r.batches))]
	}
	hash := xxhash.Sum64(r.Key)
	if r.SpreadsWindows {
		const goldenRatio = 0x9e3779b97f4a7c15
		hash += goldenRatio * uint64(r.plan.Grid.FirstOpenAt(t))
	}
	return r.batches[rowkey.SelectShardByHash(hash, len(r.batches))]
}

// readTime returns Never with an error.
func (r *Router) readTime(fields []value.Value) (int64, error) {
	if r.plan.Time == "" {
		return r.arrival, nil
	}
	reader := &r.times
	if r.plan.TimeNeedsSchema && !r.hasSchema {
		reader = &r.typeless
	}
	t, err := reader.Read(fields[r.plan.TimeSlot])
	if err != nil {
		return eventtime.Never, err
	}
	return t, nil
}

// isPartOfKey reports whether a record's key is one of the values in r.Key, so that one partition has all of that key.
func (r *Router) isPartOfKey(recordKey []byte) bool {
	for part := range bytes.SplitSeq(r.Key, []byte{rowkey.Separator}) {
		if len(recordKey) > 0 && (bytes.Equal(part, recordKey) || bytes.Equal(rowkey.UnquotePart(part), recordKey)) {
			return true
		}
	}
	return false
}

// add appends the event whose key and inputs have been read. texts replaces the batch's.
func (r *Router) add(b *stored.BatchWriter, t int64, texts []byte) {
	before := len(b.Events) + len(b.Texts)
	b.Texts = texts
	b.Add(r.offset, t, r.Key, r.Inputs)
	r.bytes += len(b.Events) + len(b.Texts) - before
	if r.element > 0 {
		b.SetElement(r.element)
		r.bytes += 3
	}
}

func (r *Router) filter() {
	b := r.anyShard()
	b.Filtered = append(b.Filtered, uint64(r.offset-b.From))
	r.bytes += 3
}

// anyShard places a record that has no key. Runs of offsets share a shard, so a trickle wakes only one.
func (r *Router) anyShard() *stored.BatchWriter {
	return r.batches[(r.offset>>8)%int64(len(r.batches))]
}

func (r *Router) rejectMalformed(detail string, record []byte) {
	r.reject(r.anyShard(), stored.Reason_malformed, detail, record)
}

func (r *Router) reject(b *stored.BatchWriter, reason stored.Reason, detail string, record []byte) {
	excerpt := bytes.Clone(record[:min(len(record), excerptBytes)])
	b.Rejects = append(b.Rejects, &stored.Reject{
		Offset: r.offset, Element: r.element, Reason: reason, Detail: strings.ToValidUTF8(detail, "?"), Excerpt: excerpt,
	})
	r.bytes += len(detail) + len(excerpt) + 16
}

// Skip notes that there are no more records below an offset. Kafka's own markers take offsets.
func (r *Router) Skip(to int64) { r.next = max(r.next, to) }

// Bytes estimates the size of what was routed since the last Drain.
func (r *Router) Bytes() int { return r.bytes }

// Clock returns the newest event time so far.
func (r *Router) Clock() int64 { return r.clock }

// Drained returns the offset below which every shard has been given its batches.
func (r *Router) Drained() int64 {
	least := r.next
	for _, b := range r.batches {
		least = min(least, b.From)
	}
	return least
}

// Drain hands over the batches that have records, or with `all`, also those that only tell of
// progress. A batch is valid until send returns.
func (r *Router) Drain(all bool, send func(shard int, b *stored.Batch)) {
	for shard, b := range r.batches {
		if len(b.Events)+len(b.Filtered)+len(b.Rejects) == 0 && (!all || (b.From == r.next && !b.Fresh)) {
			continue
		}
		b.Version, b.Source, b.To, b.Clock = stored.Version, r.source, r.next, r.clock
		if len(b.RowChanges) > 0 {
			b.Version = stored.ExtendedBatchVersion
		}
		if r.sentUsage[shard] != r.usage {
			b.Fields, r.sentUsage[shard] = r.usage, r.usage
		}
		send(shard, &b.Batch)
		b.Clear()
		b.From = r.next
	}
	r.bytes = 0
}
