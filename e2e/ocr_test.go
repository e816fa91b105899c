package e2e

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	bytesOf "encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"image"
	"image/jpeg"
	"image/png"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/image/tiff"

	"troupe/codecs/wire"
	"troupe/internal/sim"
	"troupe/internal/testutil"
)

func encoded(t *testing.T, page []byte, encode func(io.Writer, image.Image) error) string {
	picture, err := png.Decode(bytes.NewReader(page))
	var out strings.Builder
	must(t, errors.Join(err, encode(&out, picture)))
	return out.String()
}

func TestOCR(t *testing.T) {
	t.Parallel()
	n := withVideo(newNode(t, "ocr: {workers: 2}"))
	n.run()
	// On a busy machine the node may rightly refuse.
	read := func(path, body string) (answer string) {
		waitUntil(t, func() error {
			answer = n.request("POST", "/v1/ocr"+path, body)
			return count(answer, `"retry_after"`, 0)
		})
		return answer
	}
	card := sim.Page("Permit 480127", "North gate")
	for _, body := range []string{
		string(card), encoded(t, card, func(w io.Writer, m image.Image) error { return jpeg.Encode(w, m, nil) }),
		encoded(t, card, func(w io.Writer, m image.Image) error { return tiff.Encode(w, m, nil) }),
	} {
		must(t, contains(read("?profile=id_card", body), `200 {"text":"Permit 480127\nNorth gate","words":[{"text":"Permit","confidence":0.9`, `"box":[3`))
	}
	chinese, err := os.ReadFile("testdata/chinese.png")
	must(t, errors.Join(err, contains(read("", string(chinese)), `"text":"车辆已经到达北京仓库"`)))
	huge := slices.Clone(card)
	copy(huge[16:], "\x00\x00\xfd\xe8\x00\x00\xfd\xe8")
	bytesOf.BigEndian.PutUint32(huge[29:], crc32.ChecksumIEEE(huge[12:29]))
	for range 34 {
		must(t, errors.Join(contains(read("", "hello"), "400 ", "not a JPEG"), contains(read("", string(huge)), "413 ", "65000×65000"), contains(read("", string(card[:300])), "400 ", "damaged")))
	}
	must(t, errors.Join(contains(read("", string(sim.Page(" "))), `200 {"text":"","words":[]`), contains(read("?profile=tabel", ""), `did you mean \"table\"?`)))

	// Each worker gets a page that takes seconds. One is killed, and the other's caller hangs up.
	long := string(sim.Page(sim.Card(1, 120)...))
	ctx, hangUp := context.WithCancel(t.Context())
	outcomes := make(chan error, 2)
	for running := range 2 {
		go func() {
			outcomes <- testutil.Await(testTimeout, func() error {
				err := n.Call(ctx, "POST", "/v1/ocr?profile=table", []byte(long), &struct{}{})
				if fault := wire.AsAPIError(cmp.Or(err, io.EOF)); fault.RetryAfter > 0 {
					return err
				}
				outcomes <- err
				return nil
			})
		}()
		n.awaitText("/admin/limits", fmt.Sprintf(`"running":%d`, running+1))
	}
	n.awaitText("/admin/actors?path=/node/ocr", `"kind":"worker"`)
	time.Sleep(300 * time.Millisecond)
	must(t, syscall.Kill(n.process("/node/ocr/0"), syscall.SIGKILL))
	must(t, errors.Join(contains(fmt.Sprint(<-outcomes), "the worker failed on this picture"), <-outcomes))
	n.ok("GET", "/admin/limits", "", `"running":1`)
	hangUp()
	n.awaitText("/admin/limits", `"breaker":"closed","workers":2,"running":0`)
	must(t, contains(read("?profile=handwriting&timeout=100ms", long), "504 "))
	must(t, contains(read("", string(card)), "480127"))
}

func TestLimitsLastAndABreakerGuardsAService(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) > 1 {
			w.WriteHeader(http.StatusBadGateway)
		}
		_, _ = io.WriteString(w, `{"text":"from afar"}`)
	}))
	defer service.Close()
	n := newNode(t, "ocr: {profiles: {far: {forward: '"+service.URL+"'}}}", "--trusted-proxy", "127.0.0.1")
	n.run()
	n.ok("PUT", "/admin/limits", `{"publish":{"address":{"per_second":0.01,"burst":3}},"breaker":{"min_count":3}}`)
	must(t, contains(n.request("PUT", "/admin/limits", `{"publish":{"address":{"per_second":-1}}}`), "400"))
	n.Kill()
	must(t, n.Run())
	publish := func(events int, from string) string {
		return n.request("POST", "/v1/topics/t", strings.Repeat("{}\n", events), "X-Forwarded-For", "203.0.113.9, "+from)
	}
	must(t, errors.Join(contains(publish(4, "192.0.2.1"), "400 "), contains(publish(3, "192.0.2.1"), "200 "), contains(publish(1, "192.0.2.1"), "429 ", `"reason":"address"`), contains(publish(1, "192.0.2.2"), "200 ")))
	n.ok("PUT", "/admin/limits", `{"publish":{"address":{"per_second":1e9,"burst":3}}}`)
	must(t, os.WriteFile(n.Dir+"/ten.jsonl", []byte(strings.Repeat("{}\n", 10)), 0o600))
	output, err := n.cli("send t ten.jsonl")
	must(t, errors.Join(err, contains(output, "sent 10 events")))
	card := string(sim.Page("x"))
	n.ok("POST", "/v1/ocr", card, `"text":"from afar"`)
	for range 2 {
		must(t, contains(n.request("POST", "/v1/ocr", card), "503 ", "502"))
	}
	conn, err := net.Dial("tcp", n.Address)
	must(t, err)
	defer conn.Close()
	_, _ = io.WriteString(conn, "POST /v1/ocr HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000\r\n\r\n") // and no upload
	refusal, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(t, err)
	defer refusal.Body.Close()
	if seconds, _ := strconv.Atoi(refusal.Header.Get("Retry-After")); refusal.StatusCode != http.StatusServiceUnavailable || seconds < 5 || seconds > 38 || calls.Load() != 3 {
		t.Errorf("%v after %d calls", refusal, calls.Load())
	}
	n.ok("GET", "/metrics", "", `troupe_ocr_breaker{profile="far",state="open"} 1`, `troupe_refusals_total{reason="address",work="publish"} 1`)
}
