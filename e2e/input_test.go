package e2e

import (
	"bufio"
	"cmp"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"troupe/internal/testutil"
)

func TestHTTPInput(t *testing.T) {
	t.Parallel()
	n := runNode(t, "")
	for body, want := range map[string]string{
		`{"a":1}`: `200 {"accepted":1}`, `[{"a":2},{"a":3}]`: `200 {"accepted":2}`, "{\"a\":4}\r\n\r\n{\"a\":5}": `200 {"accepted":2}`,
		"a;b\n6;x\n": `200 {"accepted":1}`, "": `200 {"accepted":0}`,
		"{\"lost\":1}\n{\"a\":":                      `400 {"error":{"code":"bad_request","message":"line 2:`,
		strings.Repeat(`{"a":`, 1000):                "limit of 64 levels",
		`{"a":"` + strings.Repeat("x", 1<<20) + `"}`: `413 {"error":{"code":"too_large"`,
	} {
		must(t, contains(n.send(body), want))
	}
	must(t, count(n.get("/v1/topics/$P.in"), `{"a":`, 6))
	must(t, count(n.get("/v1/topics/$P.in"), "lost", 0))
	must(t, contains(n.request(http.MethodPost, "/v1/topics/troupe.pipelines", "{}"), "400", "reserved"))
	must(t, contains(n.get("/v1/topics/none"), `404 {"error":{"code":"not_found"`))
	must(t, contains(n.get("/v1/views/none"), "404"))

	conn, err := net.Dial("tcp", n.Address)
	must(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "POST /v1/topics/t HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000000\r\n\r\n")
	status, _ := bufio.NewReader(conn).ReadString('\n')
	must(t, contains(status, "413")) // before any of the body
}

func TestForeignPagesAreRefused(t *testing.T) {
	t.Parallel()
	n := runNode(t, "", "--allow-origin", "https://shop.example")
	for header, status := range map[[2]string]string{
		{"Origin", "http://localhost:3000"}: "200", {"Origin", "https://shop.example"}: "200",
		{"Origin", "https://other.example"}: "403", {"Origin", "null"}: "403", {"Origin", "http://127.0.0.1.other.example"}: "403", {"Host", "other.example"}: "403",
	} {
		must(t, contains(n.request(http.MethodPost, "/v1/topics/t", "{}", header[0], header[1])[:3], status))
	}
}

func TestAFullDiskRefusesInputUntilThereIsSpace(t *testing.T) {
	t.Parallel()
	n := newNode(t, counting("size: 1h, every: 1m"))
	// A small file system that only the node sees, and that this test reaches through /proc.
	n.Command = append([]string{"unshare", "--map-root-user", "--mount", "sh", "-c", `mkdir data && mount -t tmpfs -o size=64m tmpfs data && exec "$@"`, "-"}, n.Command...)
	if err := n.Run(); err != nil && strings.Contains(n.Output(), "unshare:") && os.Getenv("CI") == "" {
		t.Skip("this machine does not let users mount a file system: ", n.Output())
	} else {
		must(t, err)
	}
	defer n.Kill()
	must(t, contains(n.send(event(time.Now())), "200"))
	filler := fmt.Sprintf("/proc/%d/cwd/data/filler", n.PID())
	if os.WriteFile(filler, make([]byte, 64<<20), 0o600) == nil {
		t.Fatal("the disk did not fill")
	}
	must(t, contains(n.send(event(time.Now())), `507 {"error":{"code":"disk_full"`))
	must(t, contains(n.get("/readyz"), "503", "disk is full"))
	must(t, os.Remove(filler))
	must(t, contains(n.send(event(time.Now())), "200"))
	n.awaitRead(2)
	n.awaitText("/v1/views/$P", `{"n":2}`)
}

func TestAnAbsentKafkaRefusesInputUntilItIsBack(t *testing.T) {
	t.Parallel()
	own := testutil.NewKafka(t.TempDir(), testutil.QuickJVM)
	n := newNode(t, counting("size: 1h, every: 1m"), "--kafka", own.Address)
	must(t, n.Start())
	defer n.Kill()
	waitUntil(t, func() error { return n.Get(t.Context(), "/healthz", &struct{}{}) })
	for sent := 1; sent <= 2; sent++ {
		must(t, contains(n.send(event(time.Now())), `503 {"error":{"code":"unavailable"`, own.Address))
		n.awaitText("/readyz", "503")
		must(t, own.Run())
		must(t, n.AwaitReady())
		waitUntil(t, func() error { return contains(n.send(event(time.Now())), "200") })
		waitUntil(t, func() error { // a refused event may still be stored, and after the accepted one
			stored := len(n.topic("$P.in"))
			if stored < sent {
				return fmt.Errorf("%d of %d accepted events are stored", stored, sent)
			}
			return cmp.Or(n.accountsFor(stored), contains(n.get("/v1/views/$P"), fmt.Sprintf(`{"n":%d}}}`, stored)))
		})
		own.Kill()
	}
	if code := n.Stop(syscall.SIGTERM); code != 0 || strings.Contains(n.Output(), "DATA RACE") {
		t.Fatalf("exit code %d:\n%s", code, n.Output())
	}
}

func TestSendAndTail(t *testing.T) {
	t.Parallel()
	n := runNode(t, counting("size: 1h, every: 1m", "key: region"))
	file := filepath.Join(n.Dir, "orders.csv")
	rows := "Orders\n\nTS;Region\n" + strings.Repeat(time.Now().UTC().Format("02.01.2006 15:04:05")+";east\n", 30_000)
	must(t, os.WriteFile(file, []byte(rows+"broken\n"), 0o600))
	output, _ := n.cli("send $P.in orders.csv")
	must(t, contains(output, "line 30004", "Nothing was sent"))
	must(t, os.WriteFile(file, []byte(rows), 0o600))
	output, _ = n.cli("send $P.in orders.csv")
	must(t, contains(output, "sent 30000 events"))
	for name, want := range map[string]string{"$P": `{"region":"east","n":30000}`, "$P.in": `"Region":"east"`} {
		tail := testutil.Process{Command: []string{binary, "tail", n.expand(name), "--url", n.Address}}
		must(t, tail.Start())
		waitUntil(t, func() error { return contains(tail.Output(), want) })
		if code := tail.Stop(syscall.SIGINT); code != 0 {
			t.Fatalf("exit code %d", code)
		}
	}
}
