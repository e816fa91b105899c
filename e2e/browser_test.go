package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"troupe/internal/testutil"
)

// proxy is nginx in front of a node. It cuts a connection that is quiet for `cut`.
func proxy(n *node, cut time.Duration, passWebSocket bool) (*testutil.Process, string) {
	dir, address, upgrade := n.t.TempDir(), testutil.FreeAddress(), "$http_upgrade"
	if !passWebSocket {
		upgrade = `""`
	}
	must(n.t, os.WriteFile(dir+"/nginx.conf", fmt.Appendf(nil, `daemon off; master_process off; pid nginx.pid; events {}
		http { access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
		server { listen %s; location / { proxy_pass http://%s; proxy_http_version 1.1; proxy_read_timeout %dms;
		proxy_set_header Upgrade %s; proxy_set_header Connection upgrade; } } }`, address, n.Address, cut.Milliseconds(), upgrade), 0o600))
	nginx := &testutil.Process{Command: []string{"sh", "-c", `PATH=$PATH:/usr/sbin exec nginx -e stderr -p "$0" -c nginx.conf`, dir}}
	must(n.t, nginx.Start())
	n.t.Cleanup(nginx.Kill)
	return nginx, "http://" + address
}

// app is a React page on another loopback port, in Chromium.
type app struct {
	t    *testing.T
	page context.Context
}

func newApp(n *node) app {
	t := n.t
	bundle := exec.Command("node_modules/.bin/esbuild", "test/browser.js", "--bundle")
	bundle.Dir = filepath.Join(testutil.Root(), "web")
	script, err := bundle.Output()
	must(t, err)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/app.js":
			_, _ = w.Write(script)
		case "/token":
			fmt.Fprint(w, briefToken(10*time.Second))
		default: // the machine's clock is a year wrong
			fmt.Fprint(w, `<!doctype html><body><script>{const now = Date.now; Date.now = () => now() + 3e10}</script><script src="app.js"></script>`)
		}
	}))
	t.Cleanup(site.Close)
	a := app{t, browser(t)}
	must(t, chromedp.Do(a.page, chromedp.Navigate(site.URL)))
	return a
}

func (a app) run(script string, args ...any) string {
	a.t.Helper()
	result, err := chromedp.Run(a.page, chromedp.Evaluate[string]("String(("+fmt.Sprintf(script, args...)+"))"))
	must(a.t, err)
	return result
}

func (a app) shows(parts ...string) {
	a.t.Helper()
	waitUntil(a.t, func() error { return contains(a.run("document.body.innerText"), parts...) })
}

func (a app) publish(n *node, key string) {
	a.run(`void client.publish("%s.in", [{ts: Math.round(client.clock.now()), k: %q}])`, n.name, key)
}

func TestTheClientInChromiumBehindNginx(t *testing.T) {
	for _, transport := range []string{"websocket", "sse"} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			n := runWithSecret(t, keyed, "--heartbeat", "4s")
			nginx, url := proxy(n, 8*time.Second, transport == "websocket")
			a, admin := newApp(n), n.token("--admin")
			a.run(`mount(%q, %q, {token: async () => (await fetch("token")).text()})`, url, n.name)
			a.shows(transport + " fresh")
			a.publish(n, "a")
			a.publish(n, "b")
			a.shows("a=1", "b=1")
			if skew := a.run("Math.abs(client.clock.now() - %d) < 60000", time.Now().UnixMilli()); skew != "true" {
				t.Fatal("the client does not use the server's clock")
			}

			// An update renders only its row, at most once a frame. React's strict mode renders everything twice.
			a.run(`window.before = {...renders, frames_}`)
			for range 50 {
				a.publish(n, "a")
			}
			a.shows("a=51")
			must(t, contains(a.run(`[renders['"b"'] - before['"b"'], renders['"a"'] - before['"a"'] <= 2 * (frames_ - before.frames_)]`), "0,true"))

			// Quiet for longer than the proxy allows and than a token lasts.
			a.run(`(window.breaks = 0, client.onStatus(() => breaks += client.status.state === "connecting"))`)
			time.Sleep(11 * time.Second)
			must(t, contains(a.run("'breaks:' + breaks"), "breaks:0"))

			nginx.Signal(syscall.SIGSTOP) // a dead link, which no one closes
			a.shows("connecting stale")
			a.publish(n, "b")
			n.Kill()
			must(t, n.Run())
			time.Sleep(10 * time.Second) // its token has expired by now
			nginx.Signal(syscall.SIGCONT)
			a.shows(transport+" fresh", "a=51", "b=2 (+1)")
			waitUntil(t, func() error { // it may have come back with a token that was about to expire, and so twice
				metrics := n.peek("GET", "/metrics", "", admin)
				return errors.Join(contains(metrics, "\ntroupe_client_reconnects_total "), count(metrics, "troupe_client_reconnects_total 0", 0),
					count(metrics, "troupe_client_delay_seconds_count 0", 0))
			})
		})
	}
}

