package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"

	"troupe/internal/sim"
	"troupe/internal/testutil"
)

// holds waits until a script's value is true.
func (a app) holds(script string, args ...any) {
	a.t.Helper()
	waitUntil(a.t, func() error {
		if a.run(script, args...) != "true" {
			return fmt.Errorf("%s is not true of:\n%.3000s", fmt.Sprintf(script, args...), a.run("document.body.innerText"))
		}
		return nil
	})
}

// textIn returns the text of the part with a label, on one line.
func (a app) textIn(label string) string {
	return strings.Join(strings.Fields(a.run(`document.querySelector('[aria-label=%q]')?.innerText`, label)), " ")
}

func (a app) showsIn(label string, parts ...string) {
	a.t.Helper()
	waitUntil(a.t, func() error { return contains(a.textIn(label), parts...) })
}

// changes waits until a part has numbers, and then others.
func (a app) changes(label, part string) {
	a.t.Helper()
	a.showsIn(label, part)
	before := a.textIn(label)
	waitUntil(a.t, func() error { return count(a.textIn(label), before, 0) })
}

// press waits for a button or link with a text or label, and clicks it.
func (a app) press(name string) {
	a.t.Helper()
	a.holds(`[...document.querySelectorAll("button:enabled, a")]
		.filter(e => [e.ariaLabel, e.title, e.innerText.trim().split("\n")[0]].includes(%q)).some(e => !e.click())`, name)
}

func (a app) fill(selector, keys string) {
	a.t.Helper()
	a.holds(`!!document.querySelector(%q)`, selector)
	must(a.t, chromedp.Do(a.page, chromedp.SendKeys(chromedp.CSS(selector), keys)))
}

// outline clicks three corners in an element with the mouse, and saves them under a name.
func (a app) outline(selector, name string) {
	a.t.Helper()
	a.holds(`!!document.querySelector(%q)`, selector)
	for i, corner := range [][2]float64{{0.2, 0.2}, {0.8, 0.2}, {0.5, 0.7}} {
		box, err := chromedp.Run(a.page, chromedp.Evaluate[struct{ X, Y, Width, Height float64 }](
			fmt.Sprintf(`document.querySelector(%q).getBoundingClientRect().toJSON()`, selector)))
		must(a.t, err)
		must(a.t, chromedp.Do(a.page, chromedp.MouseClickXY(box.X+corner[0]*box.Width, box.Y+corner[1]*box.Height)))
		a.shows(fmt.Sprint(i+1, " corner"))
	}
	a.fill("input[name=name]", name+"\r")
}

// console is the page of a demo node, and an admin's token.
type console struct {
	app
	n     *node
	admin string
	tiles *atomic.Int64
}

func (c console) open(fragment string) {
	c.run(`location.hash = %q`, fragment)
}

func (c console) visit(page string) {
	c.t.Helper()
	c.press(page)
	c.holds(`document.querySelector("h1").innerText == %q`, page)
}

func (c console) stores(path string, parts ...string) {
	c.t.Helper()
	waitUntil(c.t, func() error { return contains(c.n.peek("GET", path, "", c.admin), parts...) })
}

// The steps share one node and one browser, in order, since starting those is most of the cost.
func TestTheConsole(t *testing.T) {
	t.Parallel()
	var tiles atomic.Int64
	tileServer := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { tiles.Add(1) }))
	defer tileServer.Close()
	n := &node{t: t, Node: testutil.NewNode(t.TempDir(), binary, "demo", "--data", "data", "--models", "none", "--rate", "40", "--machines", "3",
		"--map-tiles", tileServer.URL+"/{z}/{x}/{y}.png")}
	n.Env = append(testutil.VideoEnv(), testSecret)
	n.run()
	// With priority, a busy machine does not get its OCR refused.
	page, admin := browser(t), n.token("--admin --subscribe * --video * --ocr * --priority")
	must(t, chromedp.Do(page, chromedp.Navigate("http://"+n.Address)))
	app{t, page}.run(`window.faults = [], ["error", "unhandledrejection", "securitypolicyviolation"]
		.forEach(kind => addEventListener(kind, e => faults.push(e.message ?? e.reason ?? e.blockedURI)))`)
	for _, step := range []struct {
		name string
		run  func(console)
	}{
		{"sign-in", console.signIn}, {"overview", console.overview}, {"actors", console.actors}, {"pipelines", console.pipelines}, {"video", console.video},
		{"fleet", console.fleet}, {"load", console.load}, {"restart", console.restart}, {"viewer", console.viewer},
	} {
		passed := t.Run(step.name, func(t *testing.T) {
			c := console{app{t, page}, n, admin, &tiles}
			step.run(c)
			if faults := c.run(`faults.filter(fault => !/ResizeObserver loop/.test(fault))`); faults != "" { // that one only defers a layout
				t.Fatal(faults)
			}
		})
		if !passed {
			return
		}
	}
}

func (c console) signIn() {
	c.fill("input[name=token]", "wrong\r")
	c.holds(`!!document.querySelector("[role=alert]")`)
	c.run(`document.querySelector("input[name=token]").value = %q`, c.admin)
	c.press("Sign in")
	c.shows("Overview", "Live", "Sign out")
}

