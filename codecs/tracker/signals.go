package tracker

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"troupe/codecs/value"
)

// Mapping says where a signal is among a report's items, and how to read it.
type Mapping struct {
	Name string
	// Item is an item's id, or with J1939, the number of a parameter group.
	Item  uint32
	J1939 bool
	// Model limits it to devices of one model. Length limits it to items of that length.
	Model  string
	Length int
	// Bytes are read from At. If zero, they are the rest of the item.
	At, Bytes int
	Encoding  Encoding
	// The signal is the number times Scale, plus Add. Both may be null.
	Scale, Add value.Value
	// Faults are numbers that say why there is no reading.
	Faults []int64
}

// Encoding is how bytes stand for a value.
type Encoding uint8

// The encodings. Numbers are big-endian, except in J1939.
const (
	Unsigned Encoding = iota
	Signed
	Switch
	Text
	SignAndMagnitude
	Minutes // read as hours
)

// Scales of the standard signals.
var (
	Tenths      = value.OfDecimal(1, 1)
	Thousandths = value.OfDecimal(1, 3)
)

// Map adds the signals that an item has.
func (r *Report) Map(item uint32, data []byte, settings Settings, standard []Mapping) {
	r.apply(item, false, data, settings, standard)
}

// MapCAN adds the signals of a J1939 frame.
func (r *Report) MapCAN(identifier uint32, data []byte, settings Settings) {
	group := identifier >> 8 & 0x3ffff
	if group>>8&0xff < 240 { // its low byte is an address
		group &^= 0xff
	}
	r.apply(group, true, data, settings, j1939)
}

func (r *Report) apply(item uint32, can bool, data []byte, settings Settings, standard []Mapping) {
	for _, mappings := range [...][]Mapping{settings.Signals, standard} {
		for i := range mappings {
			if m := &mappings[i]; m.Item == item && m.J1939 == can && (m.Model == "" || strings.EqualFold(m.Model, settings.Model)) {
				if v := m.read(data); v.Kind() != value.Null {
					r.Set(m.Name, v)
				}
			}
		}
	}
}

// read returns null if the item does not have the signal.
func (m *Mapping) read(data []byte) value.Value {
	if (m.Length != 0 && len(data) != m.Length) || m.At+max(m.Bytes, 1) > len(data) {
		return value.Value{}
	}
	if data = data[m.At:]; m.Bytes > 0 {
		data = data[:m.Bytes]
	}
	if m.Encoding == Text {
		return value.OfText(strings.ToValidUTF8(strings.Trim(string(data), "\x00 "), "\ufffd"))
	} else if len(data) > 8 || (m.J1939 && m.Encoding == Unsigned && data[len(data)-1] > 0xfa) { // which means "not available" or "error"
		return value.Value{}
	}
	var n uint64
	for i, b := range data {
		if m.J1939 {
			n |= uint64(b) << (8 * i)
		} else {
			n = n<<8 | uint64(b)
		}
	}
	if slices.Contains(m.Faults, int64(n)) {
		return value.Value{}
	}
	v := m.Encoding.decode(n, 8*len(data))
	if m.Scale.Kind() == value.Number && v.Kind() == value.Number {
		v = value.Multiply(v, m.Scale)
	}
	if m.Add.Kind() == value.Number && v.Kind() == value.Number {
		v = value.Add(v, m.Add)
	}
	return v
}

func (e Encoding) decode(n uint64, bits int) value.Value {
	switch sign := uint64(1) << (bits - 1); {
	case e == Switch:
		return value.OfBool(n != 0)
	case e == Signed:
		return value.OfInt(int64(n<<(64-bits)) >> (64 - bits))
	case e == SignAndMagnitude && n&sign != 0:
		return value.OfInt(-int64(n &^ sign))
	case e == Minutes:
		return value.OfDecimal(int64(n)*100/60, 2)
	case n > math.MaxInt64:
		large, _ := value.ParseNumber(strconv.FormatUint(n, 10))
		return large
	}
	return value.OfInt(int64(n))
}

var j1939 = []Mapping{
	{Name: "engine_load_pct", J1939: true, Item: 61443, At: 2, Bytes: 1},
	{Name: "rpm", J1939: true, Item: 61444, At: 3, Bytes: 2, Scale: value.OfDecimal(125, 3)},
	{Name: "engine_hours", J1939: true, Item: 65253, Bytes: 4, Scale: value.OfDecimal(5, 2)},
	{Name: "fuel_used_l", J1939: true, Item: 65257, At: 4, Bytes: 4, Scale: value.OfDecimal(5, 1)},
	{Name: "coolant_c", J1939: true, Item: 65262, Bytes: 1, Add: value.OfInt(-40)},
	{Name: "oil_kpa", J1939: true, Item: 65263, At: 3, Bytes: 1, Scale: value.OfInt(4)},
	{Name: "wheel_speed_kmh", J1939: true, Item: 65265, At: 1, Bytes: 2, Scale: value.OfDecimal(390625, 8)},
	{Name: "fuel_rate_lph", J1939: true, Item: 65266, Bytes: 2, Scale: value.OfDecimal(5, 2)},
	{Name: "fuel_pct", J1939: true, Item: 65276, At: 1, Bytes: 1, Scale: value.OfDecimal(4, 1)},
}
