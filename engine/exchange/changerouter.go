package exchange

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"

	"troupe/codecs/debezium"
	"troupe/codecs/event"
	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/engine/accumulator"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
	"troupe/engine/plan"
	"troupe/engine/rowkey"
)

const maxIDBytes = definition.MaxRowBytes / 2

// changeRouter is the part of a Router that finds which row a record changes, and how.
type changeRouter struct {
	keyScanner *event.Scanner // made on first use
	keyID      []byte

	// sender is that of the last record, and scope the keys that it was limited to, if the shard must check those.
	// If the plan gives no way to check them, scopeFault says so.
	sender     []byte
	scope      *stored.KeyScope
	scopeFault string
	// isLimited is set for any limited sender, which may not reach a row by a record key or a log position.
	isLimited bool

	// The event in hand. recordKey, fieldValues and lsn are as in stored.RowChange.
	id, recordKey, fieldValues []byte
	lsn                        int64
}

func (r *Router) setSender(sender []byte) {
	if bytes.Equal(sender, r.sender) {
		return
	}
	r.sender, r.scope, r.scopeFault = append(r.sender[:0], sender...), stored.SenderScope(sender), ""
	r.isLimited = r.scope != nil
	if !r.isLimited {
		return
	}
	if err := r.plan.CheckScope(r.scope.Fields); err != nil {
		r.scopeFault = err.Error()
	} else if r.plan.IDIncludes(r.scope.Fields) {
		r.scope = nil
	}
}

func (r *Router) routeTombstone(key []byte) {
	r.recordKey, r.fieldValues = nil, nil
	clear(r.scanner.Values)
	switch {
	case r.plan.Changes != definition.Rows: // Debezium's only repeats a deletion
		r.filter()
	case r.plan.UpsertByKey && r.readID(key, nil):
		r.addChange(eventtime.Never, plan.Deletion)
	case !r.plan.UpsertByKey && r.readKeyID(key):
		r.id = append(r.id[:0], r.keyID...)
		r.addChange(eventtime.Never, plan.Tombstone)
	default:
		r.rejectMalformed(r.plan.DescribeForeignTombstone(), key)
	}
}

// routeChange deals with all but a row's whole new version, and reports whether the record is one.
func (r *Router) routeChange(t int64, timeIsValid bool, recordKey, record []byte) (isVersion bool) {
	fields := r.scanner.Values
	op := fields[r.plan.Change.Op].Text()
	deleted := r.isDeletion()
	r.lsn = 0
	if r.plan.Changes == definition.Debezium && !r.isLimited && (deleted || r.plan.HasPlaceholder(fields)) {
		r.lsn, _ = fields[r.plan.Change.LSN].Truncate()
	}
	r.readDeletedRow()
	hasID := r.readID(recordKey, fields)
	r.noteRecordKey(recordKey, hasID)
	r.fieldValues = nil
	var fault string
	switch {
	case r.scopeFault != "":
		fault = r.scopeFault
	case r.plan.Changes == definition.Debezium && op == "":
		fault = "it has no op, as Debezium's events have; if the topic has others, give it `format: json`"
	case r.plan.Changes == definition.Debezium && op != "c" && op != "u" && op != "r" && op != "d":
		fault = fmt.Sprintf("its op is %.20q, which does not change one row", op)
	case !hasID && (!deleted || r.recordKey == nil):
		fault = fmt.Sprintf("it has no id: %s is missing, or is not one short value", cmp.Or(strings.Join(r.plan.Upsert, ", "), "its key"))
	case deleted:
		r.addChange(t, plan.Deletion)
		return false
	case !r.plan.HasPlaceholder(fields) || !timeIsValid:
		if (r.plan.Changes == definition.Debezium || r.hasSchema) && len(record) >= plan.MinToastRecordBytes {
			r.fieldValues = r.plan.EncodeFieldValues(fields)
		}
		return true
	default:
		if r.fieldValues = r.plan.EncodeFieldValues(fields); r.fieldValues != nil {
			r.addChange(t, plan.PartialVersion)
			return false
		}
		fault = plan.ErrNoEarlierValue.Error()
	}
	r.rejectMalformed(fault, record)
	return false
}

// readID sets r.id, and reports whether the record says which row it is. If not, r.id is empty.
func (r *Router) readID(recordKey []byte, fields []value.Value) bool {
	r.id = r.id[:0]
	if r.plan.UpsertByKey && len(recordKey) > 0 {
		r.id = append(r.id, recordKey...)
	} else {
		r.id = appendID(r.plan, r.id, func(i int) value.Value { return fields[r.plan.Change.IDs[i]] })
	}
	if len(r.id) == 0 && r.plan.UpsertByKey && r.plan.Changes == definition.Debezium {
		r.id = appendID(r.plan, r.id, func(int) value.Value { return fields[r.plan.Change.DocumentID] })
	}
	if len(r.id) > maxIDBytes {
		r.id = r.id[:0]
	}
	return len(r.id) > 0
}

