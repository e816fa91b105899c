// Package event reads events: bodies and files into JSON objects, and objects into the fields in use.
package event

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"strings"
	"unicode/utf8"
	"unsafe"

	"troupe/codecs/value"
)

const (
	// MaxSize is the most bytes in one event. It fits Kafka's default message limit.
	MaxSize = 1_000_000
	// MaxDepth is how deep objects and arrays may nest.
	MaxDepth = 64
)

// SyntaxError says where JSON stops making sense.
type SyntaxError struct {
	Offset int
	Reason string
}

func (e *SyntaxError) Error() string { return fmt.Sprintf("%s at byte %d", e.Reason, e.Offset) }

// Scanner checks that an event is JSON and picks out chosen fields, in one pass with no allocation.
// It is strict, except that it reads NaN and Infinity, which Python writes, as null.
type Scanner struct {
	// Values holds the fields of the last event by slot. Text points into that event.
	Values []value.Value

	root    *field
	event   uint64
	exactIn []uint64    // by slot: the last event that spelled its name exactly as asked
	alikeIn []uint64    // by slot: the last event that spelled its name in another way
	names   []knownName // of the last event, in order
	nth     int
	data    []byte
	failed  SyntaxError
	// nonFinite has the start and end of each NaN and Infinity in the last event.
	nonFinite [][2]int
}

// NewScanner returns a scanner for the given fields.
func NewScanner(fields *Fields) *Scanner {
	return &Scanner{
		root: &fields.root, Values: make([]value.Value, fields.slots), names: make([]knownName, 8),
		exactIn: make([]uint64, fields.slots), alikeIn: make([]uint64, fields.slots),
	}
}

// HasSeen reports whether any event so far has had a slot's field, even with the value null.
func (s *Scanner) HasSeen(slot int) bool { return s.exactIn[slot] != 0 || s.alikeIn[slot] != 0 }

// ReplaceNonFinite returns the event that was last scanned as standard JSON, with null for each NaN and Infinity.
// It returns event itself if that has none.
func (s *Scanner) ReplaceNonFinite(event []byte) []byte {
	if len(s.nonFinite) == 0 {
		return event
	}
	standard, copied := make([]byte, 0, len(event)+len(s.nonFinite)), 0
	for _, span := range s.nonFinite {
		standard = append(append(standard, event[copied:span[0]]...), "null"...)
		copied = span[1]
	}
	return append(standard, event[copied:]...)
}

// Scan reads one event, which must be a JSON object and nothing more.
func (s *Scanner) Scan(data []byte) error {
	end, err := s.scanPrefix(data)
	if err == nil && skipSpace(data, end) < len(data) {
		return &SyntaxError{Offset: end, Reason: "more follows the JSON object"}
	}
	return err
}

// scanPrefix reads the object at the start of data and returns its end.
func (s *Scanner) scanPrefix(data []byte) (int, error) {
	if s.nth > len(s.names) && s.event > 1 && len(s.names) < mostKnownNames {
		s.names = make([]knownName, 2*len(s.names))
	}
	s.data, s.nth, s.nonFinite = data, 0, s.nonFinite[:0]
	s.event++
	clear(s.Values)
	i := skipSpace(data, 0)
	switch {
	case i == len(data):
		return 0, &SyntaxError{Offset: i, Reason: "the record is empty"}
	case data[i] != '{':
		return 0, &SyntaxError{Offset: i, Reason: "an event must be a JSON object, but " + shown(data[i:]) + " is found"}
	}
	if end := s.object(i, s.root, 1, true); end >= 0 {
		return end, nil
	}
	failed := s.failed
	return 0, &failed
}

// The methods below take the index at which something starts, and return the index after it, or -1.

func (s *Scanner) object(i int, parent *field, depth int, exact bool) int {
	data := s.data
	if i = skipSpace(data, i+1); i < len(data) && data[i] == '}' {
		return i + 1
	}
	for {
		known := &s.names[s.nth&(len(s.names)-1)]
		if s.nth++; known.matches(data[i:], parent) {
			i += known.length
		} else if i = s.name(i, parent, known); i < 0 {
			return i
		}
		if i = s.value(i, known.field, depth, exact && known.exact); i < 0 {
			return i
		}
		switch i = skipSpace(data, i); {
		case i < len(data) && data[i] == ',':
			i++
		case i < len(data) && data[i] == '}':
			return i + 1
		default:
			return s.expected(i, "',' or '}'")
		}
	}
}

// name reads up to and including the colon, and notes what it found in known.
func (s *Scanner) name(from int, parent *field, known *knownName) int {
	data := s.data
	i := skipSpace(data, from)
	if i >= len(data) || data[i] != '"' {
		return s.expected(i, "a name in double quotes")
	}
	end, plain := s.text(i)
	if end < 0 {
		return end
	}
	name := view(data[i+1 : end-1])
	if !plain && parent != nil {
		name = value.ParseJSON(view(data[i:end])).Text()
	}
	if i = skipSpace(data, end); i >= len(data) || data[i] != ':' {
		return s.expected(i, "':'")
	}
	known.set(data[from:i+1], parent, name)
	return i + 1
}

