package e2e

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"troupe/codecs/jt808"
	"troupe/codecs/teltonika"
	"troupe/internal/sim"
	"troupe/internal/testutil"

	bytesOf "encoding/binary"

	"encoding/base64"
)

// fleetNode has both listeners, at addresses that its environment gives it.
type fleetNode struct {
	*node
	jt808, teltonika string
}

const listeners = "devices:\n  jt808: {listen: '${JT808}', signals: {oil_kpa: {item: 0xE1, bytes: 2, scale: 0.5}}}\n  teltonika: {listen: '${TELTONIKA}'}\n"

func runFleet(n *node) fleetNode {
	f := fleetNode{n, testutil.FreeAddress(), testutil.FreeAddress()}
	n.Env = append(n.Env, "JT808="+f.jt808, "TELTONIKA="+f.teltonika)
	n.run()
	return f
}

// ok makes a request that must succeed, with these parts in its answer.
func (n *node) ok(method, path, body string, parts ...string) {
	n.t.Helper()
	answer := n.request(method, path, body)
	must(n.t, contains("^"+answer, append(parts, "^200 ")...))
}

func (f fleetNode) connect(address string) net.Conn {
	conn, err := f.Connect(f.t.Context(), "tcp", address)
	must(f.t, err)
	must(f.t, conn.SetDeadline(time.Now().Add(testTimeout)))
	f.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (f fleetNode) login(id, code string) (d *sim.Tracker) {
	f.t.Helper()
	waitUntil(f.t, func() error { // another node may have just stored the device
		d = sim.NewTracker(f.connect(f.jt808), id)
		return d.Call(jt808.Authenticate, []byte(code))
	})
	return d
}

// register returns the result, and the code if there is one.
func (f fleetNode) register() (byte, string) {
	d := sim.NewTracker(f.connect(f.jt808), "13800000001")
	must(f.t, d.Send(jt808.Register, append(make([]byte, 37), "PLATE-1"...)))
	answer, err := d.Receive()
	must(f.t, err)
	return answer.Body[2], string(answer.Body[3:])
}

func awaitClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the connection is still open")
	}
}

func TestATrackerFromRefusalToRemoval(t *testing.T) {
	t.Parallel()
	f := runFleet(newNode(t, listeners+"pipelines: {$P: {from: telemetry, time: time, window: {size: 1h, keep: 2h}, aggregate: {n: count()}}}"))
	if result, _ := f.register(); result != 4 {
		t.Fatalf("an unknown device got the result %d", result)
	}
	f.ok("GET", "/admin/devices/unknown", "", `"device":"13800000001"`, `"plate":"PLATE-1"`)
	f.ok("PUT", "/admin/devices/013800000001", `{"protocol":"jt808","attributes":{"name":"<b>"}}`, `"registration":"open"`)
	f.ok("GET", "/admin/devices/unknown", "", `"devices":[]`)
	_, code := f.register()
	if result, stolen := f.register(); result != 3 || stolen != "" || code == "" {
		t.Fatalf("a stranger got the result %d and the code %q, after %q", result, stolen, code)
	}
	stranger, now := sim.NewTracker(f.connect(f.jt808), "13800000001"), time.Now().Truncate(time.Second)
	if stranger.Call(jt808.Authenticate, []byte("guess")) == nil || stranger.Call(jt808.Location, sim.Location(now, 1, 1, 0, 0)) == nil {
		t.Fatal("a stranger was let in")
	}

	d := f.login("13800000001", code)
	live := sim.Location(now, 34.25, 117.2, 12.3, 90, 0xe1, 2, 1, 1)
	stored := []byte{0, 40, 1}
	for i := range 40 {
		stored = append(append(stored, 0, 28), sim.Location(now.Add(time.Duration(i-100)*time.Second), 30, 110, 0, 0)...)
	}
	must(t, d.Call(jt808.Location, sim.Location(now.Add(-time.Second), 34, 117, 0, 0)))
	for range 2 { // the second time, as if no answer had come
		for i, part := range slices.Collect(slices.Chunk(stored, 700)) {
			_, _ = d.Write(jt808.Frame{Address: jt808.AddressOf("13800000001"), ID: jt808.Batch, Total: 2, Index: uint16(i + 1), Body: part}.Append(nil))
			_, err := d.Receive()
			must(t, err)
		}
	}
	must(t, errors.Join(d.Call(jt808.Location, live), d.Call(jt808.CAN, sim.Engine(now, 1800, 91))))
	must(t, errors.Join(d.Call(jt808.Location, sim.Location(now.AddDate(3, 0, 0), 1, 1, 0, 0)), d.Call(jt808.Location, sim.Location(now.Add(time.Second), 95, 1, 0, 0))))
	old := d
	d = f.login("13800000001", code)
	awaitClosed(t, old)
	must(t, d.Call(jt808.Location, live))
	must(t, count(strings.Join(f.topic("telemetry"), ""), `"device"`, 45))
	f.awaitText("/v1/views/devices", `"lat":34.25,"lon":117.2`, `"oil_kpa":128.5`, `"rpm":1800`, `"online":true`)
	f.ok("GET", "/v1/devices/13800000001/track?from="+now.Add(-62*time.Second).UTC().Format(time.RFC3339), "", `"coordinates":[[110,30],[110,30],[117,34],[117.2,34.25]]`)
	f.ok("GET", "/admin/actors?path=/node/devices/13800000001", "", `"kind":"device"`)

	f.ok("PATCH", "/admin/devices/13800000001", `{"attributes":{"site":"north"}}`, `"registration":"closed"`)
	must(t, d.Call(jt808.Location, sim.Location(now.Add(2*time.Second), 34, 117, 0, 0)))
	f.ok("GET", "/v1/topics/telemetry", "", `"attributes":{"site":"north"}`)
	for _, model := range []string{`"model":"A"`, `"model":"B"`} {
		f.ok("PATCH", "/admin/devices/13800000001", "{"+model+"}", `"attributes":{`+model)
	}
	must(t, contains(f.request("POST", "/admin/devices/13800000001/commands?timeout=50ms", `{"type":"text","text":"你好"}`), "504"))
	must(t, contains(f.request("POST", "/admin/devices/13800000001/commands", `{"type":"codec12"}`), "400"))
	f.ok("DELETE", "/admin/devices/13800000001", "")
	awaitClosed(t, d)
	f.awaitText("/v1/views/devices", `{"rows":{}}`)
	f.ok("GET", "/metrics", "", `troupe_device_dropped_total{protocol="jt808",reason="wrong_code"} 1`, `troupe_device_reports_total{outcome="repeated"} 81`)
}

