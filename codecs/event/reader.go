package event

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrTooLarge marks an event past MaxSize.
var ErrTooLarge = fmt.Errorf("the event is larger than the limit of %d bytes", MaxSize)

// Split takes no more than these from one body. CSV repeats its header in every event, so it can grow a lot.
const (
	MaxEvents     = 1_000_000
	maxSplitBytes = 256 << 20
)

// ErrTooMany marks a body past those limits.
var ErrTooMany = fmt.Errorf("one request may have at most %d events, and %d MB of them as JSON; send it in parts", MaxEvents, maxSplitBytes>>20)

// LineError is a fault in the input, with the line on which it is.
type LineError struct {
	Line int
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// Reader splits JSON Lines, JSON objects, JSON arrays of objects or CSV into events of one line each.
type Reader struct {
	// Unchecked leaves the checking of JSON Lines to a caller that scans each event anyway.
	Unchecked bool
	// Verbatim, if set, picks the CSV columns whose cells stay text, such as codes.
	Verbatim func(column string) bool

	input   io.Reader
	buf     []byte // read and not yet consumed
	store   []byte // the memory behind buf
	ended   bool
	line    int // of buf's first byte
	current int // of the last event
	next    func() ([]byte, error)
	checker *Scanner
	compact bytes.Buffer
	inArray bool
	wantSep bool // an array element has just ended
}

const sampleSize = 64 << 10

// NewReader reads from a stream.
func NewReader(input io.Reader) *Reader {
	decoded := transform.NewReader(input, unicode.BOMOverride(transform.Nop))
	return &Reader{input: decoded, line: 1, checker: NewScanner(&Fields{})}
}

// Split returns every event in body, or the first fault.
func Split(body []byte) ([][]byte, error) {
	if r := (Reader{buf: body, ended: true, line: 1, checker: NewScanner(&Fields{})}); startsWithJSON(body) {
		return r.all(body)
	}
	return NewReader(bytes.NewReader(body)).all(nil)
}

// all copies only those events that are not already in the stable buffer.
func (r *Reader) all(stable []byte) ([][]byte, error) {
	var events [][]byte
	for size := 0; ; {
		r.compact.Reset()
		event, err := r.Next()
		if errors.Is(err, io.EOF) {
			return events, nil
		} else if err != nil {
			return nil, err
		}
		if size += len(event); len(events) == MaxEvents || size > maxSplitBytes {
			return nil, ErrTooMany
		}
		if stable == nil || r.compact.Len() > 0 {
			event = bytes.Clone(event)
		}
		events = append(events, event)
	}
}

// Next returns the next event, which is valid until the next call, or io.EOF.
func (r *Reader) Next() ([]byte, error) {
	if r.next == nil {
		if err := r.detect(); err != nil {
			return nil, err
		}
	}
	event, err := r.next()
	switch {
	case err != nil:
		return nil, err
	case r.Unchecked:
		return event, nil
	case len(event) > MaxSize:
		return nil, &LineError{r.current, ErrTooLarge}
	case !utf8.Valid(event):
		return nil, &LineError{r.current, errNotUTF8}
	}
	return event, nil
}

var errNotUTF8 = errors.New("the text is not UTF-8: save the file with that encoding")

// Line returns the line on which the last event starts.
func (r *Reader) Line() int { return r.current }

// Waiting reports whether the next call may have to wait for more input.
func (r *Reader) Waiting() bool { return !r.ended && len(r.buf) == 0 }

func startsWithJSON(data []byte) bool {
	i := skipSpace(data, 0)
	return i+1 < len(data) && (data[i] == '{' || data[i] == '[') && data[i+1] != 0 // a zero means UTF-16
}

func (r *Reader) detect() error {
	if err := r.skipBlank(); err != nil {
		return err
	}
	for !r.ended && len(r.buf) < sampleSize && !r.firstLineIsEvent() { // a pipe of events must not wait for a sample
		if err := r.fill(); err != nil {
			return err
		}
	}
	_, err := r.checker.scanPrefix(r.buf)
	switch laterEvent := bytes.Contains(r.buf[:min(len(r.buf), sampleSize)], []byte("\n{\"")); {
	case r.firstLineIsEvent(), err != nil && laterEvent && r.buf[0] != '[':
		r.next = r.nextLine
	case startsWithJSON(r.buf) || r.buf[0] == '{':
		r.next = r.nextValue
	default:
		table, err := newTable(bufio.NewReaderSize(io.MultiReader(bytes.NewReader(r.buf), r.rest()), sampleSize), r.line-1)
		if err != nil {
			return err
		}
		for column, name := range table.header {
			if r.Verbatim != nil && r.Verbatim(name) {
				table.numbers[column] = verbatim
			}
		}
		r.buf, r.ended = nil, true
		r.next = func() (event []byte, err error) {
			event, r.current, err = table.next()
			return event, err
		}
	}
	return nil
}

func (r *Reader) rest() io.Reader {
	if r.ended {
		return bytes.NewReader(nil)
	}
	return r.input
}

func (r *Reader) firstLineIsEvent() bool {
	first, _, whole := bytes.Cut(r.buf, []byte{'\n'})
	return (whole || r.ended) && r.checker.Scan(first) == nil
}

func (r *Reader) nextLine() ([]byte, error) {
	if err := r.skipBlank(); err != nil {
		return nil, err
	}
	end := bytes.IndexByte(r.buf, '\n')
	for ; end < 0 && !r.ended; end = bytes.IndexByte(r.buf, '\n') {
		if err := r.fill(); err != nil {
			return nil, err
		}
	}
	if end < 0 {
		end = len(r.buf)
	}
	event := bytes.TrimRight(r.buf[:end], "\r")
	r.buf, r.current = r.buf[min(end+1, len(r.buf)):], r.line
	r.line++
	if !r.Unchecked {
		if err := r.checker.Scan(event); err != nil {
			return nil, &LineError{r.current, err}
		}
		event = r.checker.ReplaceNonFinite(event)
	}
	return event, nil
}

// nextValue reads objects that stand in arrays or span lines.
func (r *Reader) nextValue() ([]byte, error) {
	if err := r.skipPunctuation(); err != nil {
		return nil, err
	}
	end, err := r.checker.scanPrefix(r.buf)
	for err != nil {
		const longestToken = len("-Infinity") // an error this near the end may only mean that more is to come
		var syntax *SyntaxError
		if errors.As(err, &syntax) && (r.ended || syntax.Offset < len(r.buf)-longestToken) {
			return nil, &LineError{r.line + bytes.Count(r.buf[:syntax.Offset], []byte{'\n'}), errors.New(syntax.Reason)}
		}
		for goal := 2 * len(r.buf); !r.ended && len(r.buf) < goal; { // doubling keeps the rescans linear
			if err := r.fill(); err != nil {
				return nil, err
			}
		}
		end, err = r.checker.scanPrefix(r.buf)
	}
	event := r.checker.ReplaceNonFinite(r.buf[:end])
	r.buf, r.current, r.wantSep = r.buf[end:], r.line, r.inArray
	if lines := bytes.Count(event, []byte{'\n'}); lines > 0 {
		r.line += lines
		r.compact.Reset()
		err = json.Compact(&r.compact, event)
		event = r.compact.Bytes()
	}
	return event, err
}

// skipPunctuation moves past the brackets and commas around events.
func (r *Reader) skipPunctuation() error {
	for afterComma := false; ; r.buf = r.buf[1:] {
		err := r.skipBlank()
		switch {
		case errors.Is(err, io.EOF) && r.inArray:
			return &LineError{r.line, errors.New("the JSON ends before the array's ']'")}
		case err != nil:
			return err
		case r.buf[0] == '[' && !r.inArray:
			r.inArray = true
		case r.buf[0] == ']' && r.inArray && !afterComma:
			r.inArray, r.wantSep = false, false
		case r.buf[0] == ',' && r.wantSep:
			r.wantSep, afterComma = false, true
		case r.wantSep:
			return &LineError{r.line, fmt.Errorf("',' or ']' is expected, but %s is found", shown(r.buf))}
		default:
			return nil
		}
	}
}

// skipBlank moves to the next byte that is not white space, or returns io.EOF.
func (r *Reader) skipBlank() error {
	for {
		if blank := skipSpace(r.buf, 0); blank > 0 {
			r.line += bytes.Count(r.buf[:blank], []byte{'\n'})
			r.buf = r.buf[blank:]
		}
		if len(r.buf) > 0 {
			return nil
		}
		if r.ended {
			return io.EOF
		}
		if err := r.fill(); err != nil {
			return err
		}
	}
}

// fill reads more input after what buf holds.
func (r *Reader) fill() error {
	if len(r.buf) > 4*MaxSize { // room for indentation
		return &LineError{r.line, ErrTooLarge}
	}
	if cap(r.buf)-len(r.buf) < sampleSize/8 {
		if size := 2*len(r.buf) + sampleSize; size > len(r.store) {
			r.store = make([]byte, size)
		}
		r.buf = r.store[:copy(r.store, r.buf)]
	}
	n, err := r.input.Read(r.buf[len(r.buf):cap(r.buf)])
	r.buf = r.buf[:len(r.buf)+n]
	if r.ended = errors.Is(err, io.EOF); r.ended {
		return nil
	}
	return err
}
