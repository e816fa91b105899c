package troupe_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/jpeg"
	"io"
	"log/slog"
	"math"
	"math/big"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"troupe"
	"troupe/client"
	"troupe/codecs/tracker"
	"troupe/internal/testutil"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// embedded is a node as a program has it.
type embedded struct {
	*troupe.Node
	t    *testing.T
	api  *client.Client
	stop func()
}

func parse(t *testing.T, text string, extensions ...troupe.Extension) troupe.Config {
	config, err := troupe.ParseConfig("test", []byte(text), extensions...)
	must(t, err)
	return config
}

func optionsFor(data string) troupe.Options {
	return troupe.Options{Listen: "127.0.0.1:0", Name: "test", Data: data, Logger: slog.New(slog.DiscardHandler)}
}

func newNode(t *testing.T, data, text string, extensions ...troupe.Extension) *troupe.Node {
	node, err := troupe.New(parse(t, text, extensions...), optionsFor(data))
	must(t, err)
	return node
}

func embed(t *testing.T, data, text string, extensions ...troupe.Extension) embedded {
	return serve(t, newNode(t, data, text, extensions...))
}

func serve(t *testing.T, node *troupe.Node) embedded {
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- node.Run(ctx) }()
	stop := sync.OnceFunc(func() { cancel(); must(t, <-stopped) })
	t.Cleanup(stop)
	patient, giveUp := context.WithTimeout(ctx, time.Minute)
	defer giveUp()
	must(t, node.AwaitReady(patient))
	return embedded{node, t, client.New(node.URL()), stop}
}

func (e embedded) publish(topic, format string, args ...any) {
	e.t.Helper()
	_, err := e.Publish(e.t.Context(), topic, fmt.Appendf(nil, format, args...))
	must(e.t, err)
}

func (e embedded) call(method, path, body string) (string, error) {
	response, err := e.api.Do(e.t.Context(), method, path, []byte(body))
	if err != nil {
		return "", err
	}
	defer response.Close()
	answer, err := io.ReadAll(response)
	return string(answer), err
}

// await returns the first answer that has all the parts.
func (e embedded) await(path string, parts ...string) (answer string) {
	e.t.Helper()
	must(e.t, testutil.Await(time.Minute, func() (err error) {
		if answer, err = e.call(http.MethodGet, path, ""); err == nil && slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(answer, part) }) {
			return fmt.Errorf("%s does not have all of %q: %s", path, parts, answer)
		}
		return err
	}))
	return answer
}

func TestAnAddedAggregateKeepsItsStateAcrossARestart(t *testing.T) {
	t.Parallel()
	const config = "pipelines: {fruit: {from: orders, time: ts, key: shop, window: {size: 2m, every: 1m, idle: 100ms}, aggregate: {name: longest(item), n: count()}}}"
	data, at := t.TempDir(), time.Now().Add(-time.Hour).Truncate(time.Minute).Unix()
	node := embed(t, data, config, longest)
	node.publish("orders", `{"ts":%d,"shop":1,"item":"quince"} {"ts":%[1]d,"shop":1} {"ts":%d,"shop":1,"item":"fig"}`, at, at+60)
	node.await("/v1/topics/fruit.windows", `"name":"quince","n":3`, `"name":"fig","n":1`)
	node.stop()
	node = embed(t, data, config, longest)
	node.publish("orders", `{"ts":%d,"shop":1,"item":"plum"}`, at+61)
	node.await("/v1/topics/fruit.windows", `"name":"quince","n":4`, `"name":"plum","n":2`)
}

