package plan

import (
	"time"

	"troupe/codecs/settings"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
)

// Grid cuts time into numbered buckets. Window w has the buckets [w*every, w*every+size).
// Gap windows use buckets as long as the gap.
type Grid struct {
	Slice       int64 // a bucket's length, or the greatest if that varies
	Size, Every int64 // in buckets
	// calendar, if set, makes the buckets the local days of zone, or its months.
	calendar settings.CalendarUnit
	zone     *time.Location
}

// mondayBeforeEpoch is how many days the epoch lies after a Monday.
const mondayBeforeEpoch = 3

func newGrid(w definition.Window, zone *time.Location) Grid {
	if w.Gap != 0 {
		return Grid{Slice: int64(w.Gap), Size: 1, Every: 1}
	}
	slice := w.Size
	for rest := w.Every; rest != 0; {
		slice, rest = rest, slice%rest
	}
	switch w.Calendar {
	case settings.Days, settings.Weeks:
		slice = eventtime.Day
	case settings.Months:
		slice = eventtime.Month
	}
	return Grid{Slice: int64(slice), Size: int64(w.Size / slice), Every: int64(w.Every / slice), calendar: w.Calendar, zone: zone}
}

// FindBucket returns the bucket that holds time t.
func (g Grid) FindBucket(t int64) int64 {
	i := eventtime.FloorDiv(t, g.Slice)
	switch g.calendar {
	case settings.NotCalendar:
		return i
	case settings.Weeks:
		i += mondayBeforeEpoch
	case settings.Months:
		year, month, _ := time.Unix(0, t).UTC().Date()
		i = int64(year-1970)*12 + int64(month-time.January)
	}
	if t < g.BucketStart(i) { // i is by UTC
		return i - 1
	} else if t >= g.BucketStart(i+1) {
		return i + 1
	}
	return i
}

// BucketStart returns the time at which a bucket starts.
func (g Grid) BucketStart(bucket int64) int64 {
	wall := bucket * g.Slice
	switch g.calendar {
	case settings.NotCalendar:
		return wall
	case settings.Weeks:
		wall -= mondayBeforeEpoch * g.Slice
	case settings.Months:
		wall = time.Date(1970, time.January+time.Month(bucket), 1, 0, 0, 0, 0, time.UTC).UnixNano()
	}
	// Where clocks change at midnight, time.Date may pick either side. So the day starts at
	// midnight by the offset of the day before, unless that offset ended first.
	before := time.Unix(0, wall).Add(-eventtime.Day).In(g.zone)
	_, offset := before.Zone()
	midnight := wall - int64(offset)*1e9
	if _, change := before.ZoneBounds(); !change.IsZero() && change.UnixNano() <= midnight {
		_, offset = change.Zone()
		return max(change.UnixNano(), wall-int64(offset)*1e9)
	}
	return midnight
}

// Neighbourhood returns the buckets [from, to) that share a window with a bucket.
func (g Grid) Neighbourhood(bucket int64) (from, to int64) {
	first, end := g.WindowsOf(bucket)
	return first * g.Every, (end-1)*g.Every + g.Size
}

// WindowsOf returns the numbers [from, to) of the windows that have a bucket.
func (g Grid) WindowsOf(bucket int64) (from, to int64) {
	return eventtime.FloorDiv(bucket-g.Size, g.Every) + 1, eventtime.FloorDiv(bucket, g.Every) + 1
}

// FirstOpenAt returns the first window that ends after t.
func (g Grid) FirstOpenAt(t int64) int64 {
	first, _ := g.WindowsOf(g.FindBucket(t))
	return first
}

// WindowBounds returns a window's start and end.
func (g Grid) WindowBounds(window int64) (start, end int64) {
	return g.BucketStart(window * g.Every), g.BucketStart(window*g.Every + g.Size)
}

// Bounds returns the window that starts at a time, or else the last to start before it.
// With no time, it is the window of the live view.
func (p *Plan) Bounds(at, now time.Time) (start, end int64) {
	if at.IsZero() {
		return p.Grid.WindowBounds(p.Grid.FirstOpenAt(now.UnixNano()))
	}
	return p.Grid.WindowBounds(eventtime.FloorDiv(p.Grid.FindBucket(at.UnixNano()), p.Grid.Every))
}
