package debezium

import (
	"bytes"
	"slices"
)

// Placeholder is the value of a column that PostgreSQL left out of an update because it is TOASTed and unchanged.
const Placeholder = "__debezium_unavailable_value"

const (
	placeholderString = `"` + Placeholder + `"`
	placeholderBase64 = `"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="`
	// placeholderUUID is the name-based UUID of Placeholder.
	placeholderUUID = `"b68a35a7-17ad-35b3-af2a-ae46edb4545a"`
	// placeholderIntegers has the bytes of Placeholder.
	placeholderIntegers = `[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,` +
		`108,117,101]`
)

// placeholderEncodings has the placeholder in each column type's encoding.
var placeholderEncodings = []string{
	placeholderString,
	placeholderBase64,
	placeholderIntegers,
	`[` + placeholderString + `]`,
	`[` + placeholderBase64 + `]`,
	`[` + placeholderUUID + `]`,
	`{` + placeholderString + `:` + placeholderString + `}`, // hstore.handling.mode=map
	`"{\"` + Placeholder + `\":\"` + Placeholder + `\"}"`,   // hstore.handling.mode=json
}

// untypedMarkers has a substring of every value that is converted without a schema: a placeholder or a document.
var untypedMarkers = [][]byte{
	[]byte(`vailable_value`),
	[]byte(placeholderBase64[1:12]),
	[]byte(placeholderUUID[1:12]),
	[]byte(placeholderIntegers[:7]),
	[]byte(`{\"`),
}

// mayNeedUntypedConversion spares most schemaless records a parse.
func mayNeedUntypedConversion(payload []byte) bool {
	return slices.ContainsFunc(untypedMarkers, func(marker []byte) bool { return bytes.Contains(payload, marker) })
}

func isPlaceholder(raw []byte) bool {
	if len(raw) < len(placeholderString) {
		return false
	}
	return slices.ContainsFunc(placeholderEncodings, func(encoding string) bool { return encoding == string(raw) })
}

// convertUntypedPayload converts an envelope or a flattened row that has no schema.
var convertUntypedPayload = newStructConverter(
	map[string]converter{"before": appendUntypedRow, "after": appendUntypedRow}, appendUntypedColumn)

var convertUntypedColumns = newStructConverter(nil, appendUntypedColumn)

// appendUntypedRow converts `before` or `after`: a table's row, or a string that holds a MongoDB document.
func appendUntypedRow(dst, raw []byte) ([]byte, error) {
	switch {
	case raw[0] == '{':
		return convertUntypedColumns(dst, raw)
	case bytes.HasPrefix(raw, []byte(`"{\"`)) && !isPlaceholder(raw):
		return appendDocument(dst, raw)
	}
	return appendUntypedColumn(dst, raw)
}

func appendUntypedColumn(dst, raw []byte) ([]byte, error) {
	if isPlaceholder(raw) {
		return append(dst, placeholderString...), nil
	}
	return appendUnchanged(dst, raw)
}
