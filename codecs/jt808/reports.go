package jt808

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"time"

	"troupe/codecs/tracker"
	"troupe/codecs/value"
)

// Zone is that of a device's times, unless it is set otherwise.
var Zone = time.FixedZone("+08:00", 8*3600)

const (
	locationBytes = 28

	ignitionBit = 1 << 0
	fixBit      = 1 << 1
	southBit    = 1 << 2
	westBit     = 1 << 3
)

// Vendors reuse these ids, so an item counts only at its standard length.
var standardItems = []tracker.Mapping{
	{Name: "odometer_km", Item: 0x01, Length: 4, Scale: tracker.Tenths},
	{Name: "fuel_l", Item: 0x02, Length: 2, Scale: tracker.Tenths},
	{Name: "recorder_speed_kmh", Item: 0x03, Length: 2, Scale: tracker.Tenths},
	{Name: "cargo_c", Item: 0x06, Length: 2, Encoding: tracker.SignAndMagnitude},
	{Name: "vehicle_bits", Item: 0x25, Length: 4},
	{Name: "sleep_bits", Item: 0x2a, Length: 2},
	{Name: "analog_0", Item: 0x2b, Length: 4, At: 2},
	{Name: "analog_1", Item: 0x2b, Length: 4, Bytes: 2},
	{Name: "signal", Item: 0x30, Length: 1},
	{Name: "satellites", Item: 0x31, Length: 1},
}

var itemNames = func() (names [256]string) {
	for id := range names {
		names[id] = fmt.Sprintf("0x%02X", id)
	}
	return names
}()

// readLocation takes a body of at least locationBytes.
func readLocation(r *tracker.Report, body []byte, settings tracker.Settings) {
	alarms, status := be.Uint32(body), be.Uint32(body[4:])
	r.Positioned, r.Valid = true, status&fixBit != 0
	if r.Lat = 10 * int64(be.Uint32(body[8:])); status&southBit != 0 {
		r.Lat = -r.Lat
	}
	if r.Lon = 10 * int64(be.Uint32(body[12:])); status&westBit != 0 {
		r.Lon = -r.Lon
	}
	r.Altitude, r.SpeedTenths, r.Heading = int(int16(be.Uint16(body[16:]))), int(be.Uint16(body[18:])), int(be.Uint16(body[20:]))
	r.Time = readTime(body[22:locationBytes], cmp.Or(settings.Zone, Zone))
	for items := body[locationBytes:]; len(items) >= 2 && len(items) >= 2+int(items[1]); items = items[2+int(items[1]):] {
		if data := items[2:][:items[1]]; r.Keep(itemNames[items[0]], data) {
			r.Map(uint32(items[0]), data, settings, standardItems)
		}
	}
	r.Set("ignition", value.OfBool(status&ignitionBit != 0))
	r.Set("emergency", value.OfBool(alarms&1 != 0))
	r.Set("alarm_bits", value.OfInt(int64(alarms)))
	r.Set("status_bits", value.OfInt(int64(status)))
}

// digits reads BCD, and makes any other nibble too large for a part of a time.
func digits(b byte) int {
	if b&15 > 9 {
		return 100
	}
	return int(b>>4)*10 + int(b&15)
}

// readTime returns zero for a date that does not exist.
func readTime(bcd []byte, zone *time.Location) time.Time {
	year, month, day, hour, minute, second := digits(bcd[0]), digits(bcd[1]), digits(bcd[2]), digits(bcd[3]), digits(bcd[4]), digits(bcd[5])
	t := time.Date(2000+year, time.Month(month), day, hour, minute, second, 0, zone)
	if year > 99 || month < 1 || month > 12 || hour > 23 || minute > 59 || second > 59 || t.Day() != day {
		return time.Time{}
	}
	return t
}

func appendTime(buf []byte, t time.Time) []byte {
	buf, _ = hex.AppendDecode(buf, []byte(t.Format("060102150405")))
	return buf
}

// AppendLocation adds the body that a device sends for a report, with no items.
func AppendLocation(buf []byte, r tracker.Report) []byte {
	status := uint32(ignitionBit)
	for bit, set := range [...]bool{1: r.Valid, 2: r.Lat < 0, 3: r.Lon < 0} {
		if set {
			status |= 1 << bit
		}
	}
	buf = be.AppendUint32(be.AppendUint32(buf, 0), status)
	buf = be.AppendUint32(be.AppendUint32(buf, uint32(max(r.Lat, -r.Lat)/10)), uint32(max(r.Lon, -r.Lon)/10))
	buf = be.AppendUint16(be.AppendUint16(be.AppendUint16(buf, uint16(r.Altitude)), uint16(r.SpeedTenths)), uint16(r.Heading))
	return appendTime(buf, r.Time.In(Zone))
}

// splitBatch returns nil if any record is cut short, since an acknowledgement covers them all.
func splitBatch(body []byte) (locations [][]byte) {
	if len(body) < 3 {
		return nil
	}
	for rest := body[3:]; len(rest) >= 2; {
		n := int(be.Uint16(rest))
		if n < locationBytes || len(rest) < 2+n {
			break
		}
		locations, rest = append(locations, rest[2:2+n]), rest[2+n:]
	}
	if len(locations) < int(be.Uint16(body)) {
		return nil
	}
	return locations
}

const canHeader, canFrame = 7, 12

func wholeCAN(body []byte) bool {
	return len(body) >= canHeader+canFrame && len(body) >= canHeader+canFrame*int(be.Uint16(body))
}

func readCAN(r *tracker.Report, body []byte, settings tracker.Settings) {
	const identifierBits, largestStandard = 1<<29 - 1, 0x7ff
	// There is no date, so take the one that is nearest.
	zone := cmp.Or(settings.Zone, Zone)
	today := appendTime(nil, r.Arrival.In(zone))
	if copy(today[3:], body[2:5]); !readTime(today, zone).IsZero() {
		t := readTime(today, zone).Add(time.Duration(min(digits(body[5])*100+digits(body[6]), 999)) * time.Millisecond)
		r.Time = t.Add(r.Arrival.Sub(t).Round(24 * time.Hour))
	}
	r.Keep("can", body[canHeader:])
	for i := (len(body)-canHeader)/canFrame - 1; i >= 0; i-- { // the last value of a signal counts
		frame := body[canHeader+i*canFrame:][:canFrame]
		if identifier := be.Uint32(frame) & identifierBits; identifier > largestStandard {
			r.MapCAN(identifier, frame[4:], settings)
		}
	}
}