func TestTeltonikaBehindAProxyAndAConnectionThatNeverLogsIn(t *testing.T) {
	t.Parallel()
	f := runFleet(newNode(t, "devices: {jt808: {listen: '${JT808}', idle: 500ms}, teltonika: {listen: '${TELTONIKA}', proxies: [127.0.0.0/8]}}"))
	awaitClosed(t, f.connect(f.jt808))
	exchange := func(conn net.Conn, sent, want string) {
		t.Helper()
		got := make([]byte, len(want))
		_, _ = io.WriteString(conn, sent)
		if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
			t.Fatalf("got %q, want %q: %v", got, want, err)
		}
	}
	const hello = "PROXY TCP4 192.0.2.7 192.0.2.1 4000 5027\r\n\x00\x0f012345678901234"
	exchange(f.connect(f.teltonika), hello, "\x00")
	f.ok("POST", "/admin/devices", "Trackers\r\n\r\nIMEI;Protocol;Load t\r\n12345678901234;Teltonika;2,5\r\n", `"imported":1`)
	conn := f.connect(f.teltonika)
	exchange(conn, hello, "\x01")
	record := append(bytesOf.BigEndian.AppendUint64(nil, uint64(time.Now().UnixMilli())), "\x00\x00\x98\x96\x80\x01\x31\x2d\x00\x00\x01\x00\x5a\x09\x00\x0c\x00\x01\x01\xef\x01\x00\x00\x00"...)
	exchange(conn, "\xff"+string(teltonika.Packet(8, 1, record)), "\x00\x00\x00\x01")
	f.ok("GET", "/v1/topics/telemetry", "", `"lat":2,"lon":1,`, `"ignition":true`, `"attributes":{"Load t":2.5}`)
	f.awaitText("/admin/devices/012345678901234", `"address":"192.0.2.7:4000"`)
	go func() {
		_, _ = conn.Read(make([]byte, 100))
		_, _ = conn.Write(teltonika.Packet(12, 1, []byte("\x06\x00\x00\x00\x05Ver:3")))
	}()
	f.ok("POST", "/admin/devices/012345678901234/commands", `{"type":"codec12","text":"getver"}`, `"text":"Ver:3"`)
}

