package event

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

var zones sync.Map

// Zone reads a name such as Asia/Shanghai, or an offset such as +08:00. It returns nil for "".
func Zone(name string) (*time.Location, error) {
	if known, ok := zones.Load(name); ok || name == "" {
		zone, _ := known.(*time.Location)
		return zone, nil
	} else if strings.EqualFold(name, "utc") {
		return time.UTC, nil
	}
	zone, err := time.LoadLocation(name)
	if t, fault := time.Parse("-07:00", name); fault == nil {
		_, offset := t.Zone()
		zone = time.FixedZone(name, offset)
	} else if err != nil || zone == time.Local { // nodes must agree, so not the machine's own
		return nil, fmt.Errorf("unknown time zone %.60q; use a name such as Europe/Berlin, or an offset such as +08:00", name)
	}
	zones.Store(name, zone)
	return zone, nil
}

// InZone returns the instant at which clocks in zone show the time that wallClock has in UTC.
// It follows PostgreSQL: a skipped time has the offset from before the change, and a repeated one that from after it.
func InZone(wallClock time.Time, zone *time.Location) time.Time {
	getOffset := func(t time.Time) time.Duration {
		_, seconds := t.In(zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	const day = 24 * time.Hour
	after := getOffset(wallClock.Add(day))
	if instant := wallClock.Add(-after); getOffset(instant) == after {
		return instant
	}
	return wallClock.Add(-getOffset(wallClock.Add(-day)))
}
