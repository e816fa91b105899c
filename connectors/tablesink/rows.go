package tablesink

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode/utf16"

	"troupe/codecs/event"
	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/codecs/wire"
	"troupe/storage/log"
)

// appendRow appends a record as a JSON object whose members are the table's columns. With sanitize, it replaces what
// JSON allows and PostgreSQL does not: a zero character in a result, or anything in an archived event.
func (s Sink) appendRow(buf []byte, partition int32, r *log.Record, sanitize bool) []byte {
	arrival := time.Unix(0, r.Arrival).UTC().Format(time.RFC3339Nano)
	if s.Plan != nil {
		members := bytes.TrimPrefix(r.Value, []byte{'{'})
		if sanitize {
			members = bytes.ReplaceAll(members, []byte(`\u0000`), []byte(`\ufffd`))
		}
		// Of two members with one name, the later counts.
		buf = fmt.Appendf(buf, `{"key_hash":"%.16x","written_at":%q,"retracted":false,`, sha256.Sum256(r.Key), arrival)
		return append(buf, members...)
	}
	buf = fmt.Appendf(buf, `{"topic":%q,"log_partition":%d,"log_offset":%d,"arrived_at":%q,"event_hash":"%.8x",`,
		s.Topic.Name, partition, r.Offset, arrival, sha256.Sum256(r.Value))
	if len(r.Sender) > 0 {
		buf = append(buf, `"sender":`...)
		buf = value.AppendQuoted(buf, strings.ReplaceAll(stored.SenderName(r.Sender), "\x00", ""))
		buf = append(buf, ',')
	}
	buf = append(buf, `"event":`...)
	if sanitize {
		buf = value.AppendQuoted(buf, strings.ReplaceAll(string(s.decodeEvent(r.Value)), "\x00", "\ufffd"))
	} else {
		buf = wire.AppendRecord(buf, s.decodeEvent(r.Value))
	}
	return append(buf, '}')
}

// decodeEvent returns a record that Decode does not accept unchanged.
func (s Sink) decodeEvent(record []byte) []byte {
	if s.Decode == nil {
		return record
	}
	decoded, err := s.Decode(record)
	if err != nil {
		return record
	}
	return decoded
}

// jsonCharacter matches an escape sequence or a non-ASCII character in a JSON string.
var jsonCharacter = regexp.MustCompile(`\\u[[:xdigit:]]{4}|\\.|[^[:ascii:]]`)

// escapeNonASCII is for a database whose encoding lacks one of a row's characters. It turns each non-ASCII character
// in the row's values into text such as \u4e2d.
func escapeNonASCII(row []byte) []byte {
	escapeCharacter := func(character []byte) (escaped []byte) {
		if character[0] != '\\' {
			for _, unit := range utf16.Encode(bytes.Runes(character)) {
				escaped = fmt.Appendf(escaped, `\\u%04x`, unit)
			}
			return escaped
		}
		if character[1] == 'u' && string(character[2:]) >= "0080" {
			escaped = append(escaped, '\\')
		}
		return append(escaped, character...)
	}
	escaped := []byte{'{'}
	event.Members(row, func(name, raw []byte) {
		escaped = fmt.Appendf(escaped, "%s:%s,", name, jsonCharacter.ReplaceAllFunc(raw, escapeCharacter))
	})
	escaped[len(escaped)-1] = '}'
	return escaped
}