func TestADeviceThatAFeedAddsAndRemovesAtOnceIsGone(t *testing.T) {
	t.Parallel()
	f := runFleet(newNode(t, "devices: {jt808: {listen: '${JT808}'}, teltonika: {listen: '${TELTONIKA}'}, registry: {topic: $P.in}}"))
	f.send(`{"device":"0139","protocol":"jt808"}`, `{"device":"0139","deleted":true}`, `{"device":"7","protocol":"jt808"}`)
	f.awaitText("/admin/devices", `"device":"7"`, `"count":1}`)
}

func TestAlarmsAreRaisedOnceAcknowledgedAndDelivered(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	delivered := make(chan string, 10)
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mac := hmac.New(sha256.New, []byte("s3"))
		_, _ = fmt.Fprintf(mac, "%s.%s.%s", r.Header.Get("Webhook-Id"), r.Header.Get("Webhook-Timestamp"), body)
		if calls.Add(1) == 1 || r.Header.Get("Webhook-Signature") != "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)) {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		delivered <- string(body)
	}))
	defer hook.Close()
	n := runNode(t, counting("size: 1s, lateness: 0, idle: 200ms", "key: k")+`
alarms:
  hot: {from: $P.in, key: k, when: c > 105, for: 30s, webhook: {url: "`+hook.URL+`", secret: s3}}
  busy: {from: $P.windows, when: n > 1}
  away: {from: $P.in, key: k, outside: sites}
`)
	n.ok("PUT", "/admin/fences/sites/yard", `{"type":"Polygon","coordinates":[[[1,1],[2,1],[2,2],[1,2]]]}`)
	start := time.Now().Add(-200 * time.Second).Truncate(time.Second)
	var lines []string
	for i := range 100 {
		lines = append(lines, event(start.Add(time.Duration(i)*time.Second), `"k":"a","c":110,"lat":1.5,"lon":1.5`))
	}
	n.send(lines[:50]...)
	first := <-delivered
	n.ok("GET", "/metrics", "", "troupe_failed_duties 1")
	n.Kill()
	must(t, n.Run())
	n.send(lines[50:]...)
	n.ok("POST", "/admin/alarms/"+first[7:39]+"/ack", `{"note":"on my way"}`)
	n.awaitText("/v1/views/alarms", first[:len(first)-1]+`,"acknowledged":{`, "on my way")
	n.send(event(start.Add(100*time.Second), `"k":"a","c":90,"lat":3,"lon":3`), event(start.Add(100500*time.Millisecond), `"k":"a","lat":3,"lon":3`))
	n.awaitText("/v1/topics/alarms", first[:39]+`","alarm":"hot","key":"a","state":"cleared"`, `"alarm":"away"`, `"alarm":"busy"`)
	must(t, count(n.get("/v1/topics/alarms"), `"alarm":"hot"`, 2))

	must(t, os.WriteFile(n.Dir+"/past.jsonl", []byte(strings.Join(n.topic("$P.in"), "\n")), 0o600))
	output, err := n.cli("replay --config config.yaml --alarm hot past.jsonl")
	must(t, errors.Join(err, contains(output, "raised 1 times, for 1 keys, and cleared 1")))
}

// It has a broker of its own, since the topics of devices have fixed names, and since it stops it.
func TestDevicesAcrossNodes(t *testing.T) {
	t.Parallel()
	broker := testutil.NewKafka(t.TempDir(), testutil.QuickJVM)
	must(t, broker.Run())
	defer broker.Kill()
	c := newTroupe(t, "topics: {telemetry: {partitions: 2}}\n"+listeners+"  registry: {topic: fleet}\nalarms: {quiet: {from: telemetry, silent_for: 3s}}")
	a, b := runFleet(c.member("a", "--kafka", broker.Address)), runFleet(c.member("b", "--kafka", broker.Address))
	a.ok("POST", "/v1/topics/fleet", `{"device":7,"protocol":"jt808","auth_code":"c"}`)
	old := a.login("7", "c")
	b.awaitText("/admin/devices/7", `"node":"a"`)
	d := b.login("7", "c")
	awaitClosed(t, old)
	a.awaitText("/admin/devices/7", `"online":true,"node":"b"`)
	go func() {
		if f, err := d.Receive(); err == nil {
			_ = d.Send(jt808.Located, append(bytesOf.BigEndian.AppendUint16(nil, f.Serial), sim.Location(time.Now(), 5, 6, 0, 0)...))
		}
	}()
	a.ok("POST", "/admin/devices/7/commands", `{"type":"locate"}`, `"lat":5,"lon":6`)
	a.awaitText("/v1/views/devices", `"lat":5`, `"online":true`)
	a.ok("PUT", "/admin/limits", `{"connect":{"tenant":{"per_second":7}}}`)
	b.awaitText("/admin/limits", `"tenant":{"per_second":7,`)
	a.Stop(syscall.SIGTERM)
	b.awaitText("/v1/views/alarms", `"alarm":"quiet","key":"7"`)
	must(t, count(b.get("/v1/topics/alarms"), "quiet", 1))

	broker.Signal(syscall.SIGSTOP)
	must(t, errors.Join(d.Send(jt808.Location, sim.Location(time.Now().Add(time.Second), 1, 1, 0, 0)), d.Call(jt808.Heartbeat, nil), d.SetReadDeadline(time.Now().Add(time.Second))))
	if f, err := d.Receive(); err == nil {
		t.Fatalf("with the log away, it answered %x", f.Body)
	}
	broker.Signal(syscall.SIGCONT)
	must(t, d.SetReadDeadline(time.Now().Add(testTimeout)))
	_, err := d.Receive()
	must(t, err)
}

