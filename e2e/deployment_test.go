package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"troupe/codecs/jt808"
	"troupe/internal/sim"
	"troupe/internal/testutil"
)

// deployment is a node with some of each kind of state, for the tests that carry state from one place to another.
type deployment struct {
	*node
	devices string
}

const (
	format1     = "testdata/format1/"
	plantDevice = "13800000001"
)

var plantMinute = time.Date(2025, 3, 1, 12, 0, 0, 0, time.UTC)

func newDeployment(t *testing.T, flags ...string) deployment {
	config, err := os.ReadFile(format1 + "config.yaml")
	must(t, err)
	p := deployment{newNode(t, string(config), append(flags, "--name", "plant")...), testutil.FreeAddress()}
	p.Env = []string{"DEVICES=" + p.devices}
	return p
}

// ownBroker is for a test that changes what all nodes on a broker share, such as the limits.
func ownBroker(t *testing.T) string {
	own := testutil.NewKafka(filepath.Join(t.TempDir(), "kafka"), testutil.QuickJVM)
	err := own.Run()
	t.Cleanup(own.Kill)
	must(t, err)
	return own.Address
}

// succeeds runs a command that must work, and print these.
func (n *node) succeeds(line string, parts ...string) {
	n.t.Helper()
	output, err := n.cli(line)
	if err != nil {
		n.t.Fatalf("%s: %v: %s", line, err, output)
	}
	must(n.t, contains(output, parts...))
}

// refuses runs a command that must fail, and print these.
func (n *node) refuses(line string, parts ...string) {
	n.t.Helper()
	output, err := n.cli(line)
	if err == nil {
		n.t.Fatalf("%s has succeeded: %s", line, output)
	}
	must(n.t, contains(output, parts...))
}

func (p deployment) change(method, path string, body ...string) {
	p.t.Helper()
	if answer := p.request(method, path, strings.Join(body, "\n")); !strings.HasPrefix(answer, "200 ") {
		p.t.Fatal(answer)
	}
}

func (p deployment) publish(topic string, second int, fields string) {
	p.t.Helper()
	p.change(http.MethodPost, "/v1/topics/"+topic, event(plantMinute.Add(time.Duration(second)*time.Second), fields))
}

// report logs the device in, and sends a position.
func (p deployment) report(code string, second int, lat float64) error {
	conn, err := net.Dial("tcp", p.devices)
	must(p.t, err)
	defer conn.Close()
	must(p.t, conn.SetDeadline(time.Now().Add(testTimeout)))
	device := sim.NewTracker(conn, plantDevice)
	if err := device.Call(jt808.Authenticate, []byte(code)); err != nil {
		return err
	}
	return device.Call(jt808.Location, sim.Location(plantMinute.Add(time.Duration(second)*time.Second), lat, 117, 0, 0))
}

func (p deployment) fill() {
	p.change(http.MethodPut, "/admin/limits", `{"publish":{"node":{"per_second":12345}}}`)
	p.change(http.MethodPut, "/admin/fences/sites/depot", `{"type":"Polygon","coordinates":[[[116,33],[118,33],[118,35],[116,35]]]}`)
	p.change(http.MethodPut, "/admin/devices/"+plantDevice, `{"protocol":"jt808","auth_code":"right","attributes":{"name":"Crane"}}`)
	must(p.t, p.report("right", 1, 34))
	p.publish("orders", 1, `"id":1,"region":"east","buyer":"a","price":1.25`)
	p.publish("orders", 2, `"id":2,"region":"east","buyer":"b","price":2.5`)
	p.publish("rows", 1, `"id":1,"qty":10`)
	p.publish("rows", 2, `"id":2,"qty":20`)
	p.publish("readings", 1, `"machine":"press","heat":120`)
	p.awaitText("/v1/topics/sales.windows", `"n":2,"total":3.75`)
	p.awaitText("/v1/topics/stock.windows", `"n":2,"total":30`)
	p.awaitText("/v1/topics/alarms", "press")
	for name, read := range map[string]int{"sales": 2, "stock": 2, "alarm.hot": 1, "alarm.left_site": 1} {
		p.awaitText("/admin/pipelines/"+name, fmt.Sprintf(`"read":%d,`, read))
	}
}

// goOn checks that what fill has made is there, by adding to each part of it.
func (p deployment) goOn() {
	must(p.t, contains(p.get("/admin/limits"), `"per_second":12345`))
	must(p.t, contains(p.get("/admin/fences/sites"), "depot", "[118,35]"))
	must(p.t, contains(p.get("/admin/devices/"+plantDevice), "Crane", `"registration":"closed"`))
	p.awaitText("/v1/views/alarms", "press")
	p.awaitText("/v1/topics/sales.windows", `"n":2,"total":3.75`)
	if p.report("wrong", 2, 36) == nil {
		p.t.Error("a wrong code is taken")
	}

	must(p.t, p.report("right", 2, 36))
	must(p.t, p.report("right", 3, 36)) // one position alone could be a spike
	p.publish("orders", 2, `"id":2,"region":"east","buyer":"b","price":2.5`)
	p.publish("orders", 3, `"id":3,"region":"east","buyer":"b","price":2`)
	p.publish("rows", 2, `"id":2,"qty":5`)
	p.publish("readings", 2, `"machine":"press","heat":130`)
	p.publish("readings", 3, `"machine":"press","heat":80`)
	p.awaitText("/v1/topics/sales.windows", `"region":"east","n":3,"total":5.75,"most":2.5,"buyers":2,"about":2,"median":2,"opener":"a"`)
	p.awaitText("/v1/topics/stock.windows", `"n":2,"total":15`)
	p.awaitText("/v1/topics/alarms", "left_site", `"cleared"`)
	p.awaitText("/v1/views/devices", `"lat":36`)
	// State that is lost and computed again would write these twice.
	must(p.t, count(p.get("/v1/topics/sales.windows"), `"revision":0`, 1))
	must(p.t, count(p.get("/v1/topics/stock.windows"), `"revision":0`, 1))
	must(p.t, count(p.get("/v1/topics/alarms")+p.get("/v1/topics/alarms.old"), `"state":"raised"`, 2))
}
