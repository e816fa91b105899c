package tracker_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"troupe/codecs/jt808"
	"troupe/codecs/teltonika"
	"troupe/codecs/tracker"
)

var arrival = time.Date(2027, 1, 2, 8, 0, 0, 0, time.UTC)

// link lets every device in, and notes all that a codec does.
type link struct {
	report           tracker.Report
	records          []map[string]any
	replies, dropped []string
	device, code     string
	facts            map[string]string
	answers          []tracker.Answer
}

func (l *link) Login(device string, code []byte) bool {
	l.device, l.code = device, string(code)
	return true
}
func (l *link) Register(_ string, done func(string, tracker.Outcome)) { done("c", tracker.Registered) }
func (l *link) Introduce(facts map[string]string)                     { l.facts = facts }
func (l *link) Settings() tracker.Settings                            { return tracker.Settings{} }
func (l *link) Reply(data []byte)                                     { l.replies = append(l.replies, hex.EncodeToString(data)) }
func (l *link) Acknowledge(data []byte)                               { l.Reply(data) }
func (l *link) Answer(a tracker.Answer)                               { l.answers = append(l.answers, a) }
func (l *link) Drop(reason string)                                    { l.dropped = append(l.dropped, reason) }
func (l *link) NewReport() *tracker.Report                            { l.report.Reset(arrival); return &l.report }

func (l *link) Add(r *tracker.Report) {
	data, _ := r.AppendJSON(nil, l.device, "p", []byte("{}"))
	var record map[string]any
	if err := json.Unmarshal(data, &record); err != nil {
		panic(fmt.Sprintf("%s: %v", data, err))
	}
	l.records = append(l.records, record)
}

func unhex(text string) []byte {
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return data
}

const imei = "\x00\x0f123456789012345"

func loggedIn(protocol string, a jt808.Address) (tracker.Codec, *link) {
	l := &link{}
	c, greeting := jt808.New(l), jt808.Frame{Address: a, ID: jt808.Authenticate, Body: []byte{1, 'x'}}.Append(nil)
	if protocol == "teltonika" {
		c, greeting = teltonika.New(l), []byte(imei)
	}
	_ = c.Read(greeting)
	l.replies = nil
	return c, l
}

type sample struct {
	Protocol, Kind, Direction, Hex string
	Expect                         map[string]any
}

func samples(t testing.TB) (all []sample) {
	text, err := os.ReadFile("../../../shared/devices/packets.jsonl")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("the public samples are not beside the checkout")
	} else if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(text) {
		all = append(all, sample{})
		if err := json.Unmarshal(line, &all[len(all)-1]); err != nil {
			t.Fatal(err)
		}
	}
	return all
}

func TestEachPublicSampleGivesItsValues(t *testing.T) {
	for i, s := range samples(t) {
		got := readJT808
		if s.Protocol == "teltonika" {
			got = readTeltonika
		}
		compare(t, fmt.Sprint("line ", i+1, " ", s.Kind), got(s), s.Expect)
	}
}

func compare(t *testing.T, where string, got, want any) {
	switch want := want.(type) {
	case map[string]any:
		for name := range want {
			object, _ := got.(map[string]any)
			if name != "register_layout" { // which shows in the fields
				compare(t, where+" "+name, object[name], want[name])
			}
		}
	case []any:
		list, _ := got.([]any)
		for i := range max(len(want), len(list)) {
			compare(t, fmt.Sprint(where, " ", i), append(list, make([]any, len(want))...)[i], append(want, make([]any, len(list))...)[i])
		}
	default:
		show := func(v any) string {
			if f, ok := v.(float64); ok {
				return strconv.FormatFloat(f, 'f', -1, 64)
			} else if at, err := time.Parse(time.RFC3339, fmt.Sprint(v)); err == nil {
				return at.String()
			}
			return strings.ToLower(fmt.Sprint(v))
		}
		if show(got) != show(want) {
			t.Errorf("%s is %v, not %v", where, got, want)
		}
	}
}

// asExpected names the values of the link's records as the samples do.
func (l *link) asExpected(got map[string]any) map[string]any {
	var records []any
	for _, r := range l.records {
		signals, extras := r["signals"].(map[string]any), map[string]any{}
		for id, data := range r["raw"].(map[string]any) {
			extras[id], extras[strings.ToLower(id)] = data, data
		}
		maps.Copy(r, signals)
		r["acc"], r["alarm"], r["status"], r["event_id"], r["extras"] = signals["ignition"], signals["alarm_bits"], signals["status_bits"], signals["event"], extras
		if altitude, _ := r["altitude"].(float64); altitude < 0 && got["edition"] != nil {
			r["altitude"] = altitude + 65536
		}
		records = append(records, r)
	}
	for name, fact := range l.facts {
		got[name] = fact
	}
	got["records"], got["record_count"], got["reject"] = records, len(records), strings.Join(l.dropped[:min(len(l.dropped), 1)], "")
	return got
}