func (s *Scanner) array(i int, parent *field, depth int, exact bool) int {
	data := s.data
	if i = skipSpace(data, i+1); i < len(data) && data[i] == ']' {
		return i + 1
	}
	for index := 0; ; index++ {
		if i = s.value(i, parent.element(index), depth, exact); i < 0 {
			return i
		}
		switch i = skipSpace(data, i); {
		case i < len(data) && data[i] == ',':
			i++
		case i < len(data) && data[i] == ']':
			return i + 1
		default:
			return s.expected(i, "',' or ']'")
		}
	}
}

func (s *Scanner) value(i int, requested *field, depth int, exact bool) int {
	data := s.data
	if i = skipSpace(data, i); i >= len(data) {
		return s.expected(i, "a value")
	}
	var end int
	var v value.Value
	switch first := data[i]; first {
	case '"':
		var plain bool
		if end, plain = s.text(i); requested == nil || end < 0 {
			return end
		} else if plain {
			v = value.OfText(view(data[i+1 : end-1]))
		} else {
			v = value.ParseJSON(view(data[i:end]))
		}
		if requested.children != nil && v.Kind() == value.Text {
			s.scanEmbedded(v.Text(), requested, depth, exact)
		}
	case '{', '[':
		if depth == MaxDepth {
			return s.fail(i, fmt.Sprintf("nesting is past the limit of %d levels", MaxDepth))
		} else if first == '{' {
			end = s.object(i, requested, depth+1, exact)
		} else {
			end = s.array(i, requested, depth+1, exact)
		}
		v = value.OfNested(view(data[i:max(i, end)]))
	case 't':
		end, v = s.literal(i, "true"), value.OfBool(true)
	case 'f':
		end, v = s.literal(i, "false"), value.OfBool(false)
	case 'n':
		end = s.literal(i, "null")
	case 'N':
		end = s.nonFiniteLiteral(i, "NaN")
	case 'I':
		end = s.nonFiniteLiteral(i, "Infinity")
	default:
		end, v = s.number(i)
	}
	if end >= 0 && requested != nil && requested.slot >= 0 {
		if slot := requested.slot; exact {
			s.Values[slot], s.exactIn[slot] = v, s.event
		} else if s.exactIn[slot] != s.event {
			s.Values[slot], s.alikeIn[slot] = v, s.event
		}
	}
	return end
}

// scanEmbedded reads the fields below parent from a string that holds a JSON object or array, as a json column
// in a change event does. Any other text has no fields.
func (s *Scanner) scanEmbedded(text string, parent *field, depth int, exact bool) {
	embedded := []byte(strings.TrimSpace(text))
	if !startsWithJSON(embedded) {
		return
	}
	outer, nonFiniteCount := s.data, len(s.nonFinite)
	s.data = embedded
	if s.value(0, nil, depth, false) == len(embedded) { // checked first, so that invalid JSON fills no slot
		s.value(0, parent, depth, exact)
	}
	s.data, s.nonFinite = outer, s.nonFinite[:nonFiniteCount]
}

func (s *Scanner) nonFiniteLiteral(i int, word string) int {
	end := s.literal(i, word)
	if end >= 0 {
		s.nonFinite = append(s.nonFinite, [2]int{i, end})
	}
	return end
}

// text also reports whether the string is plain: ASCII with no escapes.
func (s *Scanner) text(i int) (end int, plain bool) {
	data := s.data
	plain = true
	for i++; i < len(data); i++ {
		for i+8 < len(data) {
			if special := specialBytes(binary.LittleEndian.Uint64(data[i:])); special != 0 {
				i += bits.TrailingZeros64(special) / 8
				break
			}
			i += 8
		}
		switch c := data[i]; {
		case c == '"':
			return i + 1, plain
		case c == '\\':
			length := escapeLength(data[i:])
			if length == 0 {
				return s.expected(i+1, "an escape such as \\n or \\u00e9"), false
			}
			i, plain = i+length-1, false
		case c < ' ':
			return s.expected(i, "the closing '\"'"), false
		case c >= utf8.RuneSelf:
			plain = false
		}
	}
	return s.expected(len(data), "the closing '\"'"), false
}

// specialBytes sets the top bit of the first of eight bytes that is a quote, backslash, control or not ASCII.
func specialBytes(w uint64) uint64 {
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	return (((w ^ ones*'"') - ones) | ((w ^ ones*'\\') - ones) | (w - ones*' ') | w) & tops
}

