package tracker_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"troupe/codecs/jt808"
	"troupe/codecs/teltonika"
	"troupe/internal/sim"
)

var address = jt808.AddressOf("10000009001")

func frame(id uint16, body []byte) []byte {
	return jt808.Frame{Address: address, ID: id, Serial: 0x7e7d, Body: body}.Append(nil)
}

func location(second int) []byte {
	return sim.Location(arrival.Add(time.Duration(second)*time.Second), -33.45, -70.7, 12.6, 90, 0x01, 4, 0, 0, 0x7e, 0x7d)
}

func packet(second int) []byte {
	return teltonika.Packet(8, 1, append(binary.BigEndian.AppendUint64(nil, uint64(arrival.UnixMilli())+1000*uint64(second)),
		unhex("00 00989680 01312d00 fff6 005a 09 000c 00 02 01 20f6 01 425dc0 00 00")...))
}

func TestAnySplittingGivesTheSameRecordsAndDamageCostsOnlyItsFrame(t *testing.T) {
	for protocol, one := range map[string]func(int) []byte{"jt808": func(i int) []byte { return frame(jt808.Location, location(i)) }, "teltonika": packet} {
		bad := one(9)
		bad[20] ^= 1
		for name, between := range map[string][]byte{"nothing": nil, "garbage": []byte("GET / HTTP/1.1\r\n\x00\x00\x7d"), "a bad checksum": bad, "a cut": one(9)[:25], "a flood": bytes.Repeat([]byte{0x55}, 50_000)} {
			for _, size := range []int{1, 7, 1 << 20} {
				c, l := loggedIn(protocol, address)
				for chunk := range slices.Chunk(slices.Concat(one(1), between, one(2), one(3)), size) {
					if err := c.Read(chunk); err != nil {
						t.Fatal(err)
					}
				}
				if len(l.records) != 3 || len(l.replies) != 3 || l.records[1]["time"] != "2027-01-02T08:00:02Z" || (l.dropped == nil) != (between == nil) {
					t.Errorf("%s with %s, by %d: %v, %.5v", protocol, name, size, l.records, l.dropped)
				}
			}
		}
	}
}

func TestPartsJoinInAnyOrderAndMissingOnesAreAskedFor(t *testing.T) {
	body := []byte{0, 3, 1}
	for i := range 3 {
		body = append(binary.BigEndian.AppendUint16(body, uint16(len(location(i)))), location(i)...)
	}
	c, l := loggedIn("jt808", address)
	for _, i := range []uint16{1, 3, 1, 2} {
		_ = c.Read(jt808.Frame{Address: address, ID: jt808.Batch, Serial: 40 + i, Total: 3, Index: i, Body: body[37*(i-1) : 37*i]}.Append(nil))
	}
	if len(l.records) != 3 || len(l.replies) != 5 || !strings.HasPrefix(l.replies[2], "7e8003") || !strings.Contains(l.replies[2], "0029010002") {
		t.Errorf("%v\n%v", l.records, l.replies)
	}
}

func TestSignalsAndSuspectValues(t *testing.T) {
	probe := func(reading string) []byte {
		return teltonika.Packet(8, 1, append(binary.BigEndian.AppendUint64(nil, uint64(arrival.UnixMilli())), unhex("00 00989680 01312d00 fff6 005a 09 000c 00 01 00 00 01 48"+reading+"00")...))
	}
	for _, c := range []struct {
		protocol string
		wire     []byte
		want     string
	}{
		{"jt808", frame(jt808.CAN, sim.Engine(arrival.Add(-9*time.Hour), 1850, -5)), "signals:map[coolant_c:-5 rpm:1850] speed_kmh:<nil> time:2027-01-01T23:00:00Z"},
		{"jt808", frame(jt808.CAN, unhex("0002 1600000000 58fee500 10270000ffffffff 58feee00 ffffffffffffffff")), "signals:map[engine_hours:500]"},
		{"jt808", frame(jt808.Location, append(location(0), 0x06, 2, 0x80, 5, 0x02, 1, 9, 0xe1, 200)), "cargo_c:-5 emergency:false ignition:true odometer_km:3238.1"},
		{"jt808", frame(jt808.Location, location(3*365*86400)), "suspect:time time:2030-01-01T08:00:00Z valid:false"},
		{"jt808", frame(jt808.Location, location(-1024*7*86400)), "suspect:time"},
		{"jt808", frame(jt808.Location, append(location(0)[:22], 0, 0, 0, 0, 0, 0)), "suspect:time time:2027-01-02T08:00:00Z"},
		{"jt808", frame(jt808.Location, sim.Location(arrival, 91, 0, 0, 0)), "suspect:position"},
		{"teltonika", probe("000000d7"), "signals:map[event:0 priority:0 probe_c:21.5 "},
		{"teltonika", probe("00000bb8"), "signals:map[event:0 priority:0 satellites"}, // it is not connected
		{"teltonika", packet(0), "coolant_c:-10 event:0 power_v:24 priority:0 satellites:9"},
	} {
		codec, l := loggedIn(c.protocol, address)
		if _ = codec.Read(c.wire); !strings.Contains(fmt.Sprint(l.records), c.want) {
			t.Errorf("%v lacks %s", l.records, c.want)
		}
	}
}

// The fuzzers also wrap their input in a valid frame, or they would never get past the checksum.

func FuzzJT808(f *testing.F) {
	f.Add(uint16(jt808.Location), location(0))
	f.Add(uint16(jt808.CAN), sim.Engine(arrival, 1, 1))
	for _, id := range []uint16{jt808.Batch, jt808.Register, jt808.Authenticate, jt808.Located, jt808.DeviceAnswer} {
		f.Add(id, append([]byte{0, 1, 0, 0, 34}, location(0)...))
	}
	f.Fuzz(func(t *testing.T, id uint16, data []byte) {
		c, l := loggedIn("jt808", address)
		data, newer := data[:min(len(data), 1023)], address
		newer.Is2019 = true
		_ = c.Read(slices.Concat(data, frame(id, data), jt808.Frame{Address: newer, ID: id, Body: data}.Append(nil)))
		before := len(l.records)
		if _ = c.Read(frame(jt808.Location, location(1))); len(l.records) != before+1 && id != jt808.Authenticate {
			t.Fatal("the next frame is lost")
		}
	})
}

func FuzzTeltonika(f *testing.F) {
	f.Add(byte(8), byte(1), packet(0)[10:len(packet(0))-5])
	f.Add(byte(0x8e), byte(1), make([]byte, 38))
	f.Add(byte(12), byte(1), []byte("\x06\x00\x00\x00\x02ok"))
	f.Fuzz(func(t *testing.T, id, count byte, data []byte) {
		_ = teltonika.New(&link{}).Read(bytes.Clone(data))
		c, l := loggedIn("teltonika", address)
		_ = c.Read(teltonika.Packet(id, count, data))
		if n := len(l.records); (n > 0) != (l.replies != nil && count > 0) || (n > 0 && n != int(count)) {
			t.Fatalf("%d records of %d, and the answer %v", n, count, l.replies)
		}
		_ = c.Read(data)
	})
}
