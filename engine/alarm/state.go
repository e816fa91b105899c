package alarm

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/engine/accumulator"
	"troupe/engine/eventtime"
	"troupe/engine/operator/process"
	"troupe/engine/rowkey"
)

const (
	// A key with no alarm is forgotten this long after its last reading.
	forgetAfter = 7 * eventtime.Day
	// A key with one is looked up in the registry this often.
	lookUpEvery = time.Minute
)

// Record is what the topic has.
type Record struct {
	ID    string          `json:"id"`
	Alarm string          `json:"alarm"`
	Key   json.RawMessage `json:"key"`
	// State is "raised" or "cleared".
	State string    `json:"state"`
	Time  time.Time `json:"time"`
	// Since is when the condition began, or for a silence, when the last record came.
	Since time.Time       `json:"since"`
	Fence json.RawMessage `json:"fence,omitempty"`
	Lat   json.RawMessage `json:"lat,omitempty"`
	Lon   json.RawMessage `json:"lon,omitempty"`
}

// Cleared returns the record that ends a raised one, but for its time.
func (r Record) Cleared() Record {
	r.State, r.Lat, r.Lon = "cleared", nil, nil
	return r
}

var nothingDecided, _ = value.OfInt(0).Pack()

type keyState struct {
	stored.Alarm
	rule *Rule
}

func (s *keyState) Row([]byte) []byte { return s.Raised }

func (s *keyState) Save() []byte {
	if s.Newest == 0 && s.Raised == nil {
		return nil
	}
	if times, verdicts := s.Times, s.Verdicts; len(times) > maxPlainVerdicts {
		s.Times, s.Verdicts, s.VerdictRuns = nil, nil, encodeRuns(times, verdicts)
		defer func() { s.Times, s.Verdicts, s.VerdictRuns = times, verdicts, nil }()
	}
	return stored.Append(nil, &s.Alarm)
}

func (s *keyState) Event(t *process.Turn, e *accumulator.Event) error {
	if s.Listed = s.Listed || (s.rule.Listed != nil && s.rule.Listed(t.Key)); s.rule.SilentFor > 0 {
		s.hear(t, e)
		return nil
	} else if s.rule.Revisable == 0 && s.Newest != 0 && t.Outdated(e.Time, s.Newest) { // a stored reading says nothing of now
		return process.ErrLate
	}
	switch verdict := s.verdict(e); {
	case s.rule.Revisable > 0:
		if len(s.Times) > 0 && e.Time < s.Times[len(s.Times)-1]-int64(s.rule.Revisable) {
			return process.ErrLate // the windows around it have been folded into SinceBefore
		}
		s.revise(t, e, verdict)
		s.Newest = max(cmp.Or(s.Newest, e.Time), e.Time)
	case verdict == unknown && (s.Outcomes == nil || e.Inputs[verdictInput] == nothingDecided):
		return nil
	default:
		now := standing{since: min(s.Since, e.Time), raised: s.Raised != nil}.after(e.Time, verdict, s.rule.For)
		s.Since, s.Newest = now.since, e.Time
		s.become(t, now.raised, e.Time, e)
	}
	if t.Due = max(s.Newest, t.Now) + int64(forgetAfter+s.rule.Revisable); s.Raised != nil && s.Listed {
		t.Due = max(s.Newest, t.Now) + int64(lookUpEvery)
	}
	return nil
}

func (s *keyState) verdict(e *accumulator.Event) byte {
	if _, named := value.Deref(e.Inputs[verdictInput]); named {
		return raise
	}
	input, _ := value.Unpack(e.Inputs[verdictInput]).Truncate()
	switch c := s.rule.conditions; {
	case c == nil:
		return byte(input)
	case input == retraction:
		return clears
	case input == 0 || input>>(2*mostTests) != c.mark:
		return unknown
	case s.Formula != s.rule.formula || s.rule.Revisable > 0: // a result is whole, and borrows nothing from the one before
		s.Formula, s.Outcomes, s.DecidedAt = s.rule.formula, make([]byte, len(c.tests)), make([]int64, len(c.tests))
	}
	return s.rule.conditions.verdict(input, e.Time, s.Outcomes, s.DecidedAt)
}