func escapeLength(data []byte) int {
	switch {
	case len(data) > 1 && strings.IndexByte(`"\/bfnrt`, data[1]) >= 0:
		return 2
	case len(data) > 5 && data[1] == 'u' && strings.Trim(view(data[2:6]), "0123456789abcdefABCDEF") == "":
		return 6
	}
	return 0
}

// number works out the value of a short number as it checks it, and leaves others to the value package.
func (s *Scanner) number(start int) (int, value.Value) {
	data, i, sign := s.data, start, int64(1)
	if data[i] == '-' {
		i, sign = i+1, -1
	}
	end, coef := digits(data, i, 0)
	if end == i || (data[i] == '0' && end > i+1) {
		if i < len(data) && data[i] == 'I' {
			return s.nonFiniteLiteral(start, "-Infinity"), value.Value{}
		}
		return s.expected(i, "a value"), value.Value{}
	}
	scale, short := 0, true
	if end < len(data) && data[end] == '.' {
		i = end + 1
		if end, coef = digits(data, i, coef); end == i {
			return s.expected(i, "a digit"), value.Value{}
		}
		scale = end - i
	}
	if end < len(data) && data[end]|0x20 == 'e' {
		if i, short = end+1, false; i < len(data) && (data[i] == '+' || data[i] == '-') {
			i++
		}
		if end, _ = digits(data, i, 0); end == i {
			return s.expected(i, "a digit"), value.Value{}
		}
	}
	if short && end-start <= value.SmallDigits {
		return end, value.OfDecimal(sign*coef, int32(scale))
	}
	return end, value.ParseJSON(view(data[start:end]))
}

func (s *Scanner) literal(i int, word string) int {
	if end := i + len(word); end <= len(s.data) && view(s.data[i:end]) == word {
		return end
	}
	return s.expected(i, "a value")
}

func (s *Scanner) expected(i int, what string) int {
	if i >= len(s.data) {
		return s.fail(len(s.data), "the JSON ends where "+what+" is expected")
	}
	return s.fail(i, what+" is expected, but "+shown(s.data[i:])+" is found")
}

func (s *Scanner) fail(i int, reason string) int {
	s.failed = SyntaxError{Offset: i, Reason: reason}
	return -1
}

func shown(data []byte) string { return fmt.Sprintf("%q", data[:min(len(data), 12)]) }

func skipSpace(data []byte, i int) int {
	for i < len(data) && data[i] <= ' ' && (data[i] == ' ' || data[i] == '\n' || data[i] == '\t' || data[i] == '\r') {
		i++
	}
	return i
}

// digits appends the digits at i to n, which wraps around if they are too many.
func digits(data []byte, i int, n int64) (int, int64) {
	for ; i < len(data) && data[i]-'0' <= 9; i++ {
		n = n*10 + int64(data[i]-'0')
	}
	return i, n
}

// view reads bytes as a string without copying them.
func view(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

// Members visits the names and values of an object that has been scanned, each as its JSON.
func Members(object []byte, visit func(name, value []byte)) {
	s := Scanner{data: object}
	for i := skipSpace(object, 1); i < len(object) && object[i] == '"'; {
		nameEnd, _ := s.text(i)
		start := skipSpace(object, skipSpace(object, nameEnd)+1)
		if (object[start] == '{' || object[start] == '[') && s.names == nil {
			s.names = make([]knownName, 1)
		}
		end := s.value(start, nil, 1, false)
		visit(object[i:nameEnd], object[start:end])
		i = skipSpace(object, skipSpace(object, end)+1)
	}
}

// Elements returns the JSON of each element of an array. If array is not one, it returns the syntax error.
func Elements(array []byte) ([][]byte, error) {
	s := Scanner{data: array, names: make([]knownName, 1)}
	start := skipSpace(array, 0)
	end := s.array(start, nil, 0, false)
	if end < 0 {
		return nil, &s.failed
	}
	if skipSpace(array, end) < len(array) {
		return nil, &SyntaxError{Offset: end, Reason: "more follows the JSON array"}
	}
	var elements [][]byte
	for i := skipSpace(array, start+1); i < end-1; {
		elementEnd := s.value(i, nil, 0, false)
		elements = append(elements, array[i:elementEnd])
		i = skipSpace(array, skipSpace(array, elementEnd)+1)
	}
	return elements, nil
}

// IsArray reports whether a record starts as a JSON array does.
func IsArray(record []byte) bool {
	i := skipSpace(record, 0)
	return i < len(record) && record[i] == '['
}

// ListPaths returns the dotted paths of the first fields of an object that has been scanned.
func ListPaths(object []byte, limit int) (paths []string) {
	Members(object, func(quotedName, member []byte) {
		if len(paths) >= limit {
			return
		}
		name := strings.Clone(value.ParseJSON(view(quotedName)).Text())
		if member[0] != '{' {
			paths = append(paths, name)
			return
		}
		for _, path := range ListPaths(member, limit-len(paths)) {
			paths = append(paths, name+"."+path)
		}
	})
	return paths
}
