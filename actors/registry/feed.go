package registry

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"troupe/actors/task"
	"troupe/actors/tree"
	"troupe/codecs/debezium"
	"troupe/codecs/stored"
	"troupe/storage/log"
)

// Feed returns the consumer that applies a topic's records. It logs those that it cannot use.
// If the topic is a polled table's, a record's key has the device's id.
func (r *Registry) Feed(l log.Log, topic log.Topic, polled bool) task.Consumer {
	take := func(c *tree.Context, partition int32, records []log.Record) error {
		err := r.devices.Sync(c)
		if err != nil {
			return err
		}
		batch := feedBatch{rows: r.newRowResolver(), topic: topic.Name, polled: polled}
		for _, record := range records {
			err := batch.add(record.Entry)
			if err != nil {
				c.Note(fmt.Sprintf("offset %d was left out: %v", record.Offset, err))
				c.Logger().Warn("a record for the registry was left out", "partition", partition, "offset", record.Offset, "error", err)
			}
		}
		return r.Put(c, batch.entries, false)
	}
	return task.Consumer{Name: topic.Name, Kind: "registry-feed", Log: l, Topic: topic, Take: take}
}

// feedBatch turns a feed's records into checked entries.
type feedBatch struct {
	rows    *rowResolver
	topic   string
	polled  bool
	decoder debezium.Decoder
	entries []Entry
}

// envelope has the members by which a record is a change to a table's row.
type envelope struct {
	Op       json.RawMessage `json:"op"`
	Before   json.RawMessage `json:"before"`
	After    json.RawMessage `json:"after"`
	Repeated json.RawMessage `json:"__repeated"`
}

func (e envelope) isChangeEvent() bool { return e.Op != nil && (e.Before != nil || e.After != nil) }

func (b *feedBatch) add(record stored.Entry) error {
	key, keyErr := b.decoder.DecodeKey(record.Key)
	row, hasSchema, err := b.decoder.Decode(record.Value)
	if keyErr != nil || err != nil {
		return cmp.Or(keyErr, err)
	}
	var change envelope
	_ = json.Unmarshal(row, &change) // parseRecord reports a record that is not an object
	if change.isChangeEvent() && text(change.Op) == "d" && text(change.Before) == "" {
		row = nil // it says no more than a tombstone
	}
	e, err := parseRecord(key, row, b.polled)
	if err != nil || (e.Removed && b.polled && change.Repeated != nil) { // the row follows under a new id
		return err
	}
	e.rowID = b.findRowID(key, change)
	if e.Removed && e.rowID != "" {
		e = Entry{Device: b.rows.findDeleted(e.rowID, e.Device), Removed: true}
		if e.Device == "" { // it is removed already, as it is when a tombstone follows a delete
			return nil
		}
	}
	err = b.rows.Check(&e)
	if err != nil {
		return err
	}
	if !e.Removed && e.rowID != "" {
		replaced := b.rows.listDevice(e.rowID, e.Device)
		// Another producer's key need not be unique.
		if replaced != "" && (b.polled || hasSchema || change.isChangeEvent()) {
			b.entries = append(b.entries, Entry{Device: replaced, Removed: true})
		}
	}
	b.entries = append(b.entries, e)
	return nil
}

// findRowID takes a key that is a JSON object. A change event with no key goes by its column id.
func (b *feedBatch) findRowID(key []byte, change envelope) string {
	if len(key) == 0 && change.isChangeEvent() {
		var row struct {
			ID json.RawMessage `json:"id,omitempty"`
		}
		_, _ = json.Unmarshal(change.Before, &row), json.Unmarshal(change.After, &row) // either may be missing
		key, _ = json.Marshal(row)                                                     // it has just been decoded
	}
	if !bytes.HasPrefix(key, []byte(`{"`)) || !json.Valid(key) || !utf8.Valid(key) {
		return ""
	}
	return newRowID(b.topic, key)
}

// parseRecord takes a decoded key and value.
func parseRecord(key, row []byte, polled bool) (Entry, error) {
	var columns map[string]json.RawMessage
	if json.Unmarshal(key, &columns) == nil && len(columns) == 1 && polled {
		return ParseEntry(row, slices.Collect(maps.Keys(columns))[0])
	} else if len(row) > 0 {
		e, err := ParseEntry(row, "")
		if columns == nil {
			e.Device = cmp.Or(e.Device, text(key))
		}
		return e, err
	}
	e, err := ParseEntry(key, "") // a tombstone
	if err != nil {
		e.Device = text(key)
	}
	e.Removed = true
	return e, nil
}

// Redact returns a polled row as it may be stored: with a hash for its code, and with no other secret.
func Redact(key, record []byte) []byte {
	var row, id map[string]json.RawMessage
	if json.Unmarshal(record, &row) != nil || json.Unmarshal(key, &id) != nil {
		return key
	}
	for name, raw := range row {
		isCode := slices.Contains(codeColumns, plainName(name))
		if id[name] == nil && (isCode || secretName.MatchString(name)) {
			delete(row, name)
		}
		if nested := []byte(text(raw)); plainName(name) == "attributes" && bytes.HasPrefix(nested, []byte{'{'}) {
			row[name] = Redact([]byte("{}"), nested)
		}
		if code := text(raw); isCode && code != "" && len(id) > 0 {
			row[hashColumn], _ = json.Marshal(Hash([]byte(code))) // bytes always encode
		}
	}
	record, _ = json.Marshal(row) // it has just been decoded
	return record
}
