// Package value holds the scalars that events carry, with exact decimal arithmetic.
package value

import "strings"

// Kind is a value's type.
type Kind uint8

// The kinds. An Invalid value carries the reason that a computation failed, and spreads like NaN.
const (
	Null Kind = iota
	Bool
	Number
	Text
	Nested
	Invalid
)

// Value is one scalar. The zero Value is null.
// It has four fields in four words, the most that the compiler keeps in registers.
type Value struct {
	text  string // for a Number too long for coef: the magnitude's bytes, while coef has the sign
	coef  int64
	scale int32 // digits after the point; never negative
	kind  Kind
}

// OfBool returns true or false.
func OfBool(b bool) Value {
	if b {
		return Value{kind: Bool, coef: 1}
	}
	return Value{kind: Bool}
}

// OfInt returns a whole number.
func OfInt(n int64) Value { return Value{kind: Number, coef: n} }

// OfDecimal returns coef × 10^-scale, for a scale that is not negative.
func OfDecimal(coef int64, scale int32) Value { return Value{kind: Number, coef: coef, scale: scale} }

// OfText returns text.
func OfText(s string) Value { return Value{kind: Text, text: s} }

// OfNested returns an object or array, as JSON.
func OfNested(raw string) Value { return Value{kind: Nested, text: raw} }

// OfError returns an Invalid value.
func OfError(reason string) Value { return Value{kind: Invalid, text: reason} }

// Kind returns v's type.
func (v Value) Kind() Kind { return v.kind }

// Text returns the contents of a Text, the JSON of a Nested, or the reason of an Invalid.
func (v Value) Text() string { return v.text }

// True reports whether v is the Bool true.
func (v Value) True() bool { return v.kind == Bool && v.coef != 0 }

// IsNullMarker reports whether text is what logs, spreadsheets and runtimes print for a missing value.
func IsNullMarker(text string) bool {
	const longest = len("+infinity")
	text = strings.TrimSpace(text)
	if len(text) > longest {
		return false
	}
	switch strings.ToLower(text) {
	case "", "-", "--", "–", "—", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "null", "(null)", "none", "nil",
		"<nil>", "undefined", `\n`, "inf", "+inf", "-inf", "infinity", "+infinity", "-infinity":
		return true
	}
	return false
}

// AsNumber reads v as a number. Numbers in quotes count. Blank text, and a marker such as "NA" or "-", is null.
func (v Value) AsNumber() Value {
	if v.kind == Number {
		return v
	}
	return v.convertToNumber()
}

func (v Value) convertToNumber() Value {
	switch v.kind {
	case Null, Invalid:
		return v
	case Bool:
		return OfInt(v.coef)
	case Text:
		if n, ok := ParseNumber(strings.TrimSpace(v.text)); ok {
			return n
		}
		if IsNullMarker(v.text) {
			return Value{}
		}
	}
	return OfError(v.Describe() + " is not a number")
}

// AsBool reads v as a condition. Null is false, and the spellings of databases and spreadsheets count.
func (v Value) AsBool() Value {
	if v.kind == Bool {
		return v
	}
	return v.convertToBool()
}

func (v Value) convertToBool() Value {
	switch v.kind {
	case Invalid:
		return v
	case Null:
		return OfBool(false)
	case Number:
		return OfBool(v.coef != 0)
	case Text:
		switch strings.ToLower(strings.TrimSpace(v.text)) {
		case "true", "t", "yes", "y", "1":
			return OfBool(true)
		case "false", "f", "no", "n", "0":
			return OfBool(false)
		}
		if IsNullMarker(v.text) {
			return OfBool(false)
		}
	}
	return OfError(v.Describe() + " is not true or false")
}

// Describe shows v briefly, for an error message.
func (v Value) Describe() string {
	const most = 60
	if v.kind == Nested {
		return "an object or array"
	}
	shown := v.AppendJSON(nil)
	if len(shown) > most {
		return strings.ToValidUTF8(string(shown[:most]), "") + "…"
	}
	return string(shown)
}

// AppendJSON appends v in a form that is the same for equal values, so that it can serve as a key.
func (v Value) AppendJSON(buf []byte) []byte {
	switch {
	case v.kind == Number:
		return v.appendNumber(buf)
	case v.kind == Text:
		return AppendQuoted(buf, v.text)
	case v.True():
		return append(buf, "true"...)
	case v.kind == Bool:
		return append(buf, "false"...)
	}
	return append(buf, "null"...)
}
