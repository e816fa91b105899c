package alarm

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"troupe/engine/definition"
	"troupe/engine/eventtime"
	"troupe/engine/geofence"
	"troupe/engine/replay"
	"troupe/engine/state"
)

var epoch = time.Date(2027, 1, 2, 8, 0, 0, 0, time.UTC)

type run struct {
	*replay.Keyed
	t      *testing.T
	offset int64
}

func start(t *testing.T, rule Rule) *run {
	rule.Input = definition.Pipeline{Name: "a", From: "telemetry", Key: []string{"device"}, Time: "time"}
	rule.Lat, rule.Lon = "lat", "lon"
	program, err := Compile(rule, false)
	if err != nil {
		t.Fatal(err)
	}
	return &run{Keyed: replay.NewKeyed(program, state.Options{}), t: t}
}

func at(second int) time.Time { return epoch.Add(time.Duration(second) * time.Second) }

// read adds a reading of each second in [from, to].
func (r *run) read(from, to int, fields string) {
	for second := from; second <= to; second++ {
		r.offset++
		r.Add(r.offset, at(second).UnixNano(), fmt.Appendf(nil, `{"device":"d","time":%q,%s}`, at(second).Format(time.RFC3339), fields))
	}
}

func (r *run) restart(second int) {
	r.Advance(eventtime.Never)
	if err := r.Restart(at(second)); err != nil {
		r.t.Fatal(err)
	}
}

// expect takes the records since the last call, as in "raised 30 cleared 45".
func (r *run) expect(want string) {
	r.t.Helper()
	var got []string
	for _, entry := range r.Output {
		var a Record
		_ = json.Unmarshal(entry.Value, &a)
		got = append(got, fmt.Sprint(a.State, " ", a.Time.Sub(epoch).Seconds()))
	}
	if r.Output = nil; strings.Join(got, " ") != want || r.Rejects != nil {
		r.t.Fatalf("got %q, want %q; set aside: %s", got, want, r.Rejects)
	}
}

func (r *run) expectLate(count int) {
	r.t.Helper()
	if actual := strings.Count(fmt.Sprintf("%s", r.Rejects), `"reason":"late"`); actual != count || len(r.Rejects) != count {
		r.t.Fatalf("expected %d late records; set aside: %s", count, r.Rejects)
	}
	r.Rejects = nil
}

func TestAConditionMustLastAndClearsOnlyWhenToldTo(t *testing.T) {
	r := start(t, Rule{When: "s.c > 105 and s.on", ClearWhen: "s.c < 100", For: 30 * time.Second})
	r.read(0, 20, `"s":{"c":106,"on":true}`)
	r.read(21, 21, `"s":{"c":104,"on":true}`)
	r.read(22, 40, `"s":{"c":106,"on":true}`)
	r.read(41, 41, `"s":{"on":true}`) // a report with no temperature says nothing of it
	r.read(5, 5, `"s":{"c":20}`)      // nor does a stored one
	r.read(42, 42, `"s":{"c":20},"suspect":"position"`)
	r.restart(42)
	r.read(43, 90, `"s":{"c":106,"on":true}`)
	raised := string(r.Rows()[0].Value)
	r.restart(90)
	r.read(91, 140, `"s":{"c":106,"on":true}`)
	r.read(141, 150, `"s":{"c":102,"on":true}`)
	r.read(151, 152, `"s":{"c":99}`)
	if id := raised[:40]; !strings.HasPrefix(string(r.Output[len(r.Output)-1].Value), id) || r.Rows() != nil {
		t.Errorf("%s is not cleared: %s", raised, r.Output)
	}
	r.expectLate(1)
	r.expect("raised 52 cleared 151")
}

func position(metresEast float64) string {
	return fmt.Sprintf(`"valid":true,"lat":0.005,"lon":%f`, 0.01+metresEast/111_195)
}

func site(t *testing.T) *geofence.Set {
	fences, err := geofence.Parse([]byte(`{"type":"FeatureCollection","features":[
		{"type":"Feature","id":"site","geometry":{"type":"Polygon","coordinates":[[[0,0],[0.01,0],[0.01,0.01],[0,0.01]],[[0.002,0.002],[0.004,0.002],[0.004,0.008],[0.002,0.008]]]}},
		{"type":"Feature","properties":{"name":"tank","radius_m":100},"geometry":{"type":"Point","coordinates":[0.02,0.005]}}]}`))
	if err != nil {
		t.Fatal(err)
	}
	set := &geofence.Set{}
	for _, f := range fences {
		set.Put(f.ID, f)
	}
	return set
}