const chaosFleet = listeners + "topics: {telemetry: {partitions: 2}}\nalarms: {hot: {from: telemetry, when: signals.coolant_c > 105}}\n"

// driveFleet has each of some devices run hot and cold in turn, moving to another node whenever it gets no answer.
// The function that it returns stops them, and checks what is stored.
func driveFleet(t *testing.T, nodes []*node, listen string) (finish func() error) {
	const devices = 4
	ctx, stop := context.WithCancel(t.Context())
	origin, acknowledged := time.Now().Add(-10*time.Hour), make([]int, devices)
	var driving sync.WaitGroup
	for i := range devices {
		id := fmt.Sprint(i + 1)
		nodes[0].ok("PUT", "/admin/devices/"+id, `{"protocol":"jt808","auth_code":"c"}`)
		driving.Go(func() {
			for turn := i; ctx.Err() == nil; turn++ {
				time.Sleep(100 * time.Millisecond)
				conn, err := nodes[turn%len(nodes)].Connect(ctx, "tcp", listen)
				if err != nil {
					continue
				}
				d := sim.NewTracker(conn, id)
				err = errors.Join(d.SetDeadline(time.Now().Add(3*time.Second)), d.Call(jt808.Authenticate, []byte("c")))
				for ; err == nil && ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
					_ = d.SetDeadline(time.Now().Add(3 * time.Second))
					if err = d.Call(jt808.CAN, sim.Engine(origin.Add(time.Duration(acknowledged[i])*time.Second), 900, 110-acknowledged[i]/5%2*20)); err == nil {
						acknowledged[i]++
					}
				}
				_ = conn.Close()
			}
		})
	}
	return func() error {
		stop()
		driving.Wait()
		t.Logf("reports acknowledged: %v", acknowledged)
		return testutil.Await(testTimeout, func() (err error) {
			reports, alarms := nodes[0].topic("telemetry"), nodes[0].get("/v1/topics/alarms")
			for i, acked := range acknowledged {
				ids := map[string]bool{}
				for _, report := range reports {
					if strings.HasPrefix(report, fmt.Sprintf(`{"device":"%d"`, i+1)) {
						ids[report] = true
					}
				}
				if stored := len(ids); stored < acked || stored > acked+1 || acked == 0 {
					return fmt.Errorf("device %d has %d reports stored, and %d acknowledged", i+1, stored, acked)
				}
				key := fmt.Sprintf(`"key":"%d","state":`, i+1)
				err = errors.Join(err, count(alarms, key+`"raised"`, (len(ids)+9)/10), count(alarms, key+`"cleared"`, (len(ids)+4)/10))
			}
			return err
		})
	}
}

func TestRulesWithDifferentKeysSeeEverySpikeOfOneBatch(t *testing.T) {
	t.Parallel()
	n := runNode(t, `alarms: {machine: {from: $P.in, time: ts, key: k, when: c > 200}, site: {from: $P.in, time: ts, key: site, when: c > 100}}`)
	var lines []string
	for i := range 200 {
		lines = append(lines, event(time.Now().Add(time.Duration(i-300)*time.Second), fmt.Sprintf(`"k":%d,"site":"s","c":%d`, i%37, 110*(i%2))))
	}
	n.send(lines...)
	waitUntil(t, func() error { return count(n.get("/v1/topics/alarms"), `"state":"raised"`, 100) })
}
