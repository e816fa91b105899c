package definition

import (
	"fmt"
	"time"

	"troupe/codecs/event"
	"troupe/codecs/settings"
	"troupe/codecs/stored"
	"troupe/engine/accumulator"
)

// Environment is the part of a Pipeline that is code. It is not stored, and each node supplies its own.
type Environment struct {
	// Decode is the decoder of the input topic, or nil.
	Decode    func([]byte) ([]byte, error)
	Functions []*accumulator.Function
}

// Encode returns the stored form of everything but the Environment.
func (s Pipeline) Encode() *stored.Definition {
	w := s.Window
	encoded := &stored.Definition{
		Name: s.Name, From: s.From, To: s.To, Time: s.Time, Zone: s.Zone.String(), Dates: int32(s.Dates),
		Where: s.Where, Dedupe: s.Dedupe, Upsert: s.Upsert, UpsertByKey: s.UpsertByKey, Key: s.Key,
		Changes: int32(s.Changes), Polled: s.Polled, NeedsDecoder: s.Decode != nil,
		Window: &stored.Definition_Window{
			Size: int64(w.Size), Every: int64(w.Every), Gap: int64(w.Gap), Calendar: int32(w.Calendar),
			Lateness: int64(w.Lateness), Idle: int64(w.Idle), Keep: int64(w.Keep), Future: int64(w.Future),
			DefaultKeep: w.DefaultKeep, TimersFollowInput: w.TimersFollowInput,
		},
	}
	if s.Epoch != nil {
		encoded.Epoch = new(int32(*s.Epoch))
	}
	for _, a := range s.Aggregates {
		encoded.Aggregates = append(encoded.Aggregates, &stored.Definition_Aggregate{Name: a.Name, Formula: a.Formula})
	}
	return encoded
}

// Decode is the inverse of Pipeline.Encode.
func Decode(encoded *stored.Definition, environment Environment) (Pipeline, error) {
	if encoded.NeedsDecoder && environment.Decode == nil {
		return Pipeline{}, fmt.Errorf("it reads protobuf, and the topic %s has no descriptor on this node", encoded.From)
	}
	zone, err := event.Zone(encoded.Zone)
	if err != nil {
		return Pipeline{}, err
	}
	w := encoded.GetWindow()
	s := Pipeline{
		Name: encoded.Name, From: encoded.From, To: encoded.To, Time: encoded.Time, Zone: zone, Dates: event.DateOrder(encoded.Dates),
		Where: encoded.Where, Dedupe: encoded.Dedupe, Upsert: encoded.Upsert, UpsertByKey: encoded.UpsertByKey, Key: encoded.Key,
		Changes: Changes(encoded.Changes), Polled: encoded.Polled, Decode: environment.Decode, Functions: environment.Functions,
		Window: Window{
			Size: time.Duration(w.GetSize()), Every: time.Duration(w.GetEvery()), Gap: time.Duration(w.GetGap()),
			Lateness: time.Duration(w.GetLateness()), Idle: time.Duration(w.GetIdle()),
			Keep: time.Duration(w.GetKeep()), Future: time.Duration(w.GetFuture()),
			Calendar: settings.CalendarUnit(w.GetCalendar()), DefaultKeep: w.GetDefaultKeep(), TimersFollowInput: w.GetTimersFollowInput(),
		},
	}
	if encoded.Epoch != nil {
		s.Epoch = new(event.Epoch(*encoded.Epoch))
	}
	for _, a := range encoded.Aggregates {
		s.Aggregates = append(s.Aggregates, Aggregate{Name: a.Name, Formula: a.Formula})
	}
	return s, nil
}
