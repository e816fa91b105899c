// Package eventtime has the constants and arithmetic of event time, which is in epoch nanoseconds.
package eventtime

import (
	"math"
	"time"
)

// The units of calendar windows. Month is the longest that one can be, but for a change of clocks.
const (
	Day   = 24 * time.Hour
	Month = 31 * Day
)

// MaxDuration is the limit on any duration in a definition.
const MaxDuration = 3660 * Day

// Never is before every event, and Forever after. Adding or subtracting two durations overflows neither.
const (
	Never   int64 = math.MinInt64 + 2*int64(MaxDuration)
	Forever int64 = math.MaxInt64 - 2*int64(MaxDuration)
)

// Append appends t in RFC 3339, in UTC.
func Append(buf []byte, t int64) []byte {
	return time.Unix(0, t).UTC().AppendFormat(buf, time.RFC3339Nano)
}

// FloorDiv returns a / b, rounded down.
func FloorDiv(a, b int64) int64 {
	if a%b < 0 {
		return a/b - 1
	}
	return a / b
}
