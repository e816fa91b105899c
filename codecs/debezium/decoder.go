// Package debezium decodes Debezium's JSON change events into plain JSON.
//
// Kafka Connect's JSON converter wraps a value as {"schema": …, "payload": …}, and encodes many column types in a way
// that only the schema explains: a timestamp as an integer of some unit, a decimal as base64. The decoder compiles each
// schema into a tree of converters once, and applies it to every payload that has that schema.
package debezium

import (
	"bytes"
	"fmt"
	"slices"

	"troupe/codecs/event"
)

// maxCachedSchemas bounds a Decoder's cache. A topic has one key schema and one value schema between two migrations.
const maxCachedSchemas = 16

// Decoder decodes records and their keys. Its zero value is ready for use. It is not safe for concurrent use.
type Decoder struct {
	scanner *event.Scanner
	schemas []cachedSchema // the newest first

	recordBuffer, keyPayloadBuffer, keyBuffer []byte
}

type cachedSchema struct {
	text    []byte
	convert converter
}

// Decode returns a record's payload without the schema wrapper, with each column as plain JSON. hasSchema reports
// whether a schema gave the columns' types. Without one, only MongoDB documents and TOAST placeholders are converted.
// The envelope is empty for a tombstone or a null payload. It is valid until the next call of Decode, and may be record
// itself. A record that is not a JSON object is returned as it is, for the caller's parser to report.
func (d *Decoder) Decode(record []byte) (envelope []byte, hasSchema bool, err error) {
	payload, convert, err := d.unwrap(record)
	hasSchema = convert != nil
	switch {
	case err != nil:
		return nil, false, err
	case isNull(payload):
		return nil, hasSchema, nil
	case !hasSchema && !(mayNeedUntypedConversion(payload) && d.isObject(payload)):
		return payload, false, nil
	case !hasSchema:
		convert = convertUntypedPayload
	}
	envelope, err = convert(d.recordBuffer[:0], bytes.TrimSpace(payload))
	if err != nil {
		return nil, hasSchema, err
	}
	d.recordBuffer = envelope
	return envelope, hasSchema, nil
}

// DecodeKey returns a record's key as compact JSON, with the same bytes for equal values: the wrapper, white space,
// an integer's width and a decimal's scale make no difference. The result is empty for a null key. It is valid until
// the next call of DecodeKey. A key that is not a JSON object is returned as it is.
func (d *Decoder) DecodeKey(key []byte) ([]byte, error) {
	payload, convert, err := d.unwrap(key)
	switch {
	case err != nil:
		return nil, err
	case isNull(payload):
		return nil, nil
	case convert != nil:
		payload, err = convert(d.keyPayloadBuffer[:0], payload)
		if err != nil {
			return nil, err
		}
		d.keyPayloadBuffer = payload
	case !d.isObject(payload):
		return payload, nil
	}
	d.keyBuffer, err = appendCanonical(d.keyBuffer[:0], bytes.TrimSpace(payload))
	return d.keyBuffer, err
}

// unwrap returns a wrapper's payload, which is then valid JSON, and its schema's converter, which is nil for a null
// schema. Anything but a wrapper is its own payload.
func (d *Decoder) unwrap(record []byte) (payload []byte, convert converter, err error) {
	afterName, schemaFirst := cutTokens(record, `{`, `"schema"`, `:`)
	if schemaFirst {
		payload, convert = d.matchCachedSchema(afterName)
		if convert != nil {
			return payload, convert, nil
		}
	}
	_, payloadFirst := cutTokens(record, `{`, `"payload"`, `:`)
	if (!schemaFirst && !payloadFirst) || !d.isObject(record) {
		return record, nil, nil
	}
	var schema []byte
	memberCount := 0
	event.Members(bytes.TrimSpace(record), func(name, raw []byte) {
		memberCount++
		switch string(name) {
		case `"schema"`:
			schema = raw
		case `"payload"`:
			payload = raw
		}
	})
	switch {
	case memberCount != 2 || payload == nil || schema == nil:
		return record, nil, nil
	case isNull(schema):
		return payload, nil, nil
	case schema[0] != '{': // a flattened row with columns of these names
		return record, nil, nil
	}
	convert, err = d.loadSchema(schema)
	return payload, convert, err
}

// matchCachedSchema is unwrap's fast path, which compares the schema's bytes and does not parse them.
// text starts with the schema. The converter is nil if there is no match.
func (d *Decoder) matchCachedSchema(text []byte) (payload []byte, convert converter) {
	for _, schema := range d.schemas {
		rest, matches := bytes.CutPrefix(text, schema.text)
		if !matches {
			continue
		}
		rest, hasPayload := cutTokens(rest, `,`, `"payload"`, `:`)
		payload, isClosed := bytes.CutSuffix(bytes.TrimRight(rest, whiteSpace), []byte{'}'})
		if hasPayload && isClosed && d.isObject(payload) {
			return payload, schema.convert
		}
	}
	return nil, nil
}

// loadSchema compiles a schema unless it is cached.
func (d *Decoder) loadSchema(text []byte) (converter, error) {
	for _, schema := range d.schemas {
		if bytes.Equal(schema.text, text) {
			return schema.convert, nil
		}
	}
	convert, err := compilePayloadSchema(text)
	if err != nil {
		return nil, fmt.Errorf("the change event's schema is invalid: %w", err)
	}
	retained := d.schemas[:min(len(d.schemas), maxCachedSchemas-1)]
	d.schemas = slices.Insert(retained, 0, cachedSchema{text: bytes.Clone(text), convert: convert})
	return convert, nil
}

func (d *Decoder) isObject(text []byte) bool {
	if d.scanner == nil {
		d.scanner = event.NewScanner(&event.Fields{})
	}
	return d.scanner.Scan(text) == nil
}