func (s *keyState) Timer(t *process.Turn) {
	switch removed := s.Listed && s.rule.Listed != nil && !s.rule.Listed(t.Key); {
	case removed:
		s.become(t, false, t.Due, nil)
		s.Reset()
	case s.rule.SilentFor > 0:
		s.fallSilent(t, t.Due)
	case s.Raised == nil:
		s.Reset()
	}
	if s.Raised != nil && s.Listed {
		t.Due = max(t.Due, t.Now) + int64(lookUpEvery)
	}
}

// standing is where a rule is after some readings.
type standing struct {
	since  int64
	raised bool
	raises int
}

func (s standing) after(t int64, verdict byte, lasting time.Duration) standing {
	switch verdict {
	case raise:
		if s.since = cmp.Or(s.since, t); !s.raised && t-s.since >= int64(lasting) {
			s.raised, s.raises = true, s.raises+1
		}
	case hold:
		s.since = 0
	case clears:
		s.since, s.raised = 0, false
	}
	return s
}

// revise puts a window's newest revision among the others, and goes through them again.
func (s *keyState) revise(t *process.Turn, e *accumulator.Event, verdict byte) {
	const mostWindows = 4096
	through := func(windows int) standing {
		now := standing{since: s.SinceBefore, raised: s.RaisedBefore}
		for i := range windows {
			now = now.after(s.Times[i], s.Verdicts[i], s.rule.For)
		}
		return now
	}
	before := through(len(s.Times))
	if i, found := slices.BinarySearch(s.Times, e.Time); found {
		s.Verdicts[i] = verdict
	} else {
		s.Times, s.Verdicts = slices.Insert(s.Times, i, e.Time), slices.Insert(s.Verdicts, i, verdict)
	}
	now := through(len(s.Times))
	if s.Since = now.since; now.raises > before.raises && !now.raised { // it is over already, but it did happen
		s.become(t, true, e.Time, e)
	}
	s.become(t, now.raised, max(e.Time, s.Newest), e)
	final, _ := slices.BinarySearch(s.Times, s.Times[len(s.Times)-1]-int64(s.rule.Revisable))
	final = max(final, len(s.Times)-mostWindows)
	settled := through(final)
	s.SinceBefore, s.RaisedBefore, s.Times, s.Verdicts = settled.since, settled.raised, s.Times[final:], s.Verdicts[final:]
}

// hear takes a sign of life. In a backlog, a gap may show before its timer has fired. That is
// certain only within one partition, since others may be further behind.
func (s *keyState) hear(t *process.Turn, e *accumulator.Event) {
	partition, _ := accumulator.SplitOrigin(e.Origin)
	if e.Time < s.Newest {
		return
	} else if t.Due != 0 && e.Time > max(t.Due, t.NotBefore) && partition == s.Partition {
		s.fallSilent(t, t.Due)
	}
	s.become(t, false, e.Time, e)
	s.Newest, s.Partition, t.Due = e.Time, partition, e.Time+int64(s.rule.SilentFor)
}

func (s *keyState) fallSilent(t *process.Turn, at int64) {
	s.Since = s.Newest
	s.become(t, true, at, nil)
}

// become writes a record if the alarm changes.
func (s *keyState) become(t *process.Turn, raised bool, at int64, e *accumulator.Event) {
	if raised == (s.Raised != nil) {
		return
	}
	r := Record{Alarm: s.rule.Input.Name, Key: rowkey.ToJSON(t.Key), State: "raised", Since: time.Unix(0, cmp.Or(s.Since, at)).UTC()}
	if raised {
		s.Raises++
		r.ID = fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%s %s %d %d", r.Alarm, r.Key, at, s.Raises)))
	} else {
		r = Record{}
		_ = json.Unmarshal(s.Raised, &r) // it is this function's own
		r = r.Cleared()
	}
	if r.Time = time.Unix(0, at).UTC(); s.rule.Fences != nil && e != nil {
		r.Lat, r.Lon = e.AppendInput(nil, latInput), e.AppendInput(nil, lonInput)
		if _, named := value.Deref(e.Inputs[verdictInput]); named {
			r.Fence = e.AppendInput(nil, verdictInput)
		}
	}
	record, _ := json.Marshal(r) // its parts are JSON already
	if t.Emit(record); raised {
		s.Raised = record
	} else {
		s.Raised = nil
	}
}
