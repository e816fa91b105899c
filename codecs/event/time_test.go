package event

import (
	"strings"
	"testing"
	"time"

	"troupe/codecs/value"
)

func TestTimeSpellings(t *testing.T) {
	shanghai, _ := time.LoadLocation("Asia/Shanghai")
	reader := TimeReader{Zone: shanghai}
	for want, spellings := range map[string][]string{
		"2027-01-22T08:00:00Z": {
			`"2027-01-22T08:00:00Z"`, `"2027-01-22t08:00:00z"`, `"2027-01-22 16:00:00"`, `"2027-01-22T16:00"`, `"2027-01-22 09:00:00+01"`,
			`"2027-01-22T03:00:00-0500"`, `"2027-01-22 08:00:00 UTC"`, `"2027-01-22 16:00:00 +0800 CST"`, `"2027/1/22 16:00:00"`,
			`"2027-01-22T09:00:00+01:00[Europe/Paris]"`, `"20270122T080000Z"`, `"Fri, 22 Jan 2027 08:00:00 GMT"`, `"22.01.2027 16:00"`,
			`"1/22/2027 4:00:00 PM"`, `"22/01/27 16:00"`, `"Jan 22, 2027, 4:00 pm"`, `"22 January 2027 16:00:00"`, `" 2027-01-22  16:00:00 "`,
			`"22 Jan 2027 1600"`, `"22/Jan/2027:16:00:00 +0800"`, `"[22/Jan/2027:09:00:00 +0100]"`, `"Fri Jan 22 16:00:00 2027"`, `"Fri Jan 22 16:00:00 CST 2027"`,
			`"Fri Jan 22 08:00:00 +0000 2027"`, `"Fri Jan 22 2027 03:00:00 GMT-0500 (Eastern Standard Time)"`, `"/Date(1800604800000+0100)/"`,
			`"2027-01-22 11:00:00 +0300 +03 m=+0.000012"`, `"January 22, 2027 at 4:00\u202fPM"`, `"2027-01-22 16:00:00 CST"`,
			`1800604800`, `1800604800000`, `1800604800000000`, `1800604800000000000`, `"1800604800"`, `1.8006048e9`,
		},
		"2027-01-22T08:07:09Z":    {`"22/Jan/2027:16:07:09 +0800"`, `"Fri Jan 22 16:07:09.000000 2027"`},
		"2027-01-22T08:09:09Z":    {`"22/Jan/2027:16:09:09 +0800"`},
		"2027-01-22T08:00:07.25Z": {`"2027-01-22T08:00:07.25Z"`, `"2027-01-22 16:00:07,250"`, `"2027-01-22T08:00:07.250000000001Z"`, `1800604807.25`},
		"2027-01-21T16:00:00Z":    {`"2027-01-22"`, `"22 Jan 2027"`, `20270122`, `"202701220000"`, `20270122000000`, `"1/22/2027"`},
	} {
		for _, spelling := range append(spellings, spellings...) { // the second time, from the kept minute
			got, err := reader.Read(value.ParseJSON(spelling))
			if text := time.Unix(0, got).UTC().Format(time.RFC3339Nano); err != nil || text != want {
				t.Errorf("%s: got %s, %v; want %s", spelling, text, err, want)
			}
		}
	}
}

func TestTimesThatAreRefused(t *testing.T) {
	for spelling, want := range map[string]string{
		`null`: "missing", `true`: "not a time", `"soon"`: "not a time", `"2027-02-30T00:00:00Z"`: "not a time", `"2027-01-02 25:00"`: "not a time",
		`"2027-01-02 08:00:00 EST"`: "set `timezone`", `"01/02/2027 08:00"`: "dates: day-first", `"9999-01-01T00:00:00Z"`: "outside", `1e30`: "outside", `46389.5`: "dates: spreadsheet",
	} {
		if _, err := (&TimeReader{Zone: time.UTC}).Read(value.ParseJSON(spelling)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", spelling, err, want)
		}
	}
	if got, err := (&TimeReader{Zone: time.UTC, Order: Spreadsheet}).Read(value.ParseJSON("46389.3333333333")); err != nil || got != time.Date(2027, 1, 2, 8, 0, 0, 0, time.UTC).UnixNano() {
		t.Errorf("got %v, %v", time.Unix(0, got), err)
	}
	for order, month := range map[DateOrder]time.Month{DayFirst: time.February, MonthFirst: time.January} {
		if got, err := (&TimeReader{Zone: time.UTC, Order: order}).Read(value.OfText("01/02/2027")); err != nil || time.Unix(0, got).UTC().Month() != month {
			t.Errorf("order %d: got %v, %v", order, time.Unix(0, got), err)
		}
	}
}

func FuzzKeptMinuteChangesNothing(f *testing.F) {
	f.Add("2027-01-22T08:00:07.25Z", "2027-01-22T08:00:59Z")
	f.Add("2027-01-22 08:00:07,5", "2027-01-22 08:00:08,5")
	f.Fuzz(func(t *testing.T, first, second string) {
		warm := TimeReader{Zone: time.UTC}
		_, _ = warm.Read(value.OfText(first))
		got, gotErr := warm.Read(value.OfText(second))
		want, wantErr := (&TimeReader{Zone: time.UTC}).Read(value.OfText(second))
		if got != want || (gotErr == nil) != (wantErr == nil) {
			t.Fatalf("got %d, %v; want %d, %v", got, gotErr, want, wantErr)
		}
	})
}
