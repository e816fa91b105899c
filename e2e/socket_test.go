package e2e

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
	"google.golang.org/protobuf/proto"

	"troupe/client"
	"troupe/codecs/stored"
	"troupe/codecs/wire"
	"troupe/internal/testutil"
)

// talk is a WebSocket conversation.
type talk struct {
	*client.Socket
	n *node
}

func (n *node) dial() talk {
	n.t.Helper()
	socket, err := n.Dial(n.t.Context())
	must(n.t, err)
	n.t.Cleanup(func() { _ = socket.Close() })
	must(n.t, socket.SetDeadline(time.Now().Add(testTimeout)))
	return talk{socket, n}
}

// say sends a message, unless it is empty, and returns all that comes until that has what is expected.
// A close shows as "closed: " and its code.
func (k talk) say(message string, want ...string) (text string) {
	k.n.t.Helper()
	if message != "" {
		must(k.n.t, k.Send([]byte(k.n.expand(message))))
	}
	for contains(text, want...) != nil {
		data, err := k.ReceiveRaw()
		if text += string(data) + "\n"; err != nil {
			text += err.Error()
			must(k.n.t, contains(text, want...))
		}
	}
	return text
}

func TestWebSocketPublishAndSubscribe(t *testing.T) {
	bothLogs(t, func(t *testing.T, flags ...string) {
		n := runNode(t, keyed, flags...)
		k, minute := n.dial(), time.Now().Add(-5*time.Minute).Truncate(time.Minute).UTC()
		k.say(`{"v":1,"type":"ping"}`, `"type":"hello"`, `"type":"pong"`)
		k.say(`{"v":1,"type":"subscribe","channel":"$P","keys":[1]}`, `"type":"snapshot"`, `"payload":{"rows":{}`)
		k.say(`{"v":1,"type":"subscribe","channel":"$P/buckets"}`, `/buckets"`)
		k.say(`{"v":1,"type":"subscribe","channel":"topic:$P.in"}`, `"skipped":0,"payload":[]`)
		events := event(minute, `"k":1`) + "," + event(minute, `"k":2`)
		heard := k.say(`{"v":1,"type":"publish","id":7,"topic":"$P.in","payload":[`+events+`]}`, `"id":7,"accepted":2`, `{"k":1,"n":1}`, events,
			minute.Add(time.Minute).Format(`"window_end":"2006-01-02T15:04:05Z"`)+`,"k":2,"n":1}`)
		must(t, count(heard, `{"k":2,"n":1}`, 0))

		k.say(`{"v":1,"type":"pause","channel":"$P"}`)
		k.say(`{"v":1,"type":"unsubscribe","channel":"topic:$P.in"}`)
		for sent := 2; sent <= 4; sent++ {
			heard = k.say(`{"v":1,"type":"publish","topic":"$P.in","payload":[`+event(minute, `"k":1`)+`]}`, fmt.Sprintf(`Z","k":1,"n":%d}`, sent))
			must(t, count(heard, n.expand(`"channel":"$P",`), 0))
			must(t, count(heard, `"records"`, 0))
		}
		k.say(`{"v":1,"type":"resume","channel":"$P"}`, `{"k":1,"n":4}`)

		k.say(`{"v":1,"type":"publish","id":"a","topic":"$P.in","payload":[1]}`, `"id":"a","code":"bad_request"`)
		k.say(`{"v":1,"type":"subscribe","channel":"nope"}`, `"code":"not_found"`)
		k.say(`{`, `"code":"bad_request"`)
	})
}

func TestAFeedTellsASlowClientWhatItSkipped(t *testing.T) {
	t.Parallel()
	n := runNode(t, "topics: {$P.in: {partitions: 1}}")
	n.send("{}")
	slow := n.dial()
	slow.say(`{"v":1,"type":"subscribe","channel":"topic:$P.in"}`, "records")
	const batches, each = 40, 50
	for range batches {
		n.send(slices.Repeat([]string{`{"pad":"` + strings.Repeat("x", 10_000) + `"}`}, each)...)
	}
	got, skipped := 0, 0
	for got+skipped < batches*each {
		m, err := slow.Receive()
		must(t, err)
		got, skipped = got+len(m.Payload.Records), skipped+int(m.Skipped)
	}
	if got+skipped != batches*each || skipped == 0 {
		t.Fatalf("got %d and skipped %d", got, skipped)
	}
}

