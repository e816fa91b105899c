package troupetest

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"troupe"
	"troupe/codecs/event"
	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/engine/eventtime"
	"troupe/engine/exchange"
	"troupe/engine/replay"
	"troupe/internal/bridge"
)

// Aggregate returns the result for some values, as JSON. It also computes that as a cluster might: shuffled, in parts
// that are stored, loaded and merged. It returns an error if any of those ways gives another result.
func Aggregate[S any](a troupe.Aggregate[S], values ...troupe.Value) (string, error) {
	const ways = 50
	if _, err := troupe.ParseConfig("", nil, a); err != nil {
		return "", err
	}
	fold := func(state S, values []troupe.Value) S {
		for _, v := range values {
			state = a.Add(state, v)
		}
		return state
	}
	show := func(state S) string { return string(a.Result(state).AppendJSON(nil)) }
	var zero S
	values = slices.DeleteFunc(slices.Clone(values), func(v troupe.Value) bool { return v.Kind() == value.Null })
	want, random := show(fold(zero, values)), rand.New(rand.NewPCG(1, 1))
	for range ways {
		random.Shuffle(len(values), func(i, j int) { values[i], values[j] = values[j], values[i] })
		whole := zero
		for some := range slices.Chunk(values, 1+random.IntN(len(values)+1)) {
			var part S
			saved, err := json.Marshal(new(fold(zero, some)))
			if err = errors.Join(err, json.Unmarshal(saved, &part)); err != nil {
				return want, fmt.Errorf("the state of %s cannot be stored as JSON: %w", a.Name, err)
			}
			whole = a.Merge(whole, part)
			before := show(whole)
			if fold(part, values); show(whole) != before {
				return want, fmt.Errorf("the Merge of %s lets its result share memory with `from`", a.Name)
			}
		}
		if got := show(whole); got != want {
			return want, fmt.Errorf("%s gives %s, and %s when the values are shuffled, split, stored and merged", a.Name, want, got)
		}
	}
	return want, nil
}

// Replay returns the rows of a pipeline for events in JSON, JSON Lines or CSV, as `troupe replay` does.
// The name may be empty if the configuration has one pipeline. A malformed event is an error.
func Replay(config troupe.Config, pipeline, events string) (rows []string, err error) {
	plan, err := bridge.UnwrapConfig(config).Pipeline(pipeline)
	if err != nil {
		return nil, err
	}
	records, err := event.Split([]byte(events))
	if err != nil {
		return nil, err
	}
	var faults []error
	run := replay.New(plan, replay.Options{WholeFrom: eventtime.Never, Reject: func(entry stored.Entry) {
		var reject exchange.Reject
		if json.Unmarshal(entry.Value, &reject) == nil && reject.Reason == stored.Reason_malformed.String() {
			faults = append(faults, fmt.Errorf("event %d is malformed: %s", reject.Offset+1, reject.Detail))
		}
	}})
	for offset, record := range records {
		run.Add(0, int64(offset), eventtime.Forever, stored.Entry{Value: record}, nil)
	}
	_, err = run.Finish(func(row stored.Entry) error {
		rows = append(rows, string(row.Value))
		return nil
	})
	return rows, errors.Join(append(faults, err)...)
}
