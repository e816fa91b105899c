package troupe

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"troupe/codecs/value"
	"troupe/config"
	"troupe/engine/accumulator"
	"troupe/engine/alarm"
	"troupe/engine/definition"
	"troupe/engine/fleet"
	"troupe/engine/operator/process"
	"troupe/engine/plan"
	"troupe/engine/rowkey"
	"troupe/storage/log"
)

// Actor is a state S for each key of a topic of events E, with a timer. Its keys are spread over the cluster, and its
// state, timers, output and position are committed as one, so each event takes effect exactly once. Both types go through JSON.
//
// The functions are called for one key at a time, in the order of the topic's partition. After a failure they
// are called again for what was not committed, so they must have no effect but through the Turn.
type Actor[S, E any] struct {
	// Name is also that of its live view, which has each key's committed state.
	Name string
	// From and To are topics. To defaults to NAME.out.
	From, To string
	Key      []string
	// Time is the field with an event's time. With none, time is that of arrival.
	Time string
	// OnEvent can return an error, which rejects the event to NAME.rejects. What it has done by then stays, but makes no new key.
	OnEvent func(turn *Turn[S], event E) error
	// OnTimer is called once the topic's time has passed the timer, and before any later event of the key.
	// On an idle topic, that time advances from the newest event's at the speed of the wall clock.
	OnTimer func(turn *Turn[S])
}

// Turn is what an actor can do for one key. It is valid until the function that was given it returns.
type Turn[S any] struct {
	// Key is the key's text, or for any other value or several fields, its JSON.
	Key string
	// Now is the event's time, or the timer's.
	Now   time.Time
	State *S

	turn   *process.Turn
	forget bool
}

// Emit writes a record, as JSON, to the actor's topic. It panics if that fails, or is larger than an event may be.
func (t *Turn[S]) Emit(record any) { t.turn.Emit(keyedJSON("a record of the key", t.Key, record)) }

// SetTimer replaces the key's timer. The zero time cancels it, as does, in OnTimer, a time that is not after Now.
func (t *Turn[S]) SetTimer(at time.Time) {
	if t.turn.Due = 0; !at.IsZero() {
		t.turn.Due = max(int64(at.Sub(time.Unix(0, 0))), 1) // unlike UnixNano, it does not wrap after the year 2262
	}
}

// Forget drops the key's state and timer at the end of the turn. A key that is never forgotten stays in memory for good.
func (t *Turn[S]) Forget() { t.forget = true }

func (a Actor[S, E]) addTo(to *config.Extensions) error {
	program, err := a.compile()
	if err == nil && slices.ContainsFunc(to.Actors, func(other *process.KeyedProcessFunction) bool { return other.Plan.Name == a.Name }) {
		err = fmt.Errorf("two actors are named %s", a.Name)
	} else if err == nil && slices.ContainsFunc(to.Actors, func(other *process.KeyedProcessFunction) bool { return other.Plan.To == program.Plan.To }) {
		err = fmt.Errorf("two actors write to %s; each needs its own topic", program.Plan.To)
	}
	to.Actors = append(to.Actors, program)
	return err
}

func (a Actor[S, E]) compile() (*process.KeyedProcessFunction, error) {
	a.To = cmp.Or(a.To, a.Name+".out")
	if err := errors.Join(log.CheckName(a.From), log.CheckName(a.To)); err != nil {
		return nil, fmt.Errorf("the actor %q: %w", a.Name, err)
	}
	switch {
	case !config.PlainName.MatchString(a.Name) || a.Name == alarm.Topic || a.Name == fleet.View:
		return nil, fmt.Errorf("the actor %q needs a name of its own, of up to 64 letters, digits, '_' and '-'", a.Name)
	case a.To == alarm.Topic || a.To == a.From || a.From == a.Name+".rejects" || a.To == a.Name+".rejects":
		return nil, fmt.Errorf("the actor %q cannot read what it writes, or write to %s or its rejects", a.Name, alarm.Topic)
	case a.OnEvent == nil:
		return nil, fmt.Errorf("the actor %q needs OnEvent", a.Name)
	}
	if err := checkStorable(reflect.TypeFor[S]()); err != nil {
		return nil, fmt.Errorf("the actor %q: %w", a.Name, err)
	}
	plan, err := plan.CompileKeyed(definition.Pipeline{
		Name: a.Name, From: a.From, To: a.To, Key: a.Key, Time: a.Time,
		Window: definition.Window{Lateness: 250 * time.Millisecond, Idle: 500 * time.Millisecond, Future: time.Minute, TimersFollowInput: true},
	}, "keyed")
	if err != nil {
		return nil, err
	}
	plan.AddInput("the event", nil)
	return &process.KeyedProcessFunction{Kind: config.ActorKind, Plan: plan, CommitEvery: 200 * time.Millisecond, ShowCommitted: true, Load: func(saved []byte) (process.State, error) {
		s := &actorState[S, E]{of: &a}
		if saved == nil {
			return s, nil
		}
		s.state = new(S)
		return s, json.Unmarshal(saved, s.state)
	}}, nil
}

// mostOverdue bounds the work of one event whose key has a timer that keeps setting itself.
const mostOverdue = 10_000

type actorState[S, E any] struct {
	of    *Actor[S, E]
	state *S     // nil if it is forgotten
	key   string // once it has had a turn
}

func (s *actorState[S, E]) Event(t *process.Turn, e *accumulator.Event) error {
	var event E
	if err := json.Unmarshal(e.Text(e.Inputs[0]), &event); err != nil {
		return err
	}
	// The shard fires timers only as it commits, which in a backlog is after events that came long after them.
	for i := 0; t.Due != 0 && t.Due <= e.Time && i < mostOverdue; i++ {
		fired := t.Due
		if s.Timer(t); t.Due <= fired {
			t.Due = 0
		}
	}
	return s.take(t, e.Time, func(turn *Turn[S]) error { return s.of.OnEvent(turn, event) })
}

func (s *actorState[S, E]) Timer(t *process.Turn) {
	if s.of.OnTimer != nil {
		_ = s.take(t, t.Due, func(turn *Turn[S]) error { s.of.OnTimer(turn); return nil })
	}
}

func (s *actorState[S, E]) take(t *process.Turn, now int64, act func(*Turn[S]) error) error {
	fresh := s.state == nil
	if fresh {
		s.state = new(S)
	}
	if s.key == "" {
		if s.key = string(rowkey.ToJSON(t.Key)); s.key[0] == '"' {
			s.key = value.ParseJSON(s.key).Text()
		}
	}
	turn := &Turn[S]{Key: s.key, Now: time.Unix(0, now).UTC(), State: s.state, turn: t}
	err := act(turn)
	if s.state = turn.State; turn.forget || (fresh && err != nil) { // or bad events would fill the memory with keys
		s.state, t.Due = nil, 0
	}
	return err
}

func (s *actorState[S, E]) Save() []byte {
	if s.state == nil {
		return nil
	}
	return keyedJSON("the state of the key", s.key, s.state)
}

func (s *actorState[S, E]) Row(key []byte) []byte {
	if s.state == nil {
		return nil
	}
	return slices.Concat([]byte(`{"key":`), rowkey.ToJSON(key), []byte(`,"state":`), s.Save(), []byte{'}'})
}
