// Package alarm turns readings into alarms that are raised once and cleared once.
package alarm

import (
	"math"
	"time"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"

	"troupe/codecs/tracker"
	"troupe/codecs/value"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
	"troupe/engine/geofence"
	"troupe/engine/operator/process"
	"troupe/engine/plan"
	"troupe/engine/rowkey"
)

// Topic is where alarms go, and the name of their view.
const Topic = "alarms"

// StagePrefix comes before a rule's name in that of its stage.
const StagePrefix = "alarm."

// Rule is an alarm as its author wrote it. It has one of When, Fences and SilentFor.
type Rule struct {
	// Input has the rule's name, topic, key, time and filter.
	Input definition.Pipeline

	When, ClearWhen string
	For             time.Duration

	Fences *geofence.Set
	// Inside raises the alarm within the fences, and not beyond them.
	Inside   bool
	Margin   float64 // metres
	Lat, Lon string

	SilentFor time.Duration

	// Revisable is, for a rule on results, how far behind the newest window another can still be revised.
	Revisable    time.Duration
	Partitioning process.Partitioning
	// Listed, if set, reports whether a key is in the registry. One that has been taken out has no alarms.
	Listed func(key []byte) bool

	conditions *conditions
	formula    uint64 // a hash of the conditions
}

// A verdict is what one reading says.
const (
	unknown = iota // it lacks what the rule needs
	raise
	hold // the condition is false, but not so far as to clear
	clears
)

// The inputs of an event.
const (
	verdictInput = iota // or the id of the fence that raises the alarm, or the outcomes of a condition's tests
	latInput
	lonInput
)

// Compile checks a rule. A fault is a *definition.Error. A replay has no arrivals, so its silences are in event time.
func Compile(rule Rule, replay bool) (*process.KeyedProcessFunction, error) {
	spec, kind := rule.Input, "condition"
	spec.Name, spec.To = StagePrefix+spec.Name, Topic
	spec.Window = definition.Window{Lateness: 250 * time.Millisecond, Idle: 500 * time.Millisecond, Future: tracker.MostAhead}
	if rule.Revisable > 0 {
		spec.Window.Future = eventtime.MaxDuration // the end of a window may be written early
	}
	if rule.Fences != nil {
		kind = "fence"
	} else if rule.SilentFor > 0 {
		if kind = "silence"; !replay {
			spec.Time = "" // a device with a bad clock is not silent
		}
	}
	plan, err := plan.CompileKeyed(spec, kind)
	if err != nil {
		return nil, err
	}
	plan.ChecksRecordKeys = rule.Partitioning == process.MaybeScattered
	if spec.From == tracker.Topic && spec.Time != "" {
		suspect := plan.Field("suspect")
		plan.Require(func(fields []value.Value) value.Value { return value.OfBool(suspect(fields).Kind() == value.Null) })
	}
	if rule.Fences != nil {
		rule.addFenceInputs(plan)
	} else if rule.SilentFor == 0 {
		if err := rule.addConditionInputs(plan); err != nil {
			return nil, err
		}
	}
	return &process.KeyedProcessFunction{
		Kind: "alarm", Plan: plan, CommitEvery: time.Second, FromNow: true, ShowCommitted: true, Grace: min(rule.SilentFor, 5*time.Minute),
		Partitioning: rule.Partitioning, RowSuffix: string(value.AppendQuoted([]byte{rowkey.Separator}, rule.Input.Name)),
		Load: func(saved []byte) (process.State, error) {
			s := &keyState{rule: &rule}
			err := proto.Unmarshal(saved, &s.Alarm)
			expandRuns(&s.Alarm)
			return s, err
		},
	}, nil
}

// retraction is the input of a result that has been taken back.
const retraction = -1

func (r *Rule) addConditionInputs(plan *plan.Plan) (err error) {
	c := &conditions{}
	if c.when, err = c.add(r.When, plan.Scope()); err != nil {
		return &definition.Error{Path: []string{"when"}, Err: err}
	}
	if r.ClearWhen != "" {
		if c.clearWhen, err = c.add(r.ClearWhen, plan.Scope()); err != nil {
			return &definition.Error{Path: []string{"clear_when"}, Err: err}
		}
	}
	retracted := plan.Field("retracted")
	plan.AddInput("the condition", func(fields []value.Value) value.Value {
		if r.Revisable > 0 && retracted(fields).True() {
			return value.OfInt(retraction)
		}
		return c.outcomes(fields)
	})
	r.conditions, r.formula = c, xxhash.Sum64String(r.When+"\n"+r.ClearWhen)
	c.mark = int64(r.formula & 0x7f) // what is left of a word
	return nil
}

func (r *Rule) addFenceInputs(plan *plan.Plan) {
	lat, lon, valid := plan.NamedField(r.Lat), plan.NamedField(r.Lon), plan.Field("valid")
	verdicts := map[bool][5]int64{
		false: {geofence.NoFences: clears, geofence.Outside: raise, geofence.Near: hold, geofence.Edge: clears, geofence.Inside: clears},
		true:  {geofence.NoFences: clears, geofence.Inside: raise, geofence.Edge: hold, geofence.Near: clears, geofence.Outside: clears},
	}[r.Inside]
	plan.AddInput("the position", func(fields []value.Value) value.Value {
		x, y, fixed := lon(fields).AsNumber(), lat(fields).AsNumber(), valid(fields)
		if x.Kind() == value.Invalid || y.Kind() == value.Invalid {
			return value.OfError(x.Text() + y.Text())
		}
		east, north := x.Float(), y.Float()
		if x.Kind() != value.Number || y.Kind() != value.Number || (fixed.Kind() != value.Null && !fixed.AsBool().True()) ||
			math.Abs(east) > 180 || math.Abs(north) > 90 || (east == 0 && north == 0) {
			return value.OfInt(unknown)
		}
		place, in := r.Fences.Locate(east, north, r.Margin)
		if verdicts[place] != raise || in == nil {
			return value.OfInt(verdicts[place])
		}
		return value.OfText(in.ID)
	})
	plan.AddInput("lat", func(fields []value.Value) value.Value { return lat(fields).AsNumber() })
	plan.AddInput("lon", func(fields []value.Value) value.Value { return lon(fields).AsNumber() })
}
