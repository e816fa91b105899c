package debezium

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math/big"
	"slices"
	"strconv"

	"troupe/codecs/event"
	"troupe/codecs/value"
)

// maxIntegerBytes bounds the time that printing a decimal takes. PostgreSQL's largest numeric has about 61,000 bytes.
const maxIntegerBytes = 64 << 10

func decodeBase64(dst, raw []byte) ([]byte, error) {
	if raw[0] != '"' {
		return nil, newTypeError("a base64 string", raw)
	}
	decoded, err := base64.StdEncoding.AppendDecode(dst, unquote(raw))
	if err != nil {
		return nil, newTypeError("a base64 string", raw)
	}
	if len(decoded) > maxIntegerBytes {
		return nil, fmt.Errorf("the number has %d bytes, and the limit is %d", len(decoded), maxIntegerBytes)
	}
	return decoded, nil
}

func isNumber(raw []byte) bool { return raw[0] == '-' || (raw[0] >= '0' && raw[0] <= '9') }

// appendDecimal converts an unscaled value, which is big-endian two's complement in base64.
// With the JSON converter's decimal.format=numeric, raw is the decimal itself.
func appendDecimal(dst, raw []byte, scale int) ([]byte, error) {
	if isNumber(raw) {
		return appendUnchanged(dst, raw)
	}
	var decodedBuffer, digitBuffer [24]byte
	unscaled, err := decodeBase64(decodedBuffer[:0], raw)
	switch {
	case err != nil:
		return nil, err
	case len(unscaled) == 0:
		return nil, newTypeError("a decimal", raw)
	case len(unscaled) <= 8:
		integer := int64(int8(unscaled[0]))
		for _, b := range unscaled[1:] {
			integer = integer<<8 | int64(b)
		}
		return appendScaled(dst, strconv.AppendInt(digitBuffer[:0], integer, 10), scale), nil
	}
	integer := new(big.Int).SetBytes(unscaled)
	if unscaled[0] >= 0x80 {
		integer.Sub(integer, new(big.Int).Lsh(big.NewInt(1), uint(8*len(unscaled))))
	}
	return appendScaled(dst, integer.Append(nil, 10), scale), nil
}

// appendScaled appends integer × 10^-scale, where integer is in decimal digits with an optional minus sign.
func appendScaled(dst, integer []byte, scale int) []byte {
	if scale < 0 || scale > value.MaxDigits {
		return strconv.AppendInt(append(append(dst, integer...), 'e'), int64(-scale), 10)
	}
	digits, isNegative := bytes.CutPrefix(integer, []byte{'-'})
	if isNegative {
		dst = append(dst, '-')
	}
	for range scale + 1 - len(digits) {
		dst = append(dst, '0')
	}
	dst = append(dst, digits...)
	if scale == 0 {
		return dst
	}
	return slices.Insert(dst, len(dst)-scale, '.')
}

// appendVariableScaleDecimal converts {"scale": 2, "value": "B88="}.
func appendVariableScaleDecimal(dst, raw []byte) ([]byte, error) {
	var scaleText, unscaled []byte
	if raw[0] == '{' {
		event.Members(raw, func(name, member []byte) {
			switch string(name) {
			case `"scale"`:
				scaleText = member
			case `"value"`:
				unscaled = member
			}
		})
	}
	scale, err := strconv.ParseInt(string(scaleText), 10, 32)
	if err != nil || unscaled == nil || isNumber(unscaled) {
		return nil, newTypeError("an object with a scale and a base64 value", raw)
	}
	return appendDecimal(dst, unscaled, int(scale))
}

// appendBits converts a bit string, which is little-endian in base64, to an unsigned integer.
func appendBits(dst, raw []byte) ([]byte, error) {
	bits, err := decodeBase64(nil, raw)
	if err != nil {
		return nil, err
	}
	slices.Reverse(bits)
	return new(big.Int).SetBytes(bits).Append(dst, 10), nil
}

// appendFloat32 appends the shortest decimal that identifies the float, as PostgreSQL prints it.
// "NaN" and "Infinity" stay strings.
func appendFloat32(dst, raw []byte) ([]byte, error) {
	if !isNumber(raw) {
		return appendUnchanged(dst, raw)
	}
	float, err := strconv.ParseFloat(string(raw), 32)
	if err != nil {
		return nil, newTypeError("a 32-bit float", raw)
	}
	return strconv.AppendFloat(dst, float, 'g', -1, 32), nil
}
