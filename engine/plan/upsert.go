package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"troupe/codecs/event"
	"troupe/codecs/value"
	"troupe/engine/accumulator"
	"troupe/engine/definition"
)

// What a record does to its row. Batches have these words.
var (
	NewVersion     = value.Word(0)
	Deletion, _    = value.OfInt(1).Pack()
	FilteredOut, _ = value.OfInt(2).Pack()
	// Tombstone is a deletion that takes the record's key for the id.
	Tombstone, _ = value.OfInt(3).Pack()
	// PartialVersion lacks the columns that have not changed, so the shard evaluates it.
	PartialVersion, _ = value.OfInt(4).Pack()
)

// ChangeInput and VersionInput follow Scan.IDInput, at these offsets.
const (
	ChangeInput  = 1
	VersionInput = 2
)

// ChangeSlots are the fields that an upsert pipeline reads besides its own.
type ChangeSlots struct {
	IDs                      []int
	Op, Deleted, Before, LSN int
	DocumentID               int // MongoDB's _id, for a record with neither a key nor an id
	// KeyFields finds the id's fields in a record's key that is a JSON object.
	KeyFields event.Fields
}

// AddChangeInputs comes last, so that the inputs which the normalize operator keeps come before these three.
func (p *Plan) AddChangeInputs() {
	nothing := func([]value.Value) value.Value { return value.Value{} }
	p.IDInput = p.input("the row's id", asIdentity, nothing)
	p.input("the change", asScalar, nothing)
	p.input("the row's version", asScalar, nothing)
	p.Marks.Rows = p.Layout.Column(accumulator.Count, accumulator.NoInput)
	for _, id := range p.Upsert {
		path := strings.Split(id, ".")
		p.Change.IDs = append(p.Change.IDs, p.namedSlot(path))
		if p.Changes == definition.Debezium {
			path = event.EnvelopePath(path)[1:]
		} else if len(path) > 1 && path[0] == "payload" {
			path = path[1:]
		}
		p.Change.KeyFields.Slot(path)
	}
	if p.UpsertByKey { // for a record with no key, as in a file
		p.Change.IDs = []int{p.slot([]string{"id"})}
	}
	markerSlot := func(name string) int {
		slot := p.Fields.Slot([]string{name})
		if p.Changes == definition.Debezium || p.NamesField("payload") {
			p.Fields.Alias([]string{"payload", name}, slot)
		}
		return slot
	}
	switch p.Changes {
	case definition.Debezium:
		p.Change.Op, p.Change.Deleted, p.Change.Before = markerSlot("op"), markerSlot("__deleted"), markerSlot("before")
		p.Change.DocumentID = p.slot([]string{"_id"})
		p.Change.LSN = p.slot([]string{"source", "lsn"})
	case definition.Results:
		p.Change.Op, p.Change.Deleted = markerSlot("__op"), markerSlot("retracted")
	default:
		p.Change.Op, p.Change.Deleted = markerSlot("__op"), markerSlot("__deleted")
	}
}

// IsEmpty reports whether every row that a cell had has gone.
func (p *Plan) IsEmpty(table *accumulator.Table, row int) bool {
	return p.Upserts() && table.Marked(row, p.Marks.Rows) == 0
}

// CheckScope returns an error if a sender that is limited by these key fields could change another tenant's rows.
func (p *Plan) CheckScope(fields []string) error {
	startsKey := len(fields) <= len(p.Key) && slices.Equal(fields, p.Key[:len(fields)])
	if !p.Upserts() || startsKey || p.IDIncludes(fields) {
		return nil
	}
	return fmt.Errorf("the token is limited by %s, and pipeline %s cannot tell whose row an id is: start its `key` with %[1]s, "+
		"or add that to its `upsert`", strings.Join(fields, " and "), p.Name)
}

// IDIncludes reports whether every one of fields is part of a row's id.
func (p *Plan) IDIncludes(fields []string) bool {
	return len(fields) > 0 && !slices.ContainsFunc(fields, func(field string) bool { return !slices.Contains(p.Upsert, field) })
}

// DescribeForeignTombstone says why a tombstone is rejected on a topic whose keys are not the rows' ids.
func (p *Plan) DescribeForeignTombstone() string {
	return fmt.Sprintf("it is a tombstone, and the keys of the records are not their %s; to identify rows by key, write `upsert: true`",
		cmp.Or(strings.Join(p.Upsert, " and "), "id"))
}
