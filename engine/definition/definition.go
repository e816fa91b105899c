// Package definition has the plain values that say what a stage computes. Package plan compiles them.
package definition

import (
	"fmt"
	"time"

	"troupe/codecs/event"
	"troupe/codecs/settings"
	"troupe/engine/accumulator"
	"troupe/engine/eventtime"
)

// Limits on a pipeline and on what it takes from one event.
const (
	MaxBuckets    = 100_000 // in one window
	MaxAggregates = 100
	MaxRowBytes   = 64 << 10 // an event's key and the text that it gives to aggregates
)

// Pipeline is a pipeline, or the input of a keyed stage, as its author wrote it.
type Pipeline struct {
	Name, From, To string
	Time           string
	Zone           *time.Location
	Dates          event.DateOrder
	// Epoch is the setting `epoch`, or nil.
	Epoch  *event.Epoch
	Where  string
	Dedupe string
	// Upsert has the fields of a row's id. With UpsertByKey, a record's key is the id.
	Upsert      []string
	UpsertByKey bool
	Changes     Changes
	// Polled means that From has a polled table, which is read again if retention has deleted rows.
	Polled bool
	// Decode, if set, turns a record into JSON.
	Decode func([]byte) ([]byte, error)
	// Functions are the aggregates that a program has added.
	Functions  []*accumulator.Function
	Key        []string
	Window     Window
	Aggregates []Aggregate
}

// Aggregate is one named output.
type Aggregate struct{ Name, Formula string }

// Window is either a Size, with an optional Every, or a Gap.
type Window struct {
	Size, Every, Gap time.Duration
	// Calendar, if set, means that Size and Every count local days, which may have 23 or 25 hours, or months.
	// A month counts as Month in both.
	Calendar settings.CalendarUnit

	Lateness, Idle, Keep, Future time.Duration
	// DefaultKeep means that `keep` is not written. State is then discarded by the window operator's own rules,
	// and Keep only sets the span of dedupe.
	DefaultKeep bool
	// TimersFollowInput makes the time of an idle input advance from its newest event, and not jump to the wall clock.
	TimersFollowInput bool
}

// MinKeep is the least time for which a window takes late events by default.
const MinKeep = 5 * time.Minute

// DefaultWindow has the default treatment of time, and no shape.
var DefaultWindow = Window{
	Lateness: 2 * time.Second, Idle: 5 * time.Second, Future: time.Minute,
	Keep: MinKeep, DefaultKeep: true,
}

// Error is a fault in one setting.
type Error struct {
	Path []string // of the setting within the pipeline
	Err  error
}

func (e *Error) Error() string { return e.Err.Error() }

// Errorf returns an *Error in the setting at path.
func Errorf(path []string, format string, args ...any) error {
	return &Error{Path: path, Err: fmt.Errorf(format, args...)}
}

// Check returns an *Error if the settings contradict each other.
func (w Window) Check() error {
	path := []string{"window"}
	switch {
	case w.Size == 0 && w.Gap == 0:
		return Errorf(path, "a window needs a size, as in {size: 60s, every: 1s}, or a gap, as in {gap: 30m}")
	case w.Gap != 0 && (w.Size != 0 || w.Every != 0):
		return Errorf(path, "a window has either a gap or a size, not both")
	case w.Every > w.Size:
		return Errorf(path, "every (%v) is longer than size (%v), so some events would be in no window", w.Every, w.Size)
	case max(w.Size, w.Gap, w.Lateness, w.Idle, w.Keep, w.Future) > eventtime.MaxDuration:
		return Errorf(path, "a duration is past the limit of %dd", eventtime.MaxDuration/eventtime.Day)
	}
	return nil
}

// Changes says how a topic's records tell of changing rows.
type Changes uint8

// The forms. In each, a record's key, if it has one, can stand for the row's id.
const (
	// Rows are whole rows. The field __op may mark one as deleted ("d") or as part of a first load ("r").
	Rows Changes = iota
	// Debezium has the row under `after`, with or without a schema around it.
	Debezium
	// Results are another pipeline's.
	Results
)

// Upserts reports whether a later record replaces an earlier one.
func (s Pipeline) Upserts() bool { return s.Upsert != nil || s.UpsertByKey }
