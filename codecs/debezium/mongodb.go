package debezium

import (
	"bytes"
	"fmt"
	"strconv"
	"sync"
	"time"

	"troupe/codecs/event"
	"troupe/codecs/value"
)

var documentScanners = sync.Pool{New: func() any { return event.NewScanner(&event.Fields{}) }}

// appendDocument converts a string that holds a document in MongoDB's extended JSON.
func appendDocument(dst, raw []byte) ([]byte, error) {
	document := unquote(raw)
	scanner := documentScanners.Get().(*event.Scanner)
	defer documentScanners.Put(scanner)
	err := scanner.Scan(document)
	if err != nil {
		return nil, fmt.Errorf("the document is not valid JSON: %w", err)
	}
	return appendExtendedJSON(dst, bytes.TrimSpace(document))
}

// appendExtendedJSON replaces each type wrapper, such as {"$numberLong": "5"}, with its value.
// It reads the canonical, relaxed and legacy modes. A wrapper with no plain equivalent stays an object.
func appendExtendedJSON(dst, raw []byte) ([]byte, error) {
	switch raw[0] {
	case '[':
		return appendArray(dst, raw, appendExtendedJSON)
	case '{':
		typeName, wrapped := splitTypeWrapper(raw)
		switch typeName {
		case "$oid", "$uuid", "$symbol":
			return appendUnchanged(dst, wrapped)
		case "$numberInt", "$numberLong", "$numberDouble", "$numberDecimal":
			return appendQuotedNumber(dst, wrapped), nil
		case "$date":
			return appendDocumentDate(dst, wrapped)
		case "$undefined":
			return append(dst, "null"...), nil
		}
		return appendObject(dst, raw, func([]byte) converter { return appendExtendedJSON })
	}
	return appendUnchanged(dst, raw)
}

// splitTypeWrapper returns the name and value of an object's only member, if the name starts with a dollar sign.
func splitTypeWrapper(object []byte) (typeName string, wrapped []byte) {
	_, isWrapper := cutTokens(object, `{`, `"$`)
	if !isWrapper {
		return "", nil
	}
	memberCount := 0
	event.Members(object, func(name, raw []byte) {
		memberCount++
		typeName, wrapped = string(unquote(name)), raw
	})
	if memberCount != 1 {
		return "", nil
	}
	return typeName, wrapped
}

// appendQuotedNumber removes the quotes of a number. "NaN" and "Infinity" stay strings.
func appendQuotedNumber(dst, raw []byte) []byte {
	if raw[0] == '"' {
		number, isNumber := value.ParseNumber(string(unquote(raw)))
		if isNumber {
			return number.AppendJSON(dst)
		}
	}
	return append(dst, raw...)
}

// appendDocumentDate appends an instant as RFC 3339. raw is that already, or epoch milliseconds.
func appendDocumentDate(dst, raw []byte) ([]byte, error) {
	start := len(dst)
	dst, err := appendExtendedJSON(dst, raw)
	if err != nil {
		return nil, err
	}
	millis, notInteger := strconv.ParseInt(string(dst[start:]), 10, 64)
	if notInteger == nil {
		dst = time.UnixMilli(millis).UTC().AppendFormat(append(dst[:start], '"'), time.RFC3339Nano)
		dst = append(dst, '"')
	}
	return dst, nil
}
