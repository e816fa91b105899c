// Package e2e tests the real binary, with real Kafka and a real browser.
package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"troupe/actors/pipeline"
	"troupe/internal/testutil"
)

const testTimeout = 90 * time.Second

var (
	scratch, binary string
	broker          *testutil.Kafka
	startBroker     = sync.OnceValue(func() error {
		broker = testutil.NewKafka(filepath.Join(scratch, "kafka"), testutil.QuickJVM)
		return broker.Run()
	})
	names atomic.Int64
)

func TestMain(m *testing.M) {
	flag.Parse()
	var err error
	scratch, err = os.MkdirTemp("", "troupe-e2e-")
	if binary = os.Getenv("TROUPE_TEST_BINARY"); binary == "" && err == nil {
		binary, err = testutil.Build(scratch, "-race")
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	code := m.Run()
	if broker != nil {
		broker.Kill()
	}
	_ = os.RemoveAll(scratch)
	os.Exit(code)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func waitUntil(t *testing.T, check func() error) {
	t.Helper()
	must(t, testutil.Await(testTimeout, check))
}

func contains(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("%q is not in:\n%.3000s", part, text)
		}
	}
	return nil
}

func kafka(t *testing.T) string {
	must(t, startBroker())
	return broker.Address
}

// bothLogs runs a test on each back end, with the flags that choose it.
func bothLogs(t *testing.T, test func(t *testing.T, flags ...string)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) { t.Parallel(); test(t) })
	t.Run("kafka", func(t *testing.T) { t.Parallel(); test(t, "--kafka", kafka(t)) })
}

// node has one pipeline. Tests share a broker, so "$P" in any text stands for a name of its own.
type node struct {
	*testutil.Node
	t    *testing.T
	name string
}

func newNode(t *testing.T, config string, flags ...string) *node {
	n := &node{t: t, name: fmt.Sprint("p", names.Add(1))}
	n.Node = testutil.NewNode(t.TempDir(), append([]string{binary, "run", "--config", "config.yaml", "--data", "data"}, flags...)...)
	n.configure(config)
	return n
}

func runNode(t *testing.T, config string, flags ...string) *node {
	n := newNode(t, config, flags...)
	n.run()
	return n
}

func (n *node) run() {
	n.t.Helper()
	n.t.Cleanup(func() {
		n.Kill()
		if output := n.Output(); strings.Contains(output, "DATA RACE") || strings.Contains(output, "panic") || n.t.Failed() {
			n.t.Errorf("the node printed:\n%s", output[max(0, min(strings.Index(output+"DATA RACE", "DATA RACE"), len(output)-6000)):])
		}
	})
	must(n.t, n.Run())
}

func (n *node) expand(text string) string { return strings.ReplaceAll(text, "$P", n.name) }

func (n *node) configure(config string) {
	must(n.t, os.WriteFile(filepath.Join(n.Dir, "config.yaml"), []byte(n.expand(config)), 0o600))
}

// cli runs a command against the node, and returns what it printed.
func (n *node) cli(line string, flags ...string) (string, error) {
	command := exec.CommandContext(n.t.Context(), binary, append(strings.Fields(n.expand(line)), flags...)...)
	command.Dir, command.Env = n.Dir, slices.Concat(os.Environ(), n.Env, []string{"TROUPE_URL=" + n.Address, "GORACE=atexit_sleep_ms=0"})
	output, err := command.CombinedOutput()
	return string(output), err
}

// request returns the status and the body, as in "200 {…}".
func (n *node) request(method, path, body string, headers ...string) string {
	n.t.Helper()
	request, err := http.NewRequestWithContext(n.t.Context(), method, "http://"+n.Address+n.expand(path), strings.NewReader(body))
	must(n.t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := (&http.Transport{DialContext: n.Connect, DisableKeepAlives: true}).RoundTrip(request)
	must(n.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(n.t, err)
	return fmt.Sprintf("%d %s", response.StatusCode, answer)
}

func (n *node) get(path string) string { return n.request(http.MethodGet, path, "") }

// send posts to the topic $P.in.
func (n *node) send(events ...string) string {
	return n.request(http.MethodPost, "/v1/topics/$P.in", strings.Join(events, "\n"))
}

func (n *node) topic(name string) []string {
	n.t.Helper()
	body, ok := strings.CutPrefix(n.get("/v1/topics/"+name), "200 ")
	if !ok {
		n.t.Fatal(body)
	}
	return strings.FieldsFunc(body, func(r rune) bool { return r == '\n' })
}

func (n *node) awaitText(path string, parts ...string) {
	n.t.Helper()
	waitUntil(n.t, func() error { return contains(n.get(path), parts...) })
}

func (n *node) summary() (s pipeline.Summary) {
	must(n.t, n.Get(n.t.Context(), "/admin/pipelines/"+n.name, &s))
	return s
}

// accountsFor checks that the pipeline has read so many records, and no more are waiting.
func (n *node) accountsFor(read int) error {
	if s := n.summary(); s.Read != int64(read) || s.Lag != 0 || !s.Complete {
		return fmt.Errorf("want %d read: %+v", read, s)
	}
	return nil
}

func (n *node) awaitRead(read int) pipeline.Summary {
	n.t.Helper()
	waitUntil(n.t, func() error { return n.accountsFor(read) })
	return n.summary()
}

func event(at time.Time, fields ...string) string {
	return fmt.Sprintf(`{"ts":%d%s}`, at.UnixMilli(), strings.Join(append([]string{""}, fields...), ","))
}

func counting(window string, settings ...string) string {
	return "pipelines:\n  $P:\n    from: $P.in\n    time: ts\n    aggregate: {n: count()}\n    window: {" + window + "}\n    " + strings.Join(settings, "\n    ") + "\n"
}

func kcat(t *testing.T, input string, args ...string) {
	if args[0] != "-b" {
		args = append(args, "-b", kafka(t))
	}
	command := exec.CommandContext(t.Context(), "kcat", append(args, "-P")...)
	command.Stdin = bytes.NewBufferString(input)
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("kcat: %v: %s", err, output)
	}
}
