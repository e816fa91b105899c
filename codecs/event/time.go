package event

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"troupe/codecs/value"
)

// Event times are epoch nanoseconds. This range leaves room to add any window to them.
var (
	earliest = time.Date(1700, 1, 1, 0, 0, 0, 0, time.UTC)
	latest   = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC)
)

// DateOrder says how to read a date such as 01/02/2027.
type DateOrder uint8

// With EitherOrder, a date that could be read both ways is an error.
const (
	EitherOrder DateOrder = iota
	DayFirst
	MonthFirst
	// Spreadsheet reads numbers as days since 1899-12-30, which is what a date with no format exports as.
	Spreadsheet
)

// Epoch says what a time that is a number counts from.
type Epoch uint8

const (
	// UTCEpoch numbers are instants.
	UTCEpoch Epoch = iota
	// LocalEpoch numbers are wall-clock times in the reader's zone, as Debezium writes a column that has no zone.
	// A number below maxEpochDays is a date, in days.
	LocalEpoch
	// UnknownEpoch numbers could be either, so they are an error unless both readings agree.
	UnknownEpoch
)

// maxEpochDays is in the year 2189.
const maxEpochDays = 80_000

// TimeReader turns the values of a time field into epoch nanoseconds.
type TimeReader struct {
	Zone  *time.Location // for times with no offset
	Order DateOrder
	Epoch Epoch

	// Neighbouring events mostly share all but the seconds, so the last such minute is kept.
	minute, suffix string
	minuteStart    int64
	// spelled has the minutes of times in other spellings, which cost far more to read, by what is around the seconds.
	spelled map[[2]string]int64
}

const minuteLength = len("2006-01-02T15:04:")

// Read accepts RFC 3339 and its common spellings, and epoch seconds, ms, µs or ns.
func (r *TimeReader) Read(v value.Value) (int64, error) {
	switch v.Kind() {
	case value.Number:
		return r.readNumber(v)
	case value.Text:
		return r.readText(v.Text())
	case value.Null:
		return 0, errors.New("is missing")
	}
	return 0, fmt.Errorf("is %s, which is not a time", v.Describe())
}

func (r *TimeReader) readText(text string) (int64, error) {
	withinMinute, suffix, regular := splitSeconds(text, minuteLength)
	if regular && text[:minuteLength] == r.minute && suffix == r.suffix {
		return r.minuteStart + withinMinute, nil
	}
	seconds := strings.IndexByte(text, ':') + len(":04:")
	if seconds+2 < len(text) && text[seconds+2] == ':' { // the first colon ends the date, as in 02/Jan/2027:16:00:05
		seconds += len("05:")
	}
	spelledNanos, after, hasSeconds := splitSeconds(text, seconds)
	if hasSeconds {
		if start, known := r.spelled[[2]string{text[:seconds], after}]; known {
			return start + spelledNanos, nil
		}
	}
	if n, ok := value.ParseNumber(strings.TrimSpace(text)); ok {
		return r.readNumber(n)
	}
	t, err := time.Parse(time.RFC3339, text)
	if hasSeconds = hasSeconds && err != nil; err != nil {
		if t, err = r.parseSpelling(text); err != nil {
			return 0, fmt.Errorf("is %s, which %w", value.OfText(text).Describe(), err)
		}
	}
	if t.Before(earliest) || !t.Before(latest) {
		return 0, outOfRange(value.OfText(text))
	}
	if hasSeconds {
		const mostMinutes = 4096
		if r.spelled == nil || len(r.spelled) == mostMinutes {
			r.spelled = map[[2]string]int64{}
		}
		r.spelled[[2]string{strings.Clone(text[:seconds]), strings.Clone(after)}] = t.UnixNano() - spelledNanos
	}
	if regular {
		r.minute, r.suffix = strings.Clone(text[:minuteLength]), strings.Clone(suffix)
		r.minuteStart = t.UnixNano() - withinMinute
	}
	return t.UnixNano(), nil
}

// splitSeconds reads the seconds that stand at i, after hours and minutes, and returns what follows them.
func splitSeconds(text string, i int) (nanos int64, suffix string, ok bool) {
	if i < 4 || len(text) < i+2 || text[i-1] != ':' || text[i-4] != ':' || text[i]-'0' > 5 || text[i+1]-'0' > 9 {
		return 0, "", false
	}
	nanos, suffix = int64((text[i]-'0')*10+text[i+1]-'0')*1e9, text[i+2:]
	if len(suffix) > 1 && suffix[0] == '.' && suffix[1]-'0' <= 9 {
		suffix = suffix[1:]
		for unit := uint32(1e8); suffix != "" && suffix[0]-'0' <= 9; unit /= 10 {
			nanos, suffix = nanos+int64(uint32(suffix[0]-'0')*unit), suffix[1:]
		}
	}
	return nanos, suffix, suffix == "" || (suffix[0] != ',' && suffix[0] != ':')
}

// readNumber tells the unit by size: 10^11 seconds is the year 5138, and 10^11 ms is 1973.
func (r *TimeReader) readNumber(v value.Value) (int64, error) {
	whole, ok := v.Truncate()
	if r.Epoch != UTCEpoch && r.Order != Spreadsheet && ok && max(whole, -whole) < maxEpochDays {
		return InZone(time.Unix(0, 0).UTC().AddDate(0, 0, int(whole)), r.Zone).UnixNano(), nil
	}
	if r.Order == Spreadsheet && ok && whole > 0 && whole < 100_000 {
		const msInDay = 24 * 60 * 60 * 1000
		ms, _ := value.Add(value.Multiply(v, value.OfInt(msInDay)), value.OfDecimal(5, 1)).Truncate()
		return InZone(time.Date(1899, 12, 30+int(ms/msInDay), 0, 0, 0, int(ms%msInDay)*1e6, time.UTC), r.Zone).UnixNano(), nil
	} else if whole >= 40_000 && whole < 55_000 { // the years 2009 to 2050
		return 0, fmt.Errorf("is %s, which looks like a spreadsheet's count of days: format the column as a date, or set `dates: spreadsheet` in the pipeline", v.Describe())
	}
	// As epoch times, 20270102 and the like would be in the 1970s or far ahead.
	if (whole >= 19e6 && whole < 21e6) || (whole >= 19e10 && whole < 21e10) || (whole >= 19e12 && whole < 21e12) {
		digits := strconv.FormatInt(whole, 10)
		if t, err := time.Parse("20060102150405"[:len(digits)], digits); err == nil {
			return InZone(t, r.Zone).UnixNano(), nil
		}
	}
	places := int32(9)
	for size := max(whole, -whole); size >= 1e11 && places > 0; size /= 1000 {
		places -= 3
	}
	nanos, fits := v.Shift(places).Truncate()
	if !ok || !fits || nanos < earliest.UnixNano() || nanos >= latest.UnixNano() {
		return 0, outOfRange(v)
	}
	switch {
	case r.Epoch == LocalEpoch:
		return InZone(time.Unix(0, nanos).UTC(), r.Zone).UnixNano(), nil
	case r.Epoch == UnknownEpoch && !time.Unix(0, nanos).Equal(InZone(time.Unix(0, nanos).UTC(), r.Zone)):
		return 0, fmt.Errorf("is %s, and the event has no schema to say whether that is an instant or a time with no zone: "+
			"set `epoch: local` if the column is a timestamp or datetime, or `epoch: utc` if it is an integer", v.Describe())
	}
	return nanos, nil
}

func outOfRange(v value.Value) error {
	return fmt.Errorf("is %s, which is outside the years %d to %d", v.Describe(), earliest.Year(), latest.Year())
}