func (c console) overview() {
	c.showsIn("Nodes and their shards", c.n.Address, "sales 0 1")
	c.holds(`/Events in\s+[1-9][\d.,]*\/s/.test(document.body.innerText)`)
	c.press("Crash an actor")
	c.shows("Recovered, after ")
	c.stores("/admin/actors?depth=0&path=/node/pipelines/sales/window/0", "a restart was asked for")

	background := `getComputedStyle(document.body).backgroundColor`
	before := c.run("%s", background)
	c.run(`document.querySelector("[aria-label$=theme]").click()`)
	c.holds(`%s != %q`, background, before)
}

func (c console) actors() {
	must(c.t, chromedp.Do(c.page, chromedp.KeyEvent("2")))
	c.shows("Supervision tree")
	c.press("sales")
	c.press("window")
	c.showsIn("Actors", "shard", "a restart was asked for")
	c.fill("input[type=search]", "sales/source/1")
	c.shows("1 actor")
	c.press("Restart /node/pipelines/sales/source/1")
	c.showsIn("Actors", "a restart was asked for")
	c.open("page=actors")
	c.shows("Supervision tree")
	c.press("Busiest first")
	c.holds(`/\d\/s/.test(document.querySelector("[aria-rowindex='2']")?.innerText) && location.hash.includes("order=busiest")`)
}

func (c console) pipelines() {
	c.visit("Pipelines")
	c.changes("Live view", "north")
	c.showsIn("By bucket", "north")
	c.shows("Top revenue", "Every shard is running", "in no result, and listed in sales.rejects")

	c.changes("Events", "order_id")
	c.run(`document.querySelector("[aria-label=Events]").scrollTop = 1`)
	c.shows("Paused")
	held := c.textIn("Events")
	c.holds(`/show [1-9]\d+ newer/.test(document.body.innerText)`)
	must(c.t, contains(c.textIn("Events"), held))

	c.open("page=pipelines&filter=north")
	c.shows("1 row")
	c.press("Show the records behind this")
	c.showsIn("Records", `"region":"north"`)
	c.press("Close")
	c.press("Show the malformed records")
	c.showsIn("The newest malformed records", `{"ts":"yesterday"`)
}

func (c console) video() {
	c.visit("Video")
	c.holds(`/yard\s+motion: [1-9]\d* found/.test(document.body.innerText)`)
	c.press("Open")
	c.shows("Waiting for frames")
	c.press("Use the webcam")
	c.holds(`/webcam\s+motion: [1-9]\d* found/.test(document.body.innerText)`) // Chromium's fake camera shows a turning disc
	c.press("Stop sending")
	c.press("Draw a zone")
	c.outline(".zones.drawing", "porch")
	c.showsIn("Zones", "porch")
	c.stores("/admin/streams/webcam/zones", `"porch":[[0.`)
}

func (c console) fleet() {
	c.visit("Fleet")
	c.shows("3 of 3 machines online", "North quarry")
	c.press("Draw a fence")
	c.outline(".map.drawing", "<i>pit")
	c.holds(`document.querySelector(".map").innerText.includes("<i>pit")`)
	c.stores("/admin/fences/sites", "pit")
	if c.tiles.Load() == 0 {
		c.t.Error("the map asked for no tiles")
	}

	c.press("Crane 3")
	c.holds(`!!document.querySelector(".map .track")`)
	c.press("Send")
	c.shows("The device answered: ok")
	c.press("Admit")
	c.shows("Admitted ")
	c.stores("/admin/devices", `"count":4`)
	waitUntil(c.t, func() error { // the demo's alarms come and go
		c.run(`document.querySelector("[aria-label=Alarms] button.small")?.click()`)
		return contains(c.textIn("Alarms"), "Acknowledged")
	})
}

func (c console) load() {
	c.visit("Load")
	c.showsIn("OCR queues", "id_card", "closed")
	c.fill(`[aria-label="Events a second, each node"]`, "9000\r")
	c.shows("The limits are in force", "of 9,000/s")
	c.stores("/admin/limits", `"publish":{"node":{"per_second":9000`)

	picture := filepath.Join(c.t.TempDir(), "page.png")
	must(c.t, os.WriteFile(picture, sim.Page("INVOICE TOTAL"), 0o600))
	waitUntil(c.t, func() error { // the demo's own bursts may fill the queue
		if !strings.Contains(c.textIn("Try OCR"), "Reading") && !strings.Contains(c.textIn("Try OCR"), "INVOICE") {
			must(c.t, chromedp.Do(c.page, chromedp.SetUploadFiles(chromedp.CSS("input[type=file]"), []string{picture})))
		}
		return contains(c.textIn("Try OCR"), "INVOICE")
	})
}

func (c console) restart() {
	c.visit("Pipelines")
	c.shows("Every shard is running")
	c.n.Kill()
	c.shows("Reconnecting", "Why are these numbers stale?", "no link to the node")
	c.holds(`/north/.test(document.querySelector(".stale[aria-label='Live view']")?.innerText)`)
	must(c.t, c.n.Run())
	c.shows("Every shard is running")
	c.changes("Live view", "north")
}

func (c console) viewer() {
	c.open("token=" + c.n.token("--subscribe sales"))
	c.holds(`!location.hash.includes("token") && !!document.querySelector("nav") && !document.body.innerText.includes("Overview")`)
	c.changes("Live view", "north")
	c.showsIn("By bucket", "north")
	if text := c.run("document.body.innerText"); regexp.MustCompile(`devices|Every record|grant`).MatchString(text) {
		c.t.Errorf("the page shows more than the token's view:\n%s", text)
	}
	c.press("Sign out")
	c.shows("Sign in")
}
