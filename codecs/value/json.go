package value

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"
)

var needsCare = func() (table [256]bool) {
	for c := range table {
		table[c] = c < ' ' || c == '"' || c == '\\' || c >= utf8.RuneSelf
	}
	return table
}()

// AppendQuoted appends s as a JSON string.
func AppendQuoted(buf []byte, s string) []byte {
	for i := range len(s) {
		if needsCare[s[i]] {
			quoted, _ := json.Marshal(s) // a string always encodes
			return append(buf, quoted...)
		}
	}
	return append(append(append(buf, '"'), s...), '"')
}

// ParseJSON reads one well-formed JSON scalar. The result may point into raw.
func ParseJSON(raw string) Value {
	switch raw[0] {
	case 'n':
		return Value{}
	case 't', 'f':
		return OfBool(raw[0] == 't')
	case '"':
		return unquote(raw)
	}
	if n, ok := ParseNumber(raw); ok {
		return n
	}
	return OfError(fmt.Sprintf("a number is past the limit of %d digits", MaxDigits))
}

// ParseStored reads what AppendJSON wrote, where a sum or product may have outgrown MaxDigits.
func ParseStored(raw string) Value {
	if n, ok := parseNumber(raw); ok {
		return n
	}
	return ParseJSON(raw)
}

func unquote(raw string) Value {
	if !utf8.ValidString(raw) {
		return OfError("text is not UTF-8")
	}
	if strings.IndexByte(raw, '\\') < 0 {
		return OfText(raw[1 : len(raw)-1])
	}
	var text string
	if err := json.Unmarshal([]byte(raw), &text); err != nil {
		return OfError(err.Error())
	}
	return OfText(text)
}