func TestProtobufFrames(t *testing.T) {
	t.Parallel()
	n := runNode(t, keyed)
	conn, early, agreed, err := ws.Dialer{Protocols: []string{wire.ProtoSubprotocol}}.Dial(t.Context(), "ws://"+n.Address+"/ws")
	if must(t, err); agreed.Protocol != wire.ProtoSubprotocol {
		t.Fatal(agreed)
	}
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	for _, f := range []*wire.Frame{
		{V: 1, Type: "subscribe", Channel: n.name, Keys: [][]byte{[]byte(`"a"`)}},
		{V: 1, Type: "publish", Id: "x", Topic: n.name + ".in", Records: [][]byte{[]byte(event(time.Now(), `"k":"a"`))}},
	} {
		must(t, wsutil.WriteClientBinary(conn, stored.Append(nil, f)))
	}
	input := io.Reader(conn)
	if early != nil {
		input = early
	}
	for heard := ""; contains(heard, "hello", "snapshot", "ack x 1", `{"k":"a","n":1}`) != nil; {
		frame, err := readFrame(input)
		var f wire.Frame
		if must(t, errors.Join(err, proto.Unmarshal(frame.Payload, &f))); frame.Header.OpCode != ws.OpBinary || f.V != 1 || f.Ts == 0 {
			t.Fatal(frame.Header, &f)
		}
		heard += fmt.Sprintf("%s %s %d %s\n", f.Type, f.Id, f.Accepted, f.Rows)
	}
}

func TestRFC6455(t *testing.T) {
	t.Parallel()
	frame := func(op ws.OpCode, fin bool, payload string) []byte {
		return ws.MustCompileFrame(ws.MaskFrame(ws.NewFrame(op, fin, []byte(payload))))
	}
	text, bye := func(payload string) []byte { return frame(ws.OpText, true, payload) }, frame(ws.OpClose, true, "\x03\xe8")
	reserved := text("{}")
	reserved[0] |= 0x40
	var huge bytes.Buffer
	must(t, ws.WriteHeader(&huge, ws.Header{Fin: true, OpCode: ws.OpText, Masked: true, Length: 1 << 40}))
	cases := map[string]struct {
		frames [][]byte
		want   string
	}{
		"fragments, split in a character, around a ping": {[][]byte{
			frame(ws.OpText, false, "{\"type\":\"ping\",\"id\":\"\xc3"), frame(ws.OpPing, true, "p"), frame(ws.OpContinuation, false, ""), frame(ws.OpContinuation, true, "\xa9\"}"), bye,
		}, `pong:p "id":"é" close:1000`},
		"an unasked pong":           {[][]byte{frame(ws.OpPong, true, "x"), text(`{"type":"ping","id":1}`), bye}, `"id":1 close:1000`},
		"a close with no code":      {[][]byte{frame(ws.OpClose, true, "")}, "close:0"},
		"a close between fragments": {[][]byte{frame(ws.OpText, false, "{"), bye}, "close:1000"},
		"a close of one byte":       {[][]byte{frame(ws.OpClose, true, "x")}, "close:1002"},
		"a reserved close code":     {[][]byte{frame(ws.OpClose, true, "\x03\xed")}, "close:1002"},
		"a reason that is no UTF-8": {[][]byte{frame(ws.OpClose, true, "\x03\xe8\xff")}, "close:1007"},
		"text that is no UTF-8":     {[][]byte{text("{\"a\":\"\xff\"}")}, "close:1007"},
		"no mask":                   {[][]byte{ws.MustCompileFrame(ws.NewTextFrame([]byte("{}")))}, "close:1002"},
		"a reserved bit":            {[][]byte{reserved}, "close:1002"},
		"a reserved opcode":         {[][]byte{frame(3, true, "")}, "close:1002"},
		"a long ping":               {[][]byte{frame(ws.OpPing, true, strings.Repeat("x", 126))}, "close:1002"},
		"a fragmented ping":         {[][]byte{frame(ws.OpPing, false, "x")}, "close:1002"},
		"a stray continuation":      {[][]byte{frame(ws.OpContinuation, true, "x")}, "close:1002"},
		"text inside text":          {[][]byte{frame(ws.OpText, false, "{"), text("{}")}, "close:1002"},
		"a huge frame":              {[][]byte{huge.Bytes()}, "close:1009"},
	}
	secure := newNode(t, "")
	certificate, err := testutil.NewCertificate(secure.Dir)
	must(t, err)
	certificate.Secure(secure.Node)
	secure.run()
	for _, n := range []*node{runNode(t, ""), secure} {
		for name, c := range cases {
			for _, step := range []int{1, 1 << 20} { // a byte at a time, and all at once
				k, heard := n.dial(), ""
				for part := range slices.Chunk(slices.Concat(c.frames...), step) {
					_, _ = k.Write(part) // the node may have closed already
				}
				for f, err := readFrame(k); err == nil; f, err = readFrame(k) {
					code, _ := ws.ParseCloseFrameData(f.Payload)
					heard += map[ws.OpCode]string{ws.OpText: string(f.Payload), ws.OpPong: "pong:" + string(f.Payload), ws.OpClose: fmt.Sprint("close:", code)}[f.Header.OpCode]
				}
				if err := errors.Join(contains(heard, strings.Fields(c.want)...), count(heard, "close:", 1)); err != nil {
					t.Errorf("%s: %v", name, err)
				}
			}
		}
	}
}

