package troupetest

import (
	"bytes"
	"crypto/rand"
	"errors"
	"time"

	"troupe"
	"troupe/codecs/tracker"
)

// Device is the far end of one connection to a protocol's codec. Its fields may be changed between calls.
type Device struct {
	// Now is when reports arrive.
	Now time.Time
	// Registry has the code of each device that may connect. One whose code is "" may register.
	Registry map[string]string
	// Settings are those of the device that logs in.
	Settings tracker.Settings
	// StorageDown loses reports, and so their acknowledgements.
	StorageDown bool

	// Reports are the records of the topic telemetry, and Dropped the reasons for which input was of no use.
	Reports, Dropped []string
	// Answer is that to the last command, or nil while there is none.
	Answer *tracker.Answer

	protocol string
	codec    tracker.Codec
	link     link
	closed   error
}

// NewDevice opens a connection.
func NewDevice(p troupe.Protocol, now time.Time, registry map[string]string) *Device {
	d := &Device{Now: now, Registry: registry, protocol: p.Name}
	d.link.Device = d
	d.codec = p.New(&d.link)
	return d
}

// Send gives the codec one read's bytes, and returns what the device gets back. An error means that the connection is closed.
func (d *Device) Send(data []byte) (received []byte, err error) {
	if d.closed != nil {
		return nil, d.closed
	}
	l, read := &d.link, bytes.Clone(data)
	d.closed = d.codec.Read(read)
	clear(read) // a node uses its buffer again, so a codec that keeps it must fail here too
	for len(l.later) > 0 {
		next := l.later[0]
		l.later = l.later[1:]
		next()
	}
	if !d.StorageDown {
		if d.Reports = append(d.Reports, l.added...); d.closed == nil {
			l.Reply(l.acknowledged)
		}
	}
	received, l.out, l.added, l.acknowledged = l.out, nil, nil, nil
	return received, d.closed
}

// Command returns what the device gets. What it answers through Send goes to Answer.
func (d *Device) Command(command tracker.Command) (received []byte, err error) {
	l := &d.link
	if l.id == "" || d.closed != nil {
		return nil, errors.New("the device is not connected")
	}
	err = d.codec.Command(command)
	d.Answer, l.asked, received, l.out = nil, err == nil, l.out, nil
	return received, err
}

// link is the node's end.
type link struct {
	*Device
	id                string
	asked             bool
	report            tracker.Report
	record            []byte
	added             []string
	out, acknowledged []byte
	later             []func()
}

func (l *link) Login(id string, code []byte) bool {
	want, known := l.Registry[id]
	if !known || (l.id != "" && l.id != id) || (code != nil && (want == "" || want != string(code))) {
		return false
	}
	l.id = id
	return true
}

func (l *link) Register(id string, done func(string, tracker.Outcome)) {
	l.later = append(l.later, func() {
		switch code, known := l.Registry[id]; {
		case !known:
			done("", tracker.UnknownDevice)
		case code != "":
			done("", tracker.AlreadyRegistered)
		default:
			l.Registry[id] = rand.Text()[:16]
			done(l.Registry[id], tracker.Registered)
		}
	})
}

func (l *link) Settings() tracker.Settings { return l.Device.Settings }
func (l *link) Reply(data []byte)          { l.out = append(l.out, data...) }
func (l *link) Acknowledge(data []byte)    { l.acknowledged = append(l.acknowledged, data...) }
func (l *link) Drop(reason string)         { l.Dropped = append(l.Dropped, reason) }

func (l *link) NewReport() *tracker.Report {
	l.report.Reset(l.Now)
	return &l.report
}

func (l *link) Add(r *tracker.Report) {
	if l.id != "" {
		l.record, _ = r.AppendJSON(nil, l.id, l.protocol, []byte("{}"))
		l.added = append(l.added, string(l.record))
	}
}

func (l *link) Answer(a tracker.Answer) {
	if a.Located {
		a.Report = l.record
	}
	if l.asked {
		l.Device.Answer, l.asked = &a, false
	}
}
