package plan

import (
	"errors"

	"troupe/codecs/debezium"
	"troupe/codecs/event"
	"troupe/codecs/value"
	"troupe/engine/definition"
)

// PostgreSQL stores the long values of a large row out of line (TOAST), and leaves those that an update has not changed
// out of the change event. Debezium writes a placeholder instead. So an upsert keeps the field values of each row that
// is large enough, and the shard evaluates an update that has a placeholder with the earlier value in its place.
// Of any other row it has only the results of the formulas, which it keeps where they read nothing but placeholders.

const (
	// MinToastRecordBytes is safely below the JSON of the smallest row that PostgreSQL stores out of line, about 2,000 bytes.
	MinToastRecordBytes = 1400
	// MaxRecordBytes bounds what one record adds to the batches. A batch cannot end within a record,
	// and must fit a broker's default message limit.
	MaxRecordBytes      = 400 << 10
	maxFieldValuesBytes = MaxRecordBytes - definition.MaxRowBytes
)

// ErrNoEarlierValue rejects an update whose placeholder cannot be filled in.
var ErrNoEarlierValue = errors.New("it leaves out an unchanged column, whose earlier value the pipeline does not have; " +
	"set REPLICA IDENTITY FULL on the table, or take a new snapshot")

// IsPlaceholder reports whether v stands for a column that an update has left out.
func IsPlaceholder(v value.Value) bool {
	return v.Kind() == value.Text && v.Text() == debezium.Placeholder
}

// HasPlaceholder reports whether a column that the plan names is one.
func (p *Plan) HasPlaceholder(fields []value.Value) bool {
	for i := range p.Named {
		if IsPlaceholder(fields[p.Named[i].Column]) {
			return true
		}
	}
	return false
}

// ClearPlaceholders makes them null, for a stage that keeps no earlier version.
func (p *Plan) ClearPlaceholders(fields []value.Value) {
	for _, field := range p.Named {
		if IsPlaceholder(fields[field.Slot]) {
			fields[field.Slot] = value.Value{}
		}
	}
}

// EncodeFieldValues returns the named fields as a JSON array, or nil if that is past maxFieldValuesBytes.
// A field within a column that is a placeholder is one too.
func (p *Plan) EncodeFieldValues(fields []value.Value) []byte {
	encoded := []byte{'['}
	for i, field := range p.Named {
		if i > 0 {
			encoded = append(encoded, ',')
		}
		switch v := fields[field.Slot]; {
		case IsPlaceholder(fields[field.Column]):
			encoded = fields[field.Column].AppendJSON(encoded)
		case v.Kind() == value.Nested: // a formula only tests whether one is there
			encoded = append(encoded, "{}"...)
		default:
			encoded = v.AppendJSON(encoded)
		}
	}
	if len(encoded) >= maxFieldValuesBytes {
		return nil
	}
	return append(encoded, ']')
}

// MergeFieldValues returns the fields of a partial version, with each placeholder replaced by its earlier value.
// Both arguments are from EncodeFieldValues. If earlier is nil, the placeholders stay.
func (p *Plan) MergeFieldValues(partial, earlier []byte) []value.Value {
	fields, earlierValues := make([]value.Value, p.Fields.Len()), decodeFieldValues(earlier)
	for i, v := range decodeFieldValues(partial) {
		if IsPlaceholder(v) && earlier != nil {
			v = earlierValues[i]
		}
		fields[p.Named[i].Slot] = v
	}
	return fields
}

func decodeFieldValues(encoded []byte) (values []value.Value) {
	if encoded == nil {
		return nil
	}
	elements, _ := event.Elements(encoded) // the router wrote them
	for _, element := range elements {
		if element[0] == '{' {
			values = append(values, value.OfNested(string(element)))
		} else {
			values = append(values, value.ParseJSON(string(element)))
		}
	}
	return values
}