func TestAHiddenPagePauses(t *testing.T) {
	t.Parallel()
	n := runNode(t, keyed)
	a := newApp(n)
	a.run(`mount(%q, %q)`, "http://"+n.Address, n.name)
	a.shows("websocket fresh")
	a.publish(n, "a")
	a.shows("a=1")
	const setHidden = `(Object.defineProperty(document, "hidden", {value: %t, configurable: true}), document.dispatchEvent(new Event("visibilitychange")))`
	a.run(setHidden, true)
	for sent := 2; sent <= 4; sent++ {
		a.publish(n, "a")
		n.awaitText("/v1/views/$P", fmt.Sprintf(`"n":%d`, sent))
	}
	a.run(setHidden, false)
	a.shows("a=4 (+3)")
}

func TestThreeQuietMinutesBehindAProxyThatCutsAtOne(t *testing.T) {
	if !*long {
		t.Skip("`make chaos` runs it")
	}
	t.Parallel()
	n := runNode(t, keyed)
	_, url := proxy(n, time.Minute, true)
	a := newApp(n)
	a.run(`mount(%q, %q)`, url, n.name)
	a.shows("websocket fresh")
	a.run(`(window.breaks = 0, client.onStatus(() => breaks++))`)
	time.Sleep(3 * time.Minute)
	a.publish(n, "a")
	a.shows("a=1")
	must(t, contains(a.run("'breaks:' + breaks"), "breaks:0"))
}

// The programs are those of the docs, so the docs are enough to write a client.
func TestTheClientsInTheDocsWork(t *testing.T) {
	t.Parallel()
	n := runWithSecret(t, strings.ReplaceAll(shops, "$P", "sales"))
	token := n.token("--subscribe * --publish *")
	n.peek("POST", "/v1/topics/sales.in", event(time.Now(), `"shop":"east","price":19.99`), token)
	project := t.TempDir()
	pack := exec.Command("sh", "-ec", `npm pack --silent --pack-destination "$0" -w client; mkdir -p "$0/node_modules/troupe-client"
		tar xzf "$0"/*.tgz --strip-components 1 -C "$0/node_modules/troupe-client"; ln -s "$PWD/node_modules/ws" "$0/node_modules"`, project)
	pack.Dir = filepath.Join(testutil.Root(), "web")
	if output, err := pack.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	var docs []byte
	for _, page := range []string{"protocol", "clients"} {
		text, err := os.ReadFile(filepath.Join(testutil.Root(), "docs", page+".md"))
		must(t, err)
		docs = append(docs, strings.ReplaceAll(string(text), "127.0.0.1:8080", n.Address)...)
	}
	for heading, command := range map[string][]string{
		"curl": {"sh", "-c"}, "Node.js with ws": {"node", "--input-type=module", "-e"}, "Python with websockets": {filepath.Join(testutil.Root(), "scripts", "python"), "-uc"},
		"TypeScript and JavaScript": {"node", "--input-type=module", "-e"},
	} {
		code := regexp.MustCompile(`(?s)## ` + heading + "\n.*?```(?:sh\ncurl|js\n|python\n)(.*?)```").FindSubmatch(docs)[1]
		if heading == "curl" {
			code = append([]byte("exec curl"), code...)
		}
		program := testutil.Process{Command: append(command, string(code)), Dir: project, Env: []string{"TOKEN=" + token}}
		must(t, program.Start())
		waitUntil(t, func() error { return contains(program.Output(), "east", "19.99") })
		program.Kill()
	}
}
