// Package troupetest drives a program's extensions with a fake clock, and with no node, broker or socket.
package troupetest

import (
	"encoding/json"
	"time"

	"troupe"
	"troupe/codecs/stored"
	"troupe/engine/exchange"
	"troupe/engine/replay"
	"troupe/engine/state"
	"troupe/internal/bridge"
)

// Actor runs a troupe.Actor on a node's own shard. It commits after each call.
type Actor[S, E any] struct {
	stage  *replay.Keyed
	now    time.Time
	offset int64
}

// NewActor returns an actor with no state, and a clock that stands at a time.
func NewActor[S, E any](actor troupe.Actor[S, E], now time.Time) (*Actor[S, E], error) {
	added, err := bridge.CompileExtension(actor)
	if err != nil {
		return nil, err
	}
	return &Actor[S, E]{stage: replay.NewKeyed(added.Actors[0], state.Options{}), now: now}, nil
}

// Now returns the clock's time.
func (a *Actor[S, E]) Now() time.Time { return a.now }

// Send has events arrive now. It panics if one cannot be written as JSON.
func (a *Actor[S, E]) Send(events ...E) {
	records := make([]string, len(events))
	for i, event := range events {
		record, err := json.Marshal(event)
		if err != nil {
			panic(err)
		}
		records[i] = string(record)
	}
	a.SendJSON(records...)
}

// SendJSON is Send for records as they are, which need not fit E.
func (a *Actor[S, E]) SendJSON(records ...string) {
	for _, record := range records {
		a.stage.Add(a.offset, a.now.UnixNano(), []byte(record))
		a.offset++
	}
	a.Advance(0)
}

// Advance moves the clock on, and fires the timers that are then due.
func (a *Actor[S, E]) Advance(d time.Duration) {
	a.now = a.now.Add(d)
	a.stage.Advance(a.now.UnixNano())
}

// Restart drops all that is in memory and loads what was stored, so a field that JSON leaves out is lost, as on a node.
func (a *Actor[S, E]) Restart() error { return a.stage.Restart(a.now) }

// State returns the state of a key, which is written as in Turn.Key, or nil if it has none.
func (a *Actor[S, E]) State(key string) *S {
	for _, entry := range a.stage.Rows() {
		var row struct {
			Key   json.RawMessage
			State *S
		}
		if json.Unmarshal(entry.Value, &row) != nil {
			continue
		}
		name := string(row.Key)
		if _ = json.Unmarshal(row.Key, &name); name == key { // only text changes it
			return row.State
		}
	}
	return nil
}

// Output returns the records that were emitted since the last call.
func (a *Actor[S, E]) Output() []string { return drain(&a.stage.Output) }

// Rejects returns why events were rejected since the last call.
func (a *Actor[S, E]) Rejects() (causes []string) {
	for _, record := range drain(&a.stage.Rejects) {
		causes = append(causes, cause([]byte(record)))
	}
	return causes
}

func cause(record []byte) string {
	var reject exchange.Reject
	_ = json.Unmarshal(record, &reject) // the engine wrote it
	return reject.Reason + ": " + reject.Detail
}

func drain(entries *[]stored.Entry) (values []string) {
	for _, entry := range *entries {
		values = append(values, string(entry.Value))
	}
	*entries = nil
	return values
}
