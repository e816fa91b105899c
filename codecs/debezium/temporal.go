package debezium

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"troupe/codecs/value"
)

const (
	millisPerSecond = 1e3
	microsPerSecond = 1e6
	nanosPerSecond  = 1e9
	secondsPerDay   = 24 * 60 * 60

	positiveInfinity = `"infinity"`
	negativeInfinity = `"-infinity"`

	// PostgreSQL's infinite timestamps arrive as these values or beyond them, whatever the unit.
	positiveInfinityTimestamp = 9223372036825200000
	negativeInfinityTimestamp = -9223372036832400000
	// Its finite dates lie within these days since the epoch, in 4714 BC and AD 5874897.
	minFiniteDate = -2440588
	maxFiniteDate = 2145042905
)

// appendDate converts days since the epoch.
func appendDate(dst, raw []byte) ([]byte, error) {
	days, err := parseInteger(raw)
	switch {
	case err != nil:
		return nil, err
	case days > maxFiniteDate:
		return append(dst, positiveInfinity...), nil
	case days < minFiniteDate:
		return append(dst, negativeInfinity...), nil
	}
	dst = time.Unix(days*secondsPerDay, 0).UTC().AppendFormat(append(dst, '"'), time.DateOnly)
	return append(dst, '"'), nil
}

// newTimestampConverter converts a timestamp that has no zone. Debezium encodes it as if it were in UTC.
func newTimestampConverter(unitsPerSecond int64) converter {
	return func(dst, raw []byte) ([]byte, error) {
		units, err := parseInteger(raw)
		switch {
		case err != nil:
			return nil, err
		case units >= positiveInfinityTimestamp:
			return append(dst, positiveInfinity...), nil
		case units <= negativeInfinityTimestamp:
			return append(dst, negativeInfinity...), nil
		}
		timestamp := time.Unix(units/unitsPerSecond, units%unitsPerSecond*(nanosPerSecond/unitsPerSecond))
		dst = timestamp.UTC().AppendFormat(append(dst, '"'), time.RFC3339Nano)
		dst[len(dst)-1] = '"' // replaces the Z
		return dst, nil
	}
}

// newTimeConverter converts a time since midnight. MySQL's may be negative, or more than 24 hours.
func newTimeConverter(unitsPerSecond int64) converter {
	return func(dst, raw []byte) ([]byte, error) {
		units, err := parseInteger(raw)
		if err != nil {
			return nil, err
		}
		dst = append(dst, '"')
		seconds, nanos := units/unitsPerSecond, units%unitsPerSecond*(nanosPerSecond/unitsPerSecond)
		if units < 0 {
			dst = append(dst, '-')
			seconds, nanos = -seconds, -nanos
		}
		return append(appendClock(dst, seconds, nanos), '"'), nil
	}
}

// appendClock appends hh:mm:ss, and the fraction without trailing zeros.
func appendClock(dst []byte, seconds, nanos int64) []byte {
	dst = fmt.Appendf(dst, "%02d:%02d:%02d.%09d", seconds/3600, seconds/60%60, seconds%60, nanos)
	return trimFraction(dst)
}

// trimFraction removes the trailing zeros of a number that has a decimal point, and the point if no digit follows it.
func trimFraction(number []byte) []byte {
	return bytes.TrimSuffix(bytes.TrimRight(number, "0"), []byte{'.'})
}

// newDurationConverter converts a count of 10^-scale seconds to a number of seconds.
func newDurationConverter(scale int) converter {
	return func(dst, raw []byte) ([]byte, error) {
		units, err := parseInteger(raw)
		if err != nil {
			return nil, err
		}
		return trimFraction(appendScaled(dst, strconv.AppendInt(nil, units, 10), scale)), nil
	}
}

// appendWithoutZone removes the Z that time.precision.mode=isostring appends to a value that has no zone.
func appendWithoutZone(dst, raw []byte) ([]byte, error) {
	unterminated, hasZone := bytes.CutSuffix(raw, []byte(`Z"`))
	if !hasZone {
		return appendUnchanged(dst, raw)
	}
	return append(append(dst, unterminated...), '"'), nil
}

// components says which of them a type of time.precision.mode=structured has.
type components uint8

const (
	hasDate components = 1 << iota
	hasTime
	hasOffset
)

// newStructuredConverter converts an object of calendar fields to ISO 8601 text.
func newStructuredConverter(present components) converter {
	return func(dst, raw []byte) ([]byte, error) {
		var fields struct {
			Year, Month, Day, Hour, Minute, Second, Nanos, OffsetSeconds int32
			SpecialValue                                                 string
		}
		if json.Unmarshal(raw, &fields) != nil {
			return nil, newTypeError("an object of calendar fields", raw)
		}
		switch fields.SpecialValue {
		case "POSITIVE_INFINITY":
			return append(dst, positiveInfinity...), nil
		case "NEGATIVE_INFINITY":
			return append(dst, negativeInfinity...), nil
		}
		dst = append(dst, '"')
		if present&hasDate != 0 {
			dst = fmt.Appendf(dst, "%.4d-%02d-%02d", fields.Year, fields.Month, fields.Day)
		}
		if present&hasDate != 0 && present&hasTime != 0 {
			dst = append(dst, 'T')
		}
		if present&hasTime != 0 {
			dst = appendClock(dst, int64(fields.Hour*3600+fields.Minute*60+fields.Second), int64(fields.Nanos))
		}
		if present&hasOffset != 0 {
			dst = time.Time{}.In(time.FixedZone("", int(fields.OffsetSeconds))).AppendFormat(dst, "Z07:00")
		}
		return append(dst, '"'), nil
	}
}

// appendStructuredDuration converts an object of calendar fields to seconds.
// A month has 365.25 / 12 days, as it does in Debezium's MicroDuration.
func appendStructuredDuration(dst, raw []byte) ([]byte, error) {
	var fields struct{ Years, Months, Days, Hours, Minutes, Seconds, Nanos int64 }
	if json.Unmarshal(raw, &fields) != nil {
		return nil, newTypeError("an object of calendar fields", raw)
	}
	const secondsPerMonth = 365.25 * secondsPerDay / 12
	seconds := (fields.Years*12+fields.Months)*secondsPerMonth + fields.Days*secondsPerDay +
		fields.Hours*3600 + fields.Minutes*60 + fields.Seconds
	return value.Add(value.OfInt(seconds), value.OfDecimal(fields.Nanos, 9)).AppendJSON(dst), nil
}