// appendID appends the parts of an id to an empty buffer. The result is empty if all are null, or if one is invalid.
func appendID(p *plan.Plan, id []byte, getPart func(i int) value.Value) []byte {
	known := false
	for i := range p.Change.IDs {
		part := plan.ToScalar(getPart(i))
		switch {
		case part.Kind() == value.Invalid:
			return id[:0]
		case part.Kind() == value.Text && p.Changes != definition.Results: // so that 7 is "7"
			id = append(id, part.Text()...)
		default:
			id = part.AppendJSON(id)
		}
		id, known = append(id, rowkey.Separator), known || part.Kind() != value.Null
	}
	if !known {
		return id[:0]
	}
	return id
}

// readKeyID sets r.keyID to the id that a record's key spells, as a JSON object or as a single value,
// and reports whether it spells one.
func (r *Router) readKeyID(recordKey []byte) bool {
	r.keyID = r.keyID[:0]
	key := CanonicalKey(&r.changes, recordKey)
	if r.keyScanner == nil {
		r.keyScanner = event.NewScanner(&r.plan.Change.KeyFields)
	}
	switch parts := r.keyScanner.Values; {
	case bytes.HasPrefix(key, []byte("{")):
		if r.keyScanner.Scan(key) == nil && len(parts) == len(r.plan.Change.IDs) {
			r.keyID = appendID(r.plan, r.keyID, func(i int) value.Value { return parts[i] })
		}
	case len(r.plan.Change.IDs) == 1 && len(key) <= maxIDBytes:
		r.keyID = append(append(r.keyID, rowkey.UnquotePart(key)...), rowkey.Separator)
	}
	return len(r.keyID) > 0
}

// noteRecordKey compares a record's key with the row's id. If they differ, a Debezium event's key is passed on,
// since a deletion has nothing else, and any other topic is marked as one whose tombstones identify no row.
func (r *Router) noteRecordKey(recordKey []byte, hasID bool) {
	r.recordKey = nil
	if r.plan.UpsertByKey || r.plan.Changes == definition.Results || len(recordKey) == 0 || r.isLimited {
		return
	}
	if hasID && (bytes.Equal(recordKey, r.id[:len(r.id)-1]) || (r.readKeyID(recordKey) && bytes.Equal(r.keyID, r.id))) {
		return
	}
	key := CanonicalKey(&r.changes, recordKey)
	if r.plan.Changes == definition.Debezium && bytes.HasPrefix(key, []byte("{")) && len(key) <= maxIDBytes {
		r.recordKey = bytes.Clone(key)
	} else if hasID {
		for _, b := range r.batches {
			b.ForeignKeys = true
		}
	}
}

// addChange adds an event with no inputs. It has its key if that can be read, for the check of whose row it is.
func (r *Router) addChange(t int64, change value.Word) {
	if r.ReadKey(r.scanner.Values) != "" {
		r.Key = r.Key[:0]
	}
	clear(r.Inputs)
	b := r.selectBatch(t)
	r.add(b, t, r.annotate(b, b.Texts, change))
}

// annotate sets the inputs that say which row the next event of b changes, and how. It appends the id to texts.
func (r *Router) annotate(b *stored.BatchWriter, texts []byte, change value.Word) []byte {
	texts, r.Inputs[r.plan.IDInput] = accumulator.AppendRaw(texts, r.id)
	r.Inputs[r.plan.IDInput+plan.ChangeInput], r.Inputs[r.plan.IDInput+plan.VersionInput] = change, newRowVersion(r.arrival, r.source)
	if r.scope == nil && r.recordKey == nil && r.fieldValues == nil && r.lsn == 0 && change != plan.Tombstone {
		return texts
	}
	annotation := &stored.RowChange{Event: b.EventCount, RecordKey: r.recordKey, FieldValues: r.fieldValues, Lsn: r.lsn}
	if r.recordKey != nil {
		op := r.scanner.Values[r.plan.Change.Op].Text()
		annotation.Inserts = op == "c" || op == "r"
	}
	if r.scope != nil {
		if len(b.Scopes) == 0 || b.Scopes[len(b.Scopes)-1] != r.scope {
			b.Scopes = append(b.Scopes, r.scope)
			r.bytes += len(r.sender)
		}
		annotation.Scope = uint32(len(b.Scopes))
	}
	b.RowChanges = append(b.RowChanges, annotation)
	r.bytes += len(r.recordKey) + len(r.fieldValues) + 12
	return texts
}

// CanonicalKey removes from a record's key what can change while the row stays the same: its schema, or that schema's id.
func CanonicalKey(decoder *debezium.Decoder, key []byte) []byte {
	if len(key) == 0 || key[len(key)-1] != '}' {
		return key
	}
	canonical, err := decoder.DecodeKey(event.TrimFraming(key))
	if err != nil || len(canonical) == 0 {
		return key
	}
	return canonical
}
