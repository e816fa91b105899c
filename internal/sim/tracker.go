// Package sim makes up the traffic of the demo, the tests and the benchmarks: trackers, frames and scanned pages.
package sim

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"net"
	"time"

	"troupe/codecs/jt808"
	"troupe/codecs/tracker"
)

// Tracker is the device's end of a JT/T 808 connection. It is for one goroutine, or one that sends and one that receives.
type Tracker struct {
	net.Conn
	address  jt808.Address
	serial   uint16
	splitter jt808.Splitter
	received []jt808.Frame
	buf      [256]byte
}

// NewTracker returns the device with this number on a connection.
func NewTracker(conn net.Conn, device string) *Tracker {
	return &Tracker{Conn: conn, address: jt808.AddressOf(device)}
}

// Frame returns a message with the next serial number.
func (t *Tracker) Frame(id uint16, body []byte) []byte {
	t.serial++
	return jt808.Frame{Address: t.address, ID: id, Serial: t.serial, Body: body}.Append(nil)
}

// Send writes a message.
func (t *Tracker) Send(id uint16, body []byte) error {
	_, err := t.Write(t.Frame(id, body))
	return err
}

// Receive returns the server's next message.
func (t *Tracker) Receive() (f jt808.Frame, err error) {
	for len(t.received) == 0 && err == nil {
		var n int
		n, err = t.Read(t.buf[:])
		t.splitter.Split(t.buf[:n], func(f jt808.Frame, fault error) {
			f.Body = bytes.Clone(f.Body)
			t.received, err = append(t.received, f), cmp.Or(err, fault)
		})
	}
	if err == nil {
		f, t.received = t.received[0], t.received[1:]
	}
	return f, err
}

// Call sends a message, and fails unless the server answers that it has succeeded.
func (t *Tracker) Call(id uint16, body []byte) error {
	if err := t.Send(id, body); err != nil {
		return err
	}
	f, err := t.Receive()
	if want := append(binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, t.serial), id), 0); err == nil && !bytes.Equal(f.Body, want) {
		return fmt.Errorf("the answer is %04x %x, not %x", f.ID, f.Body, want)
	}
	return err
}

// Location returns the body of a valid report, with these items after it.
func Location(at time.Time, lat, lon, speed float64, heading int, items ...byte) []byte {
	return append(jt808.AppendLocation(nil, tracker.Report{
		Time: at, Valid: true, Lat: int64(math.Round(lat * tracker.Degree)), Lon: int64(math.Round(lon * tracker.Degree)), Altitude: 40, SpeedTenths: int(10 * speed), Heading: heading,
	}), items...)
}

// Engine returns the body of a CAN report with the engine's speed and its coolant's temperature.
func Engine(at time.Time, rpm, coolant int) []byte {
	body, _ := hex.DecodeString(fmt.Sprintf("0002%s0000"+"4cf00400ffffff%02x%02xffffff"+"58feee00%02xffffffffffffff",
		at.In(jt808.Zone).Format("150405"), byte(8*rpm), byte(8*rpm>>8), coolant+40))
	return body
}
