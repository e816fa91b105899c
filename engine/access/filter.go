package access

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/codecs/wire"
	"troupe/engine/definition"
	"troupe/engine/exchange"
	"troupe/engine/plan"
	"troupe/engine/rowkey"
)

// Filter is the part of a view or topic that one client gets. A nil Filter is all of it.
type Filter struct {
	id        string
	keyFields []string
	rules     []rule
	requested keySet
}

type rule struct {
	keys   keySet
	fields []string
}

// keySet holds keys, and beginnings of keys, without their quotes, so that 7 is "7". If nil, it has all.
type keySet map[string]bool

const separator = string(rune(rowkey.Separator))

// Filter returns what the identity may have of a name, narrowed to the requested keys unless those are nil.
func (id *Identity) Filter(action, name string, keyFields []string, requested []json.RawMessage) (f *Filter, err error) {
	if err := id.Check(action, name); err != nil {
		return nil, err
	}
	grants := id.matching(action, name)
	if slices.ContainsFunc(grants, func(g Grant) bool { return g.Keys == nil && g.Fields == nil }) {
		if grants = []Grant{{}}; requested == nil {
			return nil, nil
		}
	}
	f = &Filter{keyFields: keyFields}
	if f.requested, err = newKeySet(requested); err != nil {
		return nil, err
	}
	for _, g := range grants {
		keys, err := newKeySet(g.Keys)
		if err != nil {
			return nil, err
		}
		if keys == nil || len(keyFields) > 0 {
			f.rules = append(f.rules, rule{keys, g.Fields})
		}
	}
	if f.rules == nil || (requested != nil && len(keyFields) == 0) {
		return nil, wire.Errorf(wire.Forbidden, "%s has no key, so it cannot be limited to some keys", name)
	}
	f.id = fmt.Sprintf("%.9x", sha256.Sum256(fmt.Appendf(nil, "%#v", *f)))
	return f, nil
}

func newKeySet(keys []json.RawMessage) (set keySet, err error) {
	if keys != nil {
		set = keySet{}
	}
	for _, key := range keys {
		var parts []json.RawMessage
		if json.Unmarshal(key, &parts) != nil || parts == nil {
			parts = []json.RawMessage{key}
		}
		values := make([]value.Value, len(parts))
		for i, part := range parts {
			values[i] = value.ParseJSON(string(part))
		}
		joined, ok := join(values)
		if !ok || len(parts) == 0 {
			return nil, wire.Errorf(wire.BadRequest, "the key %.100s is neither a value nor an array of values", key)
		}
		set[joined] = true
	}
	return set, nil
}

func join(values []value.Value) (string, bool) {
	parts := make([]string, len(values))
	for i, v := range values {
		if v.Kind() == value.Nested || v.Kind() == value.Invalid {
			return "", false
		}
		parts[i] = unquoted(string(v.AppendJSON(nil)))
	}
	return strings.Join(parts, separator), true
}

func unquoted(part string) string { return string(rowkey.Unquote([]byte(part))) }

// KeyOfRow returns the key in a view's row id, in the form that a Filter takes.
func KeyOfRow(id string) string { return unquoted(id) }

// KeyReader returns a function that finds a record's key, in the form that a Filter takes.
// It reads the record as a stage with the spec `reader` does, so in a Debezium event the key is the row's.
func KeyReader(keyFields []string, reader definition.Pipeline) func(record []byte) (key string, ok bool) {
	readKey := exchange.NewKeyReader(keyFields, reader)
	return func(record []byte) (string, bool) {
		key, ok := readKey(record)
		return string(rowkey.Unquote(key)), ok
	}
}

// Scope returns the keys to which a filter limits a publisher.
func (f *Filter) Scope() *stored.KeyScope {
	var prefixes []string
	depth := 0
	for _, r := range f.rules {
		for prefix := range r.keys {
			prefixes = append(prefixes, prefix)
			depth = max(depth, strings.Count(prefix, separator)+1)
		}
	}
	scope := &stored.KeyScope{Fields: f.keyFields[:min(depth, len(f.keyFields))]}
	for _, prefix := range slices.Compact(slices.Sorted(slices.Values(prefixes))) {
		scope.Prefixes = append(scope.Prefixes, []byte(prefix))
	}
	return scope
}

func (s keySet) has(key string) bool {
	for s != nil && !s[key] {
		end := strings.LastIndex(key, separator)
		if end < 0 {
			return false
		}
		key = key[:end]
	}
	return true
}

// ID is the same for filters that let the same through.
func (f *Filter) ID() string {
	if f == nil {
		return ""
	}
	return f.id
}

// Shows reports whether the client gets the rows of a key.
func (f *Filter) Shows(key string) bool {
	return f == nil || (f.requested.has(key) && slices.ContainsFunc(f.rules, func(r rule) bool { return r.keys.has(key) }))
}

// Project returns a row that is shown, with only the fields that the client may have.
func (f *Filter) Project(key string, row []byte) []byte {
	if f == nil {
		return row
	}
	var fields []string
	for _, r := range f.rules {
		if !r.keys.has(key) {
			continue
		}
		if r.fields == nil {
			return row
		}
		fields = append(fields, r.fields...)
	}
	return project(row, slices.Concat(fields, f.keyFields, plan.ReservedNames))
}

func project(row []byte, fields []string) []byte {
	out, decoder := []byte{'{'}, json.NewDecoder(bytes.NewReader(row))
	for _, err := decoder.Token(); err == nil && decoder.More(); {
		token, _ := decoder.Token()
		var raw json.RawMessage
		if name, _ := token.(string); decoder.Decode(&raw) != nil {
			break
		} else if slices.Contains(fields, name) {
			out = append(append(append(value.AppendQuoted(out, name), ':'), raw...), ',')
		}
	}
	return append(bytes.TrimSuffix(out, []byte{','}), '}')
}
