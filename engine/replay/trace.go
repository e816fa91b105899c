package replay

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"troupe/codecs/debezium"
	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/codecs/wire"
	"troupe/engine/accumulator"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
	"troupe/engine/exchange"
	"troupe/engine/operator/window"
	"troupe/engine/plan"
	"troupe/engine/rowkey"
)

// Trace finds the records behind one row, by reading the input as a pipeline does.
type Trace struct {
	plan       *plan.Plan
	key, found []byte // as asked for, and as it is
	start, end int64
	limit      int
	routers    map[int32]*exchange.Router
	exclude    func(exchange.Position) bool
	upserts    *upsertTrace // nil unless the pipeline is one
	records    []Traced
	buckets    map[int64]*accumulator.Table
	count      int
	keyDecoder debezium.Decoder
}

// Traced is one record that a row counts.
type Traced struct {
	Topic     string          `json:"topic"`
	Partition int32           `json:"partition"`
	Offset    int64           `json:"offset"`
	Time      time.Time       `json:"time"`
	Sender    string          `json:"sender,omitempty"`
	Record    json.RawMessage `json:"record,omitempty"`
}

// upsertTrace needs two readings. The first finds the ids that were ever in the row,
// and the second replays all changes to those, which may lie in any partition.
type upsertTrace struct {
	ids        map[string]bool // of ids, and of the record keys that stand for them
	replay     *Replay         // nil in the first reading
	byOrigin   map[int64]Traced
	lastOrigin map[string]int64
}

// Explanation is a row as the retained input makes it, and where that comes from.
type Explanation struct {
	Row     json.RawMessage   `json:"row"`
	Buckets []json.RawMessage `json:"buckets"`
	// Count is that of all the records, of which Records has the first.
	Count   int      `json:"count"`
	Records []Traced `json:"records"`
}

// NewTrace returns a trace of the events in [start, end). Each part of the key is text, or else the JSON of its value.
// exclude, which may be nil, picks the events that were rejected.
func NewTrace(plan *plan.Plan, key []string, start, end int64, limit int, exclude func(exchange.Position) bool) *Trace {
	t := &Trace{
		plan: plan, key: []byte(strings.Join(key, string(rune(rowkey.Separator)))), start: start, end: end, limit: limit,
		routers: map[int32]*exchange.Router{}, exclude: exclude, buckets: map[int64]*accumulator.Table{},
	}
	if plan.Upserts() {
		t.upserts = &upsertTrace{ids: map[string]bool{}, byOrigin: map[int64]Traced{}, lastOrigin: map[string]int64{}}
	}
	return t
}

// KeyMatches reports whether a key is the one that was asked for, in which text need not have its quotes.
func (t *Trace) KeyMatches(key []byte) bool {
	requested := t.key
	for part := range bytes.SplitSeq(key, []byte{rowkey.Separator}) {
		var asked []byte
		asked, requested, _ = bytes.Cut(requested, []byte{rowkey.Separator})
		if !bytes.Equal(part, asked) && (len(part) == 0 || part[0] != '"' || value.ParseJSON(string(part)).Text() != string(asked)) {
			return false
		}
	}
	return true
}

// Add takes a record, as Router.Route does. Offsets must rise within a partition.
func (t *Trace) Add(partition int32, offset, arrival int64, record stored.Entry, sender []byte) {
	router := t.routers[partition]
	if router == nil {
		router = exchange.NewRouter(t.plan, 1, partition, 0, true)
		router.Exclude, t.routers[partition] = t.exclude, router
	}
	describe := func(e *accumulator.Event, withRecord bool) Traced {
		found := Traced{t.plan.From, partition, offset, time.Unix(0, e.Time).UTC(), stored.SenderName(sender), nil}
		if withRecord && len(record.Value) <= definition.MaxRowBytes {
			shown, _ := t.plan.JSON(record.Value)
			found.Record = wire.AppendRecord(nil, shown)
		}
		return found
	}
	router.Route(offset, arrival, record, sender)
	replays := false
	router.Drain(false, func(_ int, b *stored.Batch) {
		var open exchange.Batch
		_ = open.Decode(b, 0, len(t.plan.Inputs)) // the router wrote it
		var e accumulator.Event
		for i := range open.Rows {
			key := open.Read(i, &e)
			inWindow := e.Time >= t.start && e.Time < t.end
			if t.upserts == nil {
				if inWindow && t.KeyMatches(key) {
					t.fold(key, &e, describe(&e, t.count < t.limit))
				}
				continue
			}
			id, recordKey := string(exchange.CanonicalKey(&t.keyDecoder, e.Text(e.Inputs[t.plan.IDInput]))), string(findRecordKey(b, i))
			u, kind := t.upserts, e.Inputs[t.plan.IDInput+plan.ChangeInput]
			counts := inWindow && (kind == plan.PartialVersion || (kind == plan.NewVersion && t.KeyMatches(key)))
			if u.replay == nil && counts {
				u.ids[id], u.ids[recordKey] = true, findRecordKey(b, i) != nil
			}
			replays = replays || u.ids[id] || u.ids[recordKey]
			if u.replay != nil && counts {
				u.note(id, e.Origin, describe(&e, len(u.byOrigin) < 2*t.limit))
			}
		}
	})
	if replays && t.upserts.replay != nil {
		t.upserts.replay.Add(partition, offset, arrival, record, sender)
	}
}

