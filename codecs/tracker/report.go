package tracker

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"

	"troupe/codecs/value"
)

// Topic is where reports go.
const Topic = "telemetry"

// A report's time is suspect beyond these. A receiver whose week number has rolled over is 19.6 years behind.
const (
	MostAhead  = 5 * time.Minute
	mostBehind = 15 * 365 * 24 * time.Hour
)

// Degree is the unit of a report's coordinates.
const Degree = 10_000_000

// Report is one reading of a device.
type Report struct {
	// Arrival is set by the node. Time stays zero if the device's cannot be read.
	Arrival, Time time.Time
	// Positioned is false for a report that has only signals, and Valid is false without a fix.
	Positioned, Valid bool
	Lat, Lon          int64
	Altitude, Heading int
	SpeedTenths       int // km/h
	Signals           []Signal
	Raw               []Item
}

// Signal is a named value.
type Signal struct {
	Name  string
	Value value.Value
}

// Item is a value as the device sent it.
type Item struct {
	Name string
	Data []byte
}

// Reset makes the report blank, and keeps its memory.
func (r *Report) Reset(arrival time.Time) {
	*r = Report{Arrival: arrival, Signals: r.Signals[:0], Raw: r.Raw[:0]}
}

// Set adds a signal, unless the report has one of that name.
func (r *Report) Set(name string, v value.Value) {
	if !slices.ContainsFunc(r.Signals, func(s Signal) bool { return s.Name == name }) {
		r.Signals = append(r.Signals, Signal{name, v})
	}
}

// Keep adds an item and reports true, unless the report has one of that name.
func (r *Report) Keep(name string, data []byte) bool {
	repeated := slices.ContainsFunc(r.Raw, func(item Item) bool { return item.Name == name })
	if !repeated {
		r.Raw = append(r.Raw, Item{name, data})
	}
	return !repeated
}

// suspect names what cannot be right in the report, if anything.
func (r *Report) suspect() string {
	switch ahead := r.Time.Sub(r.Arrival); {
	case ahead > MostAhead || ahead < -mostBehind:
		return "time"
	case max(r.Lat, -r.Lat) > 90*Degree || max(r.Lon, -r.Lon) > 180*Degree || (r.Valid && r.Lat == 0 && r.Lon == 0):
		return "position"
	}
	return ""
}

// AppendJSON appends the report as a record of the topic. Its id is a hash of what the device sent,
// so a report that is sent again has the same one.
func (r *Report) AppendJSON(buf []byte, device, protocol string, attributes []byte) (_ []byte, id uint64) {
	start, suspect := len(buf), r.suspect()
	buf = value.AppendQuoted(append(buf, `{"device":`...), device)
	buf = value.AppendQuoted(append(buf, `,"protocol":`...), protocol)
	buf = cmp.Or(r.Time, r.Arrival).UTC().AppendFormat(append(buf, `,"time":"`...), time.RFC3339Nano)
	if r.Positioned {
		buf = value.OfDecimal(r.Lat, 7).AppendJSON(append(buf, `","lat":`...))
		buf = value.OfDecimal(r.Lon, 7).AppendJSON(append(buf, `,"lon":`...))
		buf = strconv.AppendInt(append(buf, `,"altitude":`...), int64(r.Altitude), 10)
		buf = value.OfDecimal(int64(r.SpeedTenths), 1).AppendJSON(append(buf, `,"speed_kmh":`...))
		buf = strconv.AppendInt(append(buf, `,"heading":`...), int64(r.Heading), 10)
	} else {
		buf = append(buf, `","lat":null,"lon":null,"altitude":null,"speed_kmh":null,"heading":null`...)
	}
	buf = append(buf, `,"raw":{`...)
	for _, item := range r.Raw {
		buf = append(hex.AppendEncode(append(value.AppendQuoted(buf, item.Name), `:"`...), item.Data), `",`...)
	}
	buf = append(closeObject(buf), `,"signals":{`...)
	for _, s := range r.Signals {
		buf = append(s.Value.AppendJSON(append(value.AppendQuoted(buf, s.Name), ':')), ',')
	}
	id = xxhash.Sum64(buf[start:])
	if buf = strconv.AppendBool(append(closeObject(buf), `,"valid":`...), r.Valid && suspect == ""); suspect != "" {
		buf = value.AppendQuoted(append(buf, `,"suspect":`...), suspect)
	}
	buf = hex.AppendEncode(append(buf, `,"id":"`...), binary.BigEndian.AppendUint64(make([]byte, 0, 8), id))
	return append(append(append(buf, `","attributes":`...), attributes...), '}'), id
}

func closeObject(buf []byte) []byte {
	if last := len(buf) - 1; buf[last] == ',' {
		buf = buf[:last]
	}
	return append(buf, '}')
}