func TestLimitsOnConnections(t *testing.T) {
	t.Parallel()
	n := runNode(t, "", "--connect-rate", "2", "--heartbeat", "200ms")
	mute, heard := n.dial(), ""
	for f, err := readFrame(mute); err == nil; f, err = readFrame(mute) { // it answers no ping
		heard += string(f.Payload)
	}
	must(t, contains(heard, `"type":"ping"`, `"code":"timed_out"`))
	waitUntil(t, func() error {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+n.Address+"/v1/sse?channel=none", nil)
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		defer response.Body.Close()
		if response.StatusCode != http.StatusTooManyRequests || response.Header.Get("Retry-After") == "" {
			return errors.New(response.Status)
		}
		return nil
	})
}

func TestLimitsOnWhatAClientSends(t *testing.T) {
	t.Parallel()
	n := runWithSecret(t, "", "--heartbeat", "1s")
	silent, k := n.dial(), n.dial()
	n.dial().say(`{"v":1,"type":"auth","token":"`+strings.Repeat("x", 64<<10)+`"}`, "too_large")
	k.say(`{"v":1,"type":"auth","token":"` + briefToken(time.Hour) + `"}`)
	slow := ws.MustCompileFrame(ws.MaskFrame(ws.NewTextFrame([]byte(`{"v":1,"type":"publish","topic":"slow","payload":[{}]}`))))
	for i := range slow { // for more than four heartbeats
		time.Sleep(100 * time.Millisecond)
		_, _ = k.Write(slow[i : i+1])
	}
	k.say("", `"accepted":1`)
	for i := range 257 {
		k.say(fmt.Sprintf(`{"v":1,"type":"publish","topic":"t%d","payload":[]}`, i), "ack")
		k.say(fmt.Sprintf(`{"v":1,"type":"subscribe","channel":"topic:t%d"}`, i), map[bool]string{true: "records", false: "at most 256"}[i < 256])
	}
	silent.say("", "no token came within 10s")
}

func TestSSEResumesFromTheLastEventID(t *testing.T) {
	t.Parallel()
	n := runNode(t, keyed)
	read := func(lastID, until string) (id, text string) {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+n.Address+"/v1/sse?channel="+n.name, nil)
		request.Header.Set("Last-Event-ID", lastID)
		response, err := (&http.Client{Timeout: testTimeout}).Do(request)
		must(t, err)
		defer response.Body.Close()
		for lines := bufio.NewScanner(response.Body); !strings.Contains(text, until) && lines.Scan(); text += lines.Text() {
			if rest, ok := strings.CutPrefix(lines.Text(), "id: "); ok {
				id = rest
			}
		}
		return id, text
	}
	n.send(event(time.Now(), `"k":"a"`))
	id, _ := read("", `"k":"a"`)
	n.send(event(time.Now(), `"k":"b"`))
	_, text := read(id, `"k":"b"`)
	must(t, errors.Join(contains(text, `"type":"update"`, `"k":"b"`), count(text, "snapshot", 0), count(text, `"k":"a"`, 0)))
}

func readFrame(from io.Reader) (f ws.Frame, err error) {
	if f.Header, err = ws.ReadHeader(from); err == nil {
		f.Payload, err = io.ReadAll(io.LimitReader(from, f.Header.Length))
	}
	return f, err
}
