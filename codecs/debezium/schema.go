package debezium

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// schema is a Kafka Connect schema as the JSON converter writes it.
type schema struct {
	Type       string            `json:"type"`
	Name       string            `json:"name"`
	Field      string            `json:"field"`
	Parameters map[string]string `json:"parameters"`
	Fields     []schema          `json:"fields"`
	Items      *schema           `json:"items"`
	Values     *schema           `json:"values"`
}

// sourceTypeParameter has a column's type in the database. The connector's column.propagate.source.type adds it.
const sourceTypeParameter = "__debezium.source.column.type"

// logicalTypes has the converters of the named types that take no parameter.
// ZonedTimestamp, ZonedTime, Interval, Year, Uuid, Enum and Json are plain JSON already.
var logicalTypes = map[string]converter{
	"org.apache.kafka.connect.data.Date":      appendDate,
	"org.apache.kafka.connect.data.Time":      newTimeConverter(millisPerSecond),
	"org.apache.kafka.connect.data.Timestamp": newTimestampConverter(millisPerSecond),

	"io.debezium.time.Date":           appendDate,
	"io.debezium.time.Time":           newTimeConverter(millisPerSecond),
	"io.debezium.time.MicroTime":      newTimeConverter(microsPerSecond),
	"io.debezium.time.NanoTime":       newTimeConverter(nanosPerSecond),
	"io.debezium.time.Timestamp":      newTimestampConverter(millisPerSecond),
	"io.debezium.time.MicroTimestamp": newTimestampConverter(microsPerSecond),
	"io.debezium.time.NanoTimestamp":  newTimestampConverter(nanosPerSecond),
	"io.debezium.time.MicroDuration":  newDurationConverter(6),
	"io.debezium.time.NanoDuration":   newDurationConverter(9),
	"io.debezium.time.IsoDate":        appendWithoutZone,
	"io.debezium.time.IsoTime":        appendWithoutZone,
	"io.debezium.time.IsoTimestamp":   appendWithoutZone,

	"io.debezium.time.StructuredDate":           newStructuredConverter(hasDate),
	"io.debezium.time.StructuredTime":           newStructuredConverter(hasTime),
	"io.debezium.time.StructuredZonedTime":      newStructuredConverter(hasTime | hasOffset),
	"io.debezium.time.StructuredTimestamp":      newStructuredConverter(hasDate | hasTime),
	"io.debezium.time.StructuredZonedTimestamp": newStructuredConverter(hasDate | hasTime | hasOffset),
	"io.debezium.time.StructuredDuration":       appendStructuredDuration,

	"io.debezium.data.VariableScaleDecimal": appendVariableScaleDecimal,
	"io.debezium.data.Bits":                 appendBits,
}

// compilePayloadSchema returns the converter for an envelope, a flattened row or a key.
func compilePayloadSchema(text []byte) (converter, error) {
	var root schema
	err := json.Unmarshal(text, &root)
	if err != nil {
		return nil, err
	}
	if root.Type != "struct" || logicalTypes[root.Name] != nil {
		return root.compileColumn()
	}
	fields, err := root.compileFields()
	if err != nil {
		return nil, err
	}
	for _, field := range root.Fields {
		if isRowField(field.Field) && field.Type == "string" {
			fields[field.Field] = appendUntypedRow
		}
	}
	return newStructConverter(fields, appendUntypedColumn), nil
}

func isRowField(name string) bool { return name == "before" || name == "after" }

func (s *schema) compileFields() (map[string]converter, error) {
	fields := map[string]converter{}
	for _, field := range s.Fields {
		convert, err := field.compileColumn()
		if err != nil {
			return nil, fmt.Errorf("field %q: %w", field.Field, err)
		}
		fields[field.Field] = convert
	}
	return fields, nil
}

// compileColumn returns a converter that also takes null and a TOAST placeholder.
func (s *schema) compileColumn() (converter, error) {
	convert, err := s.compileType()
	if convert == nil || err != nil {
		return appendUntypedColumn, err
	}
	return func(dst, raw []byte) ([]byte, error) {
		if isNull(raw) || isPlaceholder(raw) {
			return appendUntypedColumn(dst, raw)
		}
		return convert(dst, raw)
	}, nil
}

// compileType returns nil for a type whose values are plain JSON already.
func (s *schema) compileType() (converter, error) {
	switch {
	case logicalTypes[s.Name] != nil:
		return logicalTypes[s.Name], nil
	case s.Name == "org.apache.kafka.connect.data.Decimal":
		scale, err := strconv.ParseInt(s.Parameters["scale"], 10, 32)
		if err != nil {
			return nil, fmt.Errorf("the decimal's scale %q is not an integer", s.Parameters["scale"])
		}
		return func(dst, raw []byte) ([]byte, error) { return appendDecimal(dst, raw, int(scale)) }, nil
	case s.Type == "float":
		return appendFloat32, nil
	case s.Type == "string" && isPaddedType(s.Parameters[sourceTypeParameter]):
		return appendWithoutPadding, nil
	case s.Type == "struct":
		fields, err := s.compileFields()
		return newStructConverter(fields, appendUntypedColumn), err
	case s.Type == "array" && s.Items != nil:
		convert, err := s.Items.compileColumn()
		return func(dst, raw []byte) ([]byte, error) { return appendArray(dst, raw, convert) }, err
	case s.Type == "map" && s.Values != nil:
		convert, err := s.Values.compileColumn()
		return newMapConverter(convert), err
	}
	return nil, nil
}

// newStructConverter uses fallback for the members that are not in fields.
func newStructConverter(fields map[string]converter, fallback converter) converter {
	selectConverter := func(name []byte) converter {
		convert, found := fields[string(name)]
		if !found {
			return fallback
		}
		return convert
	}
	return func(dst, raw []byte) ([]byte, error) { return appendObject(dst, raw, selectConverter) }
}

// newMapConverter converts a map's values. A map is an object if its keys are strings, and else an array of pairs.
func newMapConverter(convertValue converter) converter {
	convertObject := newStructConverter(nil, convertValue)
	return func(dst, raw []byte) ([]byte, error) {
		if raw[0] == '[' {
			return appendUnchanged(dst, raw)
		}
		return convertObject(dst, raw)
	}
}

func isPaddedType(sourceType string) bool {
	switch strings.ToUpper(sourceType) {
	case "BPCHAR", "CHAR", "NCHAR", "CHARACTER":
		return true
	}
	return false
}

// appendWithoutPadding removes the trailing spaces of a char(n), which the database ignores in comparisons.
func appendWithoutPadding(dst, raw []byte) ([]byte, error) {
	if raw[0] != '"' {
		return nil, newTypeError("a string", raw)
	}
	return append(append(dst, bytes.TrimRight(raw[:len(raw)-1], " ")...), '"'), nil
}
