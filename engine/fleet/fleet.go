// Package fleet is the view of devices: each one's newest position and signals.
package fleet

import (
	"bytes"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"troupe/codecs/event"
	"troupe/codecs/stored"
	"troupe/codecs/tracker"
	"troupe/codecs/value"
	"troupe/engine/accumulator"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
	"troupe/engine/operator/process"
	"troupe/engine/plan"
)

// View is the view's name.
const View = "devices"

const (
	mostSignals = 256
	// A device that has been silent for this long loses its position.
	forgetAfter = 365 * eventtime.Day
)

var positionFields = []string{"lat", "lon", "altitude", "speed_kmh", "heading"}

// After the position's, an event has these inputs.
const validInput, signalsInput = 5, 6

// Program returns the stage that keeps the view.
func Program() *process.KeyedProcessFunction {
	plan, _ := plan.CompileKeyed(definition.Pipeline{ // only a filter can be at fault
		Name: View, From: tracker.Topic, Key: []string{"device"}, Time: "time",
		Window: definition.Window{Idle: 5 * time.Second, Future: tracker.MostAhead},
	}, View)
	suspect := plan.Field("suspect")
	plan.Require(func(fields []value.Value) value.Value { return value.OfBool(suspect(fields).Kind() == value.Null) })
	for _, name := range append(positionFields, "valid", "signals") {
		plan.AddInput(name, plan.Field(name))
	}
	return &process.KeyedProcessFunction{Kind: "view", Plan: plan, CommitEvery: 5 * time.Second, Load: func(saved []byte) (process.State, error) {
		s := &state{}
		return s, proto.Unmarshal(saved, &s.DeviceState)
	}}
}

type state struct{ stored.DeviceState }

func (s *state) Event(t *process.Turn, e *accumulator.Event) error {
	if value.Unpack(e.Inputs[validInput]).True() && e.Inputs[0] != 0 && !t.Outdated(e.Time, s.PositionTime) {
		s.PositionTime, s.Position = e.Time, s.Position[:0]
		for i, name := range positionFields {
			s.Position = e.AppendInput(append(append(append(s.Position, `,"`...), name...), `":`...), i)
		}
	}
	if _, isText := value.Deref(e.Inputs[signalsInput]); isText && e.Text(e.Inputs[signalsInput])[0] == '{' {
		next := 0
		event.Members(e.Text(e.Inputs[signalsInput]), func(name, v []byte) { next = s.setSignal(t, next, name, v, e.Time) + 1 })
	}
	if !t.Outdated(e.Time, s.Newest) {
		s.Newest = e.Time
	}
	t.Due = max(s.Newest, t.Now) + int64(forgetAfter)
	return nil
}

// setSignal looks first where the signal most likely is, and returns where it was.
func (s *state) setSignal(t *process.Turn, i int, name, v []byte, at int64) int {
	if i >= len(s.Signals) || !bytes.Equal(s.Signals[i].Name, name) {
		i = slices.IndexFunc(s.Signals, func(known *stored.Signal) bool { return bytes.Equal(known.Name, name) })
	}
	if i < 0 && len(s.Signals) < mostSignals {
		i, s.Signals = len(s.Signals), append(s.Signals, &stored.Signal{Name: bytes.Clone(name)})
	}
	if i >= 0 && !t.Outdated(at, s.Signals[i].Time) {
		s.Signals[i].Time, s.Signals[i].Value = at, append(s.Signals[i].Value[:0], v...)
	}
	return i
}

func (s *state) Timer(*process.Turn) { s.Reset() }

func (s *state) Save() []byte {
	if s.Newest == 0 {
		return nil
	}
	return stored.Append(nil, &s.DeviceState)
}

func (s *state) Row(key []byte) []byte {
	if s.Newest == 0 {
		return nil
	}
	row := append(append(make([]byte, 0, 512), `{"device":`...), key...)
	if s.Position != nil {
		row = append(appendTime(append(row, `,"time":`...), s.PositionTime), s.Position...)
	}
	row = append(appendTime(append(row, `,"last_report":`...), s.Newest), `,"signals":{`...)
	for i, signal := range s.Signals {
		if i > 0 {
			row = append(row, ',')
		}
		row = append(append(append(row, signal.Name...), ':'), signal.Value...)
	}
	return append(row, "}}"...)
}

func appendTime(buf []byte, t int64) []byte {
	return append(time.Unix(0, t).UTC().AppendFormat(append(buf, '"'), time.RFC3339Nano), '"')
}