func TestAParkedMachineDoesNotCryWolf(t *testing.T) {
	r := start(t, Rule{Fences: site(t), Margin: 20, For: 30 * time.Second})
	for second := range 200 {
		r.read(second, second, position(map[bool]float64{true: 300, false: float64(5 - second/50%2*10)}[second == 120]))
	}
	r.read(10, 90, position(5000))
	r.read(200, 260, `"valid":false,"lat":5,"lon":5`)
	r.read(261, 300, position(1112)) // in the circle
	r.expect("")
	r.read(301, 360, position(200))
	r.read(361, 400, position(5))
	r.Advance(eventtime.Never)
	r.expectLate(81)
	r.expect("raised 331")
	r.read(401, 401, position(-5))
	r.read(402, 440, position(-780)) // in the hole
	r.expect("cleared 401 raised 432")
}

func TestInsideNamesTheFence(t *testing.T) {
	r := start(t, Rule{Fences: site(t), Inside: true, Margin: 20})
	r.read(0, 0, position(-5))
	r.read(1, 1, position(1112))
	if r.read(2, 2, position(1112+90)); !strings.Contains(string(r.Output[0].Value), `"fence":"tank","lat":0.005`) {
		t.Errorf("%s", r.Output)
	}
	r.read(3, 3, position(1112+110))
	r.expect("raised 1 cleared 3")
}

func TestSilenceFiresOnceAndNotForTheNodesOwnAbsence(t *testing.T) {
	r := start(t, Rule{SilentFor: time.Minute})
	r.read(0, 0, `"suspect":"time"`)
	r.Advance(at(59).UnixNano())
	r.expect("")
	r.Advance(at(61).UnixNano())
	r.restart(62)
	r.Advance(at(500).UnixNano())
	r.read(600, 600, `"n":1`)
	r.read(700, 700, `"n":1`) // a gap in a backlog
	r.expect("raised 60 cleared 600 raised 660 cleared 700")
	r.restart(5000)
	r.Advance(at(5030).UnixNano())
	r.read(5040, 5040, `"n":1`)
	r.expect("")
}

func TestARuleOnResultsFollowsRevisions(t *testing.T) {
	r := start(t, Rule{When: "n > 5", Revisable: time.Hour})
	r.read(1, 1, `"n":1`)
	r.read(2, 2, `"n":9`)
	r.read(2, 2, `"n":8`)
	r.expect("raised 2")
	r.read(2, 2, `"n":null,"retracted":true`)
	r.restart(3)
	r.read(3, 3, `"n":1`)
	r.expect("cleared 2")
	r.read(1, 1, `"n":7`)
	r.read(1, 1, `"n":6`)
	r.expect("raised 1 cleared 3")
}

func TestTestsAreDecidedByDifferentReports(t *testing.T) {
	for _, when := range []string{"coolant > 105 and ignition", "coolant > 105 or speed > 80"} {
		r := start(t, Rule{When: when, For: 3 * time.Second})
		for second := 0; second < 10; second += 2 {
			r.read(second, second, `"ignition":true,"speed":5`)
			r.read(second+1, second+1, `"coolant":110`)
		}
		r.read(10, 10, `"coolant":90`)
		r.expect("raised 4 cleared 10")
	}
}

func TestTextThatLooksLikeNullIsOnlyText(t *testing.T) {
	for when, want := range map[string]string{`code != "null"`: "", `code != "??"`: "", `code == null`: "raised 0", `(code ?? 1) > 0`: "raised 0"} {
		r := start(t, Rule{When: when})
		r.read(0, 0, `"speed":5`)
		r.expect(want)
	}
}

func TestARemovedDevicesAlarmClearsThoughAReportWasOnItsWay(t *testing.T) {
	listed := true
	r := start(t, Rule{When: "c > 1", Listed: func([]byte) bool { return listed }})
	r.read(0, 0, `"c":2`)
	listed = false
	r.read(1, 1, `"c":2`)
	r.Advance(at(100).UnixNano())
	r.expect("raised 0 cleared 61")
}
