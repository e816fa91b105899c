package device

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"troupe/codecs/tracker"
	"troupe/codecs/wire"
	"troupe/storage/log"
)

// mostTrack is the most points in one track.
const mostTrack = 100_000

type point struct {
	Time     time.Time
	Lat, Lon json.Number
	Valid    bool
}

// Track returns a device's valid positions in [from, to) as a GeoJSON feature, in order of time.
func (h *Hub) Track(ctx context.Context, id string, from, to time.Time) (any, error) {
	starts, ends, err := log.Bounds(ctx, h.Log, tracker.Topic)
	if err != nil {
		return nil, err
	}
	p := int32(new(log.Partitioner).Of([]byte(id), len(ends)))
	first, err := log.Seek(ctx, h.Log, tracker.Topic, p, starts[p], ends[p], from.Add(-tracker.MostAhead))
	if err != nil {
		return nil, err
	}
	var points []point
	// It reads to the end, since a report from within the range may have come long after.
	err = log.ScanKept(ctx, h.Log, tracker.Topic, p, first, ends[p], func(r *log.Record) error {
		var pt point
		if string(r.Key) == id && json.Unmarshal(r.Value, &pt) == nil && pt.Valid && pt.Lat != "" && pt.Lon != "" && !pt.Time.Before(from) && pt.Time.Before(to) {
			if points = append(points, pt); len(points) > mostTrack {
				return wire.Errorf(wire.TooLarge, "the track has more than %d points; ask for a shorter time", mostTrack)
			}
		}
		return nil
	})
	slices.SortStableFunc(points, func(a, b point) int { return a.Time.Compare(b.Time) })
	times, line := []time.Time{}, [][2]json.Number{}
	for _, pt := range slices.Compact(points) {
		times, line = append(times, pt.Time), append(line, [2]json.Number{pt.Lon, pt.Lat})
	}
	var geometry any
	if len(line) == 1 {
		geometry = map[string]any{"type": "Point", "coordinates": line[0]}
	} else if len(line) > 1 {
		geometry = map[string]any{"type": "LineString", "coordinates": line}
	}
	return map[string]any{"type": "Feature", "geometry": geometry, "properties": map[string]any{"device": id, "times": times}}, err
}
