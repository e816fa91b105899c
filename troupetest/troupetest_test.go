package troupetest

import (
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"troupe"
	"troupe/codecs/jt808"
	"troupe/codecs/tracker"
	"troupe/internal/sim"
)

var noon = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

func expect(t *testing.T, got any, want string) {
	t.Helper()
	if text := fmt.Sprint(got); !strings.Contains(text, want) {
		t.Errorf("want %s in %s", want, text)
	}
}

func TestAggregateFindsWhatWouldGoWrongOnANode(t *testing.T) {
	values := []troupe.Value{troupe.Text("a"), {}, troupe.Text("b"), troupe.Text("c")}
	_, err := Aggregate(troupe.Aggregate[string]{
		Name: "joined", Result: troupe.Text,
		Add: func(s string, v troupe.Value) string { return s + v.Text() }, Merge: func(a, b string) string { return a + b },
	}, values...)
	expect(t, err, `joined gives "abc", and`)

	type hidden struct {
		N float64 `json:"-"`
	}
	_, err = Aggregate(troupe.Aggregate[hidden]{
		Name: "hidden", Result: func(s hidden) troupe.Value { return troupe.Number(s.N) },
		Add: func(s hidden, _ troupe.Value) hidden { return hidden{s.N + 1} }, Merge: func(a, b hidden) hidden { return hidden{a.N + b.N} },
	}, values...)
	expect(t, err, "hidden gives 3, and 0")

	type set = map[string]bool
	merge := func(into, from set) set {
		if into == nil {
			return from
		}
		maps.Copy(into, from)
		return into
	}
	_, err = Aggregate(troupe.Aggregate[set]{
		Name: "kinds", Result: func(s set) troupe.Value { return troupe.Number(float64(len(s))) },
		Add: func(s set, v troupe.Value) set { return merge(s, set{v.Text(): true}) }, Merge: merge,
	}, values...)
	expect(t, err, "share memory")
}

func TestReplayNamesAMalformedEvent(t *testing.T) {
	config, err := troupe.ParseConfig("test", []byte("pipelines: {p: {from: in, time: ts, window: {size: 1m}, aggregate: {n: count()}}}"))
	if err != nil {
		t.Fatal(err)
	}
	rows, err := Replay(config, "", `{"ts":1798761600} {"ts":"soon"}`)
	expect(t, rows, `"n":1`)
	expect(t, err, "event 2 is malformed")
}

type ping struct {
	Host any
	At   time.Time
	Wait time.Duration
}

func watchdog(t *testing.T) *Actor[int, ping] {
	a, err := NewActor(troupe.Actor[int, ping]{
		Name: "watchdog", From: "pings", Key: []string{"host"}, Time: "at",
		OnEvent: func(turn *troupe.Turn[int], p ping) error {
			if p.Wait < 0 {
				return errors.New("it cannot wait")
			}
			*turn.State++
			turn.SetTimer(turn.Now.Add(p.Wait))
			return nil
		},
		OnTimer: func(turn *troupe.Turn[int]) { turn.Emit(turn.Key + " " + turn.Now.Format(time.TimeOnly)) },
	}, noon)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func TestATimerInABacklogFiresBeforeTheKeysLaterEvent(t *testing.T) {
	a := watchdog(t)
	a.Send(ping{"a", noon.Add(-time.Hour), time.Minute}, ping{"a", noon, time.Minute})
	expect(t, a.Output(), `["a 11:01:00"]`)
	a.Advance(time.Minute)
	expect(t, a.Output(), `["a 12:01:00"]`)
}

func TestATimerCenturiesAheadDoesNotFire(t *testing.T) {
	a := watchdog(t)
	a.Send(ping{7, noon, 290 * 365 * 24 * time.Hour})
	if a.Advance(time.Hour); a.Output() != nil || *a.State("7") != 1 {
		t.Fatal("it has fired")
	}
}

func TestEventsThatAnActorCannotUseAreSetAside(t *testing.T) {
	a := watchdog(t)
	a.Send(ping{"a", noon, -1})
	a.SendJSON(`{"host":"b","at":"2027-01-02T12:00:00Z","wait":"long"}`, `[1]`)
	rejects := a.Rejects()
	expect(t, len(rejects), "3")
	expect(t, rejects, "malformed: it cannot wait")
	expect(t, rejects, "cannot unmarshal string")
	expect(t, a.State("a"), "<nil>")
	expect(t, a.State("b"), "<nil>")
}

func TestADeviceRegistersReportsAndObeys(t *testing.T) {
	d := NewDevice(troupe.Protocol{Name: "jt808", New: jt808.New}, noon, map[string]string{"13900000001": ""})
	frames := sim.NewTracker(nil, "13900000001")
	send := func(id uint16, body []byte) (received []byte) {
		for piece := range slices.Chunk(frames.Frame(id, body), 5) {
			more, err := d.Send(piece)
			if err != nil {
				t.Fatal(err)
			}
			received = append(received, more...)
		}
		return received
	}
	registered := send(jt808.Register, nil)
	expect(t, string(registered), d.Registry["13900000001"])
	send(jt808.Authenticate, []byte(d.Registry["13900000001"]))

	location := sim.Location(noon, 31.25, 121.5, 0, 0)
	if d.StorageDown = true; send(jt808.Location, location) != nil || d.Reports != nil {
		t.Fatal("a report that was not stored was acknowledged")
	}
	d.StorageDown = false
	expect(t, hex.EncodeToString(send(jt808.Location, location)), "7e8001")
	expect(t, d.Reports, `"lat":31.25,"lon":121.5`)

	asked, err := d.Command(tracker.Command{Type: "locate"})
	if err != nil {
		t.Fatal(err)
	}
	new(jt808.Splitter).Split(asked, func(f jt808.Frame, _ error) {
		send(jt808.Located, append([]byte{byte(f.Serial >> 8), byte(f.Serial)}, location...))
	})
	expect(t, string(d.Answer.Report), `"lat":31.25`)
}

func TestAnActorIsHeldToWhatKafkaTakes(t *testing.T) {
	for want, act := range map[string]func(*troupe.Turn[any]){
		`a record of the key "h1" has 1000004 bytes`:              func(turn *troupe.Turn[any]) { turn.Emit(strings.Repeat("x", 1e6)) },
		`the state of the key "h1" has 1000004 bytes`:             func(turn *troupe.Turn[any]) { *turn.State = strings.Repeat("x", 1e6) },
		`the state of the key "h1": json: unsupported value: NaN`: func(turn *troupe.Turn[any]) { *turn.State = math.NaN() },
	} {
		a, _ := NewActor(troupe.Actor[any, ping]{
			Name: "a", From: "pings", Key: []string{"host"}, OnEvent: func(turn *troupe.Turn[any], _ ping) error { act(turn); return nil },
		}, noon)
		func() {
			defer func() { expect(t, recover(), want) }()
			a.SendJSON(`{"host":"h1"}`)
		}()
	}
}