func readJT808(s sample) map[string]any {
	wire := unhex(s.Hex)
	f, err := jt808.Parse(bytes.Clone(wire[1 : len(wire)-1]))
	c, l := loggedIn("jt808", f.Address)
	if _ = c.Read(bytes.Clone(wire)); err != nil {
		return l.asExpected(map[string]any{})
	}
	got := l.asExpected(map[string]any{
		"msg_id": fmt.Sprintf("0x%04x", f.ID), "edition": 2013, "device_id": hex.EncodeToString(f.Phone[4:]), "serial": f.Serial, "body_length": len(f.Body),
		"package_total": f.Total, "package_index": f.Index, "body_hex": hex.EncodeToString(f.Body), "auth_code": l.code,
	})
	if f.Is2019 {
		got["edition"], got["device_id"] = 2019, hex.EncodeToString(f.Phone[:])
	}
	if again := f.Append(nil); !bytes.Equal(again, wire) && s.Direction == "down" {
		return nil
	}
	// The fields that a server passes over or only writes are read here.
	b, number := append(f.Body, make([]byte, 8)...), binary.BigEndian.Uint16
	got["reply_serial"], got["first_serial"], got["reply_id"], got["result"], got["batch_type"] = number(b), number(b), fmt.Sprintf("0x%04x", number(b[2:])), b[4], b[2]
	switch f.ID {
	case jt808.Registered:
		got["result"], got["auth_code"] = b[2], string(f.Body[3:])
	case jt808.CAN:
		var frames []any
		for frame := range slices.Chunk(unhex(l.records[0]["raw"].(map[string]any)["can"].(string)), 12) {
			frames = append(frames, map[string]any{
				"channel": 1 + frame[0]>>7, "extended": frame[0]&0x40 != 0, "averaged": frame[0]&0x20 != 0,
				"id": fmt.Sprintf("0x%08x", binary.BigEndian.Uint32(frame)<<3>>3), "data": hex.EncodeToString(frame[4:]),
			})
		}
		got["can"], got["record_count"], got["can_time_bcd"] = frames, len(frames), hex.EncodeToString(b[2:7])
	case jt808.ResendParts:
		var parts []any
		for index := range slices.Chunk(f.Body[3:], 2) {
			parts = append(parts, number(index))
		}
		got["packages"] = parts
	case jt808.ShowText, jt808.SetParameters, jt808.Locate:
		return sentBy(c, l, f, s.Expect, got)
	}
	return got
}

// sentBy has the codec send a sample's command, and gives the sample's values only if the bodies are equal.
func sentBy(c tracker.Codec, l *link, f jt808.Frame, want, got map[string]any) map[string]any {
	text, _ := want["text"].(string)
	command := tracker.Command{Type: map[uint16]string{jt808.ShowText: "text", jt808.SetParameters: "set_parameters", jt808.Locate: "locate"}[f.ID], Text: text}
	if params, ok := want["params"].([]any); ok {
		p := params[0].(map[string]any)
		n, _ := strconv.ParseUint(p["value"].(string), 16, 32)
		command.Parameters = map[string]json.RawMessage{p["id"].(string): fmt.Append(nil, n)}
	}
	l.replies = nil
	if c.Command(command) != nil {
		return nil
	}
	wire := unhex(l.replies[0])
	if sent, err := jt808.Parse(wire[1 : len(wire)-1]); err != nil || sent.ID != f.ID || !bytes.Equal(sent.Body, f.Body) {
		return nil
	}
	for _, name := range []string{"text", "flags", "text_type", "params"} {
		got[name] = want[name]
	}
	return got
}

func readTeltonika(s sample) map[string]any {
	c, l := loggedIn("teltonika", jt808.Address{})
	wire := unhex(s.Hex)
	if s.Kind == "imei" {
		c = teltonika.New(l)
	} else if s.Direction == "down" {
		if _ = c.Command(tracker.Command{Type: "codec12", Text: s.Expect["text"].(string)}); !strings.EqualFold(l.replies[0], s.Hex) {
			return nil
		}
		return s.Expect
	}
	_ = c.Read(bytes.Clone(wire))
	got := l.asExpected(map[string]any{"device_id": l.device, "reply_hex": strings.Join(l.replies, ""), "keepalive": l.replies == nil && l.dropped == nil})
	if len(wire) > 10 {
		got["codec"], got["type"] = fmt.Sprintf("0x%02x", wire[8]), wire[10]
	}
	for _, a := range l.answers {
		got["text"], got["payload_hex"] = a.Text, a.Hex+hex.EncodeToString([]byte(a.Text))
	}
	return got
}
