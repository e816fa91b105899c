package debezium

import (
	"bytes"
	"fmt"
	"strconv"

	"troupe/codecs/event"
	"troupe/codecs/value"
)

const whiteSpace = " \t\r\n"

// A converter appends the plain form of raw to dst. raw is one valid JSON value with no white space around it.
type converter func(dst, raw []byte) ([]byte, error)

func appendUnchanged(dst, raw []byte) ([]byte, error) { return append(dst, raw...), nil }

func isNull(raw []byte) bool { return string(raw) == "null" }

// cutTokens returns what follows the tokens at the start of text. White space around them is skipped.
func cutTokens(text []byte, tokens ...string) (rest []byte, found bool) {
	for _, token := range tokens {
		text = skipWhiteSpace(text)
		if len(text) < len(token) || string(text[:len(token)]) != token {
			return nil, false
		}
		text = text[len(token):]
	}
	return skipWhiteSpace(text), true
}

func skipWhiteSpace(text []byte) []byte {
	if len(text) > 0 && text[0] > ' ' {
		return text
	}
	return bytes.TrimLeft(text, whiteSpace)
}

// unquote returns the contents of a JSON string, which may point into raw.
func unquote(raw []byte) []byte {
	if bytes.IndexByte(raw, '\\') < 0 {
		return raw[1 : len(raw)-1]
	}
	return []byte(value.ParseJSON(string(raw)).Text())
}

func parseInteger(raw []byte) (int64, error) {
	integer, err := strconv.ParseInt(string(raw), 10, 64)
	if err != nil {
		return 0, newTypeError("an integer", raw)
	}
	return integer, nil
}

func newTypeError(expected string, raw []byte) error {
	return fmt.Errorf("the schema requires %s, but the value is %.40s", expected, raw)
}

// appendObject appends an object whose members are converted by the converter that selectConverter gives for the name.
func appendObject(dst, raw []byte, selectConverter func(name []byte) converter) (_ []byte, err error) {
	if raw[0] != '{' {
		return nil, newTypeError("an object", raw)
	}
	dst = append(dst, '{')
	start := len(dst)
	event.Members(raw, func(name, member []byte) {
		if err != nil {
			return
		}
		if len(dst) > start {
			dst = append(dst, ',')
		}
		dst = append(append(dst, name...), ':')
		dst, err = selectConverter(unquote(name))(dst, member)
		if err != nil {
			err = fmt.Errorf("field %s: %w", name, err)
		}
	})
	return append(dst, '}'), err
}

// appendArray appends an array whose elements are converted by convert.
func appendArray(dst, raw []byte, convert converter) (_ []byte, err error) {
	if raw[0] != '[' {
		return nil, newTypeError("an array", raw)
	}
	dst = append(dst, '[')
	for rest := skipWhiteSpace(raw[1:]); len(rest) > 1; {
		end := findElementEnd(rest)
		dst, err = convert(dst, bytes.TrimSpace(rest[:end]))
		if err != nil {
			return nil, err
		}
		if rest[end] == ',' {
			dst = append(dst, ',')
		}
		rest = rest[end+1:]
	}
	return append(dst, ']'), nil
}

// findElementEnd returns the index of the comma or bracket that follows the array element at the start of text.
func findElementEnd(text []byte) int {
	depth, inString := 0, false
	for i := 0; ; i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case depth == 0 && (c == ',' || c == ']'):
			return i
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		}
	}
}

// appendCanonical appends raw without white space, and with one spelling for each number and string.
func appendCanonical(dst, raw []byte) ([]byte, error) {
	switch raw[0] {
	case '{':
		return appendObject(dst, raw, func([]byte) converter { return appendCanonical })
	case '[':
		return appendArray(dst, raw, appendCanonical)
	}
	scalar := value.ParseJSON(string(raw))
	if scalar.Kind() == value.Invalid {
		return append(dst, raw...), nil
	}
	return scalar.AppendJSON(dst), nil
}