// note remembers a version, in place of the last that the same sender gave the id in the same partition.
func (u *upsertTrace) note(id string, origin int64, version Traced) {
	last, found := u.byOrigin[u.lastOrigin[id]]
	if _, known := u.lastOrigin[id]; known && found && last.Partition == version.Partition && last.Sender == version.Sender {
		delete(u.byOrigin, u.lastOrigin[id])
	}
	u.byOrigin[origin], u.lastOrigin[id] = version, origin
}

// Again starts the second reading, which an upsert pipeline needs.
func (t *Trace) Again() {
	clear(t.routers)
	t.upserts.replay = New(t.plan, Options{WholeFrom: eventtime.Never, Exclude: t.exclude})
}

func (t *Trace) fold(key []byte, e *accumulator.Event, found Traced) {
	index := t.plan.Grid.FindBucket(e.Time)
	if t.buckets[index] == nil {
		t.buckets[index] = accumulator.NewTable(&t.plan.Layout)
	}
	t.buckets[index].Add(t.buckets[index].Row(nil), e)
	t.found = append(t.found[:0], key...)
	t.count++
	if t.count <= t.limit {
		t.records = append(t.records, found)
	}
}

// foldRows folds the rows that the replay has left in the window.
func (t *Trace) foldRows() {
	t.upserts.replay.drainAll()
	type keyedEvent struct {
		accumulator.Event
		key []byte
	}
	var rows []keyedEvent
	t.upserts.replay.getNormalize().EachRow(func(key []byte, row *accumulator.Event) {
		if row.Time >= t.start && row.Time < t.end && t.KeyMatches(key) {
			e := accumulator.Event{Time: row.Time, Origin: row.Origin, Inputs: slices.Clone(row.Inputs), Texts: slices.Clone(row.Texts)}
			rows = append(rows, keyedEvent{e, slices.Clone(key)})
		}
	})
	slices.SortFunc(rows, func(a, b keyedEvent) int { return cmp.Compare(a.Origin, b.Origin) })
	for _, row := range rows {
		found := t.upserts.byOrigin[row.Origin]
		found.Topic, found.Time = t.plan.From, time.Unix(0, row.Time).UTC()
		found.Partition, found.Offset = accumulator.SplitOrigin(row.Origin)
		t.fold(row.key, &row.Event, found)
	}
}

// Finish returns what was found.
func (t *Trace) Finish() Explanation {
	if t.upserts != nil {
		t.foldRows()
	}
	e := Explanation{Buckets: []json.RawMessage{}, Count: t.count, Records: append([]Traced{}, t.records...)}
	whole := accumulator.NewTable(&t.plan.Layout)
	show := func(start, end int64, table *accumulator.Table) []byte {
		return window.FormatCell(t.plan, start, end, t.found, table, 0)
	}
	for _, index := range slices.Sorted(maps.Keys(t.buckets)) {
		whole.Merge(t.buckets[index])
		e.Buckets = append(e.Buckets, show(t.plan.Grid.BucketStart(index), t.plan.Grid.BucketStart(index+1), t.buckets[index]))
	}
	if t.count > 0 {
		e.Row = show(t.start, t.end, whole)
	}
	slices.SortStableFunc(e.Records, func(a, b Traced) int { return a.Time.Compare(b.Time) })
	return e
}

func findRecordKey(b *stored.Batch, index int) []byte {
	for _, change := range b.RowChanges {
		if int(change.Event) == index {
			return change.RecordKey
		}
	}
	return nil
}
