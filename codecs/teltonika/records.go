package teltonika

import (
	"strconv"
	"time"

	"troupe/codecs/tracker"
	"troupe/codecs/value"
)

// The ids that mean the same on every model.
var everyModel = []tracker.Mapping{
	{Name: "ignition", Item: 239, Encoding: tracker.Switch},
	{Name: "moving", Item: 240, Encoding: tracker.Switch},
	{Name: "input_1", Item: 1, Encoding: tracker.Switch},
	{Name: "signal", Item: 21},
	{Name: "power_v", Item: 66, Scale: tracker.Thousandths},
	{Name: "battery_v", Item: 67, Scale: tracker.Thousandths},
}

// Where the other family gives an id another meaning, it mostly has another length too.
var usualModels = append([]tracker.Mapping{
	{Name: "odometer_km", Item: 16, Length: 4, Scale: tracker.Thousandths},
	{Name: "battery_pct", Item: 113, Length: 1},
	{Name: "engine_load_pct", Item: 31, Length: 1},
	{Name: "coolant_c", Item: 32, Length: 1, Encoding: tracker.Signed},
	{Name: "rpm", Item: 36, Length: 2},
	{Name: "fuel_pct", Item: 48, Length: 1},
	{Name: "fuel_used_l", Item: 83, Length: 4, Scale: tracker.Tenths},
	{Name: "fuel_l", Item: 84, Length: 2, Scale: tracker.Tenths},
	{Name: "rpm", Item: 85, Length: 2},
	{Name: "fuel_pct", Item: 89, Length: 1},
	{Name: "engine_hours", Item: 102, Length: 4, Encoding: tracker.Minutes},
	{Name: "engine_hours", Item: 103, Length: 4, Encoding: tracker.Minutes},
	{Name: "fuel_rate_lph", Item: 110, Length: 2, Scale: tracker.Tenths},
	{Name: "coolant_c", Item: 115, Length: 2, Encoding: tracker.Signed, Scale: tracker.Tenths},
	{Name: "probe_c", Item: 72, Length: 4, Encoding: tracker.Signed, Scale: tracker.Tenths, Faults: []int64{850, 2000, 3000, 4000, 5000}},
	{Name: "towing", Item: 246, Encoding: tracker.Switch},
	{Name: "jamming", Item: 249, Encoding: tracker.Switch},
	{Name: "idling", Item: 251, Encoding: tracker.Switch},
	{Name: "unplugged", Item: 252, Encoding: tracker.Switch},
	{Name: "vin", Item: 256, Encoding: tracker.Text},
	{Name: "fault_codes", Item: 281, Encoding: tracker.Text},
}, everyModel...)

var models6xx = append([]tracker.Mapping{
	{Name: "engine_load_pct", Item: 85},
	{Name: "fuel_used_l", Item: 86},
	{Name: "fuel_pct", Item: 87},
	{Name: "rpm", Item: 88},
	{Name: "engine_hours", Item: 104},
	{Name: "fuel_rate_lph", Item: 135},
	{Name: "odometer_km", Item: 216, Scale: tracker.Thousandths},
}, everyModel...)

// cursor gives zeros once it has run out.
type cursor struct {
	data []byte
	over bool
}

func (c *cursor) take(n int) (taken []byte) {
	if c.over = c.over || n > len(c.data); !c.over {
		taken, c.data = c.data[:n], c.data[n:]
	}
	return taken
}

func (c *cursor) number(width int) (n int64) {
	for _, b := range c.take(width) {
		n = n<<8 | int64(b)
	}
	return n
}

// readRecords reports whether the records fill the content exactly. It adds them only if told to.
func (c *codec) readRecords(content []byte, count int, extended, add bool) bool {
	in, settings := cursor{data: content}, c.link.Settings()
	width, sizes, standard := 1, []int{1, 2, 4, 8}, usualModels
	if extended {
		width, sizes = 2, []int{1, 2, 4, 8, 0}
	}
	if model := settings.Model; len(model) >= 3 && model[len(model)-3] == '6' {
		standard = models6xx
	}
	for range count {
		r := c.link.NewReport()
		readPosition(r, &in)
		r.Set("event", value.OfInt(in.number(width)))
		in.take(width) // the total
		for _, size := range sizes {
			for n := in.number(width); n > 0 && !in.over; n-- {
				id, length := in.number(width), size
				if size == 0 {
					length = int(in.number(2))
				}
				if data := in.take(length); add && r.Keep(strconv.Itoa(int(id)), data) {
					r.Map(uint32(id), data, settings, standard)
				}
			}
		}
		if add {
			c.link.Add(r)
		}
	}
	return !in.over && len(in.data) == 0
}

func readPosition(r *tracker.Report, in *cursor) {
	const year2200 = 7_258_118_400_000
	if ms := in.number(8); ms >= 0 && ms < year2200 {
		r.Time = time.UnixMilli(ms)
	}
	r.Set("priority", value.OfInt(in.number(1)))
	r.Lon, r.Lat = int64(int32(in.number(4))), int64(int32(in.number(4)))
	r.Altitude, r.Heading = int(int16(in.number(2))), int(in.number(2))
	satellites := in.number(1)
	r.Set("satellites", value.OfInt(satellites))
	r.SpeedTenths, r.Positioned, r.Valid = 10*int(in.number(2)), true, satellites > 0
}