func TestAnActorTakesEachEventOnceAcrossPanicsAndARestart(t *testing.T) {
	t.Parallel()
	type deposit struct {
		Amount int
		Close  time.Time
	}
	var eventPanicked, timerPanicked atomic.Bool
	accounts := troupe.Actor[int, deposit]{
		Name: "accounts", From: "deposits", Key: []string{"account"}, Time: "ts",
		OnEvent: func(turn *troupe.Turn[int], d deposit) error {
			if d.Amount < 0 {
				return errors.New("no withdrawals")
			}
			*turn.State += d.Amount
			turn.Emit(fmt.Sprint(turn.Key, "=", *turn.State))
			if turn.SetTimer(d.Close); d.Amount == 4 && !eventPanicked.Swap(true) {
				panic("after the state has changed")
			}
			return nil
		},
		OnTimer: func(turn *troupe.Turn[int]) {
			if turn.Emit(fmt.Sprint(turn.Key, ":closed:", *turn.State)); !timerPanicked.Swap(true) {
				panic("after a record was emitted")
			}
			turn.Forget()
		},
	}
	data, now := t.TempDir(), time.Now()
	node := embed(t, data, "", accounts)
	// The timer is too far off for the clock. It is an event after the restart that passes it.
	node.publish("deposits", "ts,account,amount,close\n%d,a,1,\n%[1]d,b,8,\n%[1]d,a,2,\n%[1]d,a,-1,\n%[1]d,a,4,%s\n", now.UnixMilli(), now.Add(50*time.Second).Format(time.RFC3339))
	node.await("/v1/views/accounts", `{"key":"a","state":7}`, `{"key":"b","state":8}`)
	node.stop()
	node = embed(t, data, "", accounts)
	node.publish("deposits", `{"ts":%d,"account":"b","amount":16} {"ts":%[1]d,"account":"a","amount":32}`, now.Add(55*time.Second).UnixMilli())
	output := strings.Fields(node.await("/v1/topics/accounts.out", "a=32", "b=24"))
	if slices.Sort(output); strings.Join(output, " ") != `"a:closed:7" "a=1" "a=3" "a=32" "a=7" "b=24" "b=8"` || !eventPanicked.Load() || !timerPanicked.Load() {
		t.Fatal(output, eventPanicked.Load(), timerPanicked.Load())
	}
	node.await("/v1/views/accounts", `{"key":"a","state":32}`, `{"key":"b","state":24}`)
	node.await("/admin/pipelines/accounts", `"read":7`, `"counted":6`)
	if rejects := node.await("/v1/topics/accounts.rejects", "no withdrawals"); strings.Count(rejects, "\n") != 1 {
		t.Fatal(rejects)
	}
}

func TestAnActorsTimerFiresOnAQuietTopic(t *testing.T) {
	t.Parallel()
	impatient := carts
	impatient.OnEvent = func(turn *troupe.Turn[cart], _ click) error {
		turn.SetTimer(turn.Now.Add(100 * time.Millisecond))
		return nil
	}
	node := embed(t, t.TempDir(), "", impatient)
	node.publish("clicks", `{"user":"u1"}`)
	node.await("/v1/topics/abandoned", `"user":"u1"`)
}

func TestAnAddedDetectorAnswersFramesAndOutlivesItsFaults(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	moody := troupe.Detector{Kind: "Moody", Detect: func(frame image.Image) ([]troupe.Detection, error) {
		switch calls.Add(1) {
		case 1:
			panic("a bug")
		case 2:
			return nil, errors.New("too dark")
		case 3:
			return []troupe.Detection{{Confidence: float32(math.NaN())}}, nil
		}
		return lamp.Detect(frame)
	}}
	node := embed(t, t.TempDir(), "video: {detectors: {lamps: {kind: moody}}}", moody)
	socket, err := node.api.DialStream(t.Context(), "yard", nil)
	must(t, err)
	defer socket.Close()
	must(t, socket.SetDeadline(time.Now().Add(time.Minute)))
	var frame bytes.Buffer
	must(t, jpeg.Encode(&frame, night(image.Rect(16, 8, 40, 24)), nil))
	go func() { // a busy node skips frames, so one for each answer would not do
		for socket.SendJPEG(frame.Bytes()) == nil {
			time.Sleep(50 * time.Millisecond)
		}
	}()
	for _, want := range []string{"panicked", "too dark", "confidence NaN", `"objectType":"lamp","confidence":1,"boundingBox":[16,8,40,24]`} {
		if answer, err := socket.ReceiveRaw(); !bytes.Contains(answer, []byte(want)) {
			t.Fatalf("want %s: %s, %v", want, answer, err)
		}
	}
	node.await("/v1/topics/detections", `"streamId":"yard","detector":"lamps"`)
}

func TestAnAddedProtocolGetsTheRegistryStorageAndCommands(t *testing.T) {
	t.Parallel()
	node := embed(t, t.TempDir(), "devices: {lines: {listen: '127.0.0.1:0'}}", lines)
	_, err := node.call(http.MethodPost, "/admin/devices", "device,auth_code,site\ncrane-1,0012,north\n")
	must(t, err)
	connect := func(says string) (net.Conn, *bufio.Reader) {
		conn, err := net.Dial("tcp", node.DeviceAddress("lines"))
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		_, err = io.WriteString(conn, says)
		must(t, err)
		return conn, bufio.NewReader(conn)
	}
	_, stranger := connect("HELLO crane-1 12\nAT 1 1\n")
	if line, err := stranger.ReadString('\n'); !errors.Is(err, io.EOF) {
		t.Fatalf("a wrong code got %q, %v", line, err)
	}
	conn, crane := connect("HELLO crane-1 0012\nAT 54.5 25.25\n")
	if line, err := crane.ReadString('\n'); line != "OK\n" {
		t.Fatal(line, err)
	}
	if stored, err := node.call(http.MethodGet, "/v1/topics/"+tracker.Topic, ""); strings.Count(stored, "\n") != 1 || !strings.Contains(stored, `"attributes":{"site":"north"}`) {
		t.Fatal(stored, err)
	}
	node.await("/v1/views/devices", `"lat":54.5`, `"online":true`)
	go func() {
		line, _ := crane.ReadString('\n')
		_, _ = io.WriteString(conn, "SAY "+strings.ToUpper(line))
	}()
	if answer, err := node.call(http.MethodPost, "/admin/devices/crane-1/commands", `{"type":"text","text":"hello"}`); !strings.Contains(answer, `"text":"HELLO"`) {
		t.Fatal(answer, err)
	}
}

