package event

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// These match text in upper case, with single spaces.
var (
	spelledTime = regexp.MustCompile(`^(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?(?P<date>.+?)` +
		`(?:T|,? (?:AT )?|_|:)(?P<hour>\d\d?):?(?P<minute>\d\d)(?::?(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<half>[AP]M)?` +
		` ?(?P<zone>[A-Z]{1,5})? ?(?:(?P<sign>[+-])(?P<zoneHour>\d\d?):?(?P<zoneMinute>\d\d)?)?` +
		// Go adds the zone's name and a monotonic reading, and Java and JavaScript the name in brackets.
		`(?: [A-Z]{3,5}| [+-]\d+)?(?: M=[+-][\d.]+| ?\[[^\]]+\]| \([^)]+\))?$`)
	// trailingYear matches C's ctime and Java's Date.
	trailingYear = regexp.MustCompile(`^(.* \d\d?)( \d\d:\d\d:.*)( \d{4})$`)
	dotNetTime   = regexp.MustCompile(`^/DATE\((-?\d+)(?:[+-]\d{4})?\)/$`)
	yearLast     = regexp.MustCompile(`^(\d\d?)([./-])(\d\d?)[./-](\d{4}|\d\d)$`)
	dateLayouts  = []string{
		"2006-1-2", "2006/1/2", "2006.1.2", "20060102", "2006年1月2日", "2 Jan 2006", "2-Jan-2006", "2-Jan-06", "2/Jan/2006",
		"2 January 2006", "Jan 2, 2006", "Jan 2 2006", "January 2, 2006",
	}
	errNotATime  = errors.New("is not a time such as 2027-01-02T08:00:00Z")
	errAmbiguous = errors.New("could have the day or the month first: set `dates: day-first` or `dates: month-first` in the pipeline")
)

// parseSpelling reads a time that is not RFC 3339.
func (r *TimeReader) parseSpelling(text string) (time.Time, error) {
	text = strings.ToUpper(strings.Join(strings.Fields(text), " "))
	if strings.HasPrefix(text, "[") { // as access logs have it
		text = strings.Trim(text, "[]")
	}
	if date, err := r.parseDate(text); !errors.Is(err, errNotATime) {
		return InZone(date, r.Zone), err
	}
	if match := dotNetTime.FindStringSubmatch(text); match != nil {
		return time.UnixMilli(int64(atoi(match[1]))), nil
	}
	match := spelledTime.FindStringSubmatch(trailingYear.ReplaceAllString(text, "$1$3$2"))
	if match == nil {
		return time.Time{}, errNotATime
	}
	group := func(name string) string { return match[spelledTime.SubexpIndex(name)] }
	date, err := r.parseDate(group("date"))
	if err != nil {
		return time.Time{}, err
	}
	layout := "15:04:05"
	if group("half") != "" {
		layout = "3:04:05PM"
	}
	clock, err := time.Parse(layout, group("hour")+":"+group("minute")+":"+cmp.Or(group("second"), "00")+group("half"))
	if err != nil {
		return time.Time{}, errNotATime
	}
	wallClock := clock.AddDate(date.Year(), int(date.Month())-1, date.Day()-1)
	offset := time.Duration(atoi(group("zoneHour")))*time.Hour + time.Duration(atoi(group("zoneMinute")))*time.Minute
	switch zone := group("zone"); {
	case group("sign") == "-":
		return wallClock.Add(offset), nil
	case group("sign") == "+", zone == "Z", zone == "UTC", zone == "GMT":
		return wallClock.Add(-offset), nil
	case zone != "":
		return r.resolveAbbreviation(wallClock, zone)
	}
	return InZone(wallClock, r.Zone), nil
}

// resolveAbbreviation accepts only the abbreviations of r.Zone, since one such as CST stands for several offsets.
func (r *TimeReader) resolveAbbreviation(wallClock time.Time, abbreviation string) (time.Time, error) {
	for _, days := range []int{-1, 1} {
		name, offset := wallClock.AddDate(0, 0, days).In(r.Zone).Zone()
		if name == abbreviation {
			return wallClock.Add(-time.Duration(offset) * time.Second), nil
		}
	}
	return time.Time{}, fmt.Errorf("has the zone abbreviation %s: set `timezone` to the zone that uses it", abbreviation)
}

func (r *TimeReader) parseDate(text string) (time.Time, error) {
	layouts := dateLayouts
	if parts := yearLast.FindStringSubmatch(text); parts != nil {
		first, second, year := atoi(parts[1]), atoi(parts[3]), "2006"[4-len(parts[4]):]
		text = parts[1] + " " + parts[3] + " " + parts[4]
		switch {
		case r.Order == MonthFirst, r.Order != DayFirst && second > 12:
			layouts = []string{"1 2 " + year}
		case r.Order == DayFirst, first > 12, first == second, parts[2] == ".": // dots are a day-first habit
			layouts = []string{"2 1 " + year}
		default:
			return time.Time{}, errAmbiguous
		}
	}
	for _, layout := range layouts {
		if date, err := time.Parse(layout, text); err == nil {
			return date, nil
		}
	}
	return time.Time{}, errNotATime
}

// atoi reads digits that a pattern has matched; none are zero.
func atoi(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}