func TestAwaitReadyReturnsWhyANodeCouldNotStart(t *testing.T) {
	t.Parallel()
	node := newNode(t, t.TempDir(), "video: {detectors: {d: {kind: external}}}")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	failure := node.Run(ctx)
	if err := node.AwaitReady(ctx); failure == nil || !errors.Is(err, failure) {
		t.Fatalf("Run returned %v, and AwaitReady %v", failure, err)
	}
}

func TestExtensionsThatCouldNotWorkAreRefused(t *testing.T) {
	aggregate := func(name string) troupe.Extension { a := longest; a.Name = name; return a }
	actor := func(name, to string) troupe.Extension { a := carts; a.Name, a.To = name, to; return a }
	for i, c := range []struct {
		added troupe.Extension
		want  string
	}{
		{aggregate("SUM"), "a name of its own"},
		{aggregate("abs"), "a name of its own"},
		{aggregate("Longest"), "a name of its own"},
		{aggregate("long-est"), "letters, digits and '_'"},
		{troupe.Detector{Kind: "motion", Detect: lamp.Detect}, "a kind of its own"},
		{lamp, "a kind of its own"},
		{troupe.Protocol{Name: "jt808", New: lines.New}, "a name of its own"},
		{carts, "two actors"},
		{actor("twin", carts.To), "two actors write to"},
		{troupe.Actor[map[string]big.Int, any]{Name: "a", From: "in", OnEvent: func(*troupe.Turn[map[string]big.Int], any) error { return nil }}, "big.Int"},
		{troupe.Actor[map[string][]struct{ count int }, any]{Name: "a", From: "in", OnEvent: func(*troupe.Turn[map[string][]struct{ count int }], any) error { return nil }}, "lose the field count"},
		{actor("loop", "clicks"), "cannot read what it writes"},
		{actor("sales", ""), "an actor has this name"},
		{actor("other", "sales.windows"), "each pipeline needs its own topic"},
	} {
		const config = "pipelines: {sales: {from: orders, time: ts, window: {size: 1m}, aggregate: {n: count()}}}"
		if _, err := troupe.ParseConfig("test", []byte(config), longest, lamp, carts, c.added); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("case %d: want %q, got %v", i, c.want, err)
		}
	}
}

func TestAnActorsTimersFollowTheInputDuringABackfill(t *testing.T) {
	visits := troupe.Actor[int, any]{
		Name: "visits", From: "clicks", Key: []string{"user"}, Time: "ts",
		OnEvent: func(turn *troupe.Turn[int], _ any) error {
			*turn.State++
			turn.SetTimer(turn.Now.Add(30 * time.Minute))
			return nil
		},
		OnTimer: func(turn *troupe.Turn[int]) {
			turn.Emit(fmt.Sprint("clicks=", *turn.State))
			turn.Forget()
		},
	}
	node, start := embed(t, t.TempDir(), "", visits), time.Now().Add(-24*time.Hour)
	node.publish("clicks", `{"ts":%d,"user":"a"}`, start.UnixMilli())
	node.await("/v1/views/visits", `"state":1`)
	time.Sleep(1500 * time.Millisecond) // the pause is the input under test
	node.publish("clicks", `{"ts":%d,"user":"a"} {"ts":%d,"user":"a"}`, start.Add(time.Minute).UnixMilli(), start.Add(time.Hour).UnixMilli())
	if output := node.await("/v1/topics/visits.out", "clicks="); !strings.HasPrefix(output, `"clicks=2"`) {
		t.Fatal(output)
	}
	if _, err := node.Publish(t.Context(), "visits.out", []byte(`{}`)); err == nil || !strings.Contains(err.Error(), "written by the actor visits") {
		t.Fatalf("publishing to the actor's output gives %v", err)
	}
}
