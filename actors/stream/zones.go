package stream

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/paulmach/orb"

	"troupe/codecs/stored"
	"troupe/codecs/wire"
	"troupe/engine/vision"
)

// Zones are a stream's, as users write them: for each name, three or more points in fractions of the picture.
type Zones map[string]orb.Ring

// ZonesOf returns a stream's zones: those that were stored for it, or else the configuration's.
func (h *Hub) ZonesOf(stream string) []vision.Zone {
	if drawn, ok := h.drawn.Load(stream); ok {
		return drawn.([]vision.Zone)
	}
	return h.Zones[stream]
}

func (h *Hub) zonesChanged(stream string, doc *stored.Document) {
	var zones Zones
	if json.Unmarshal(doc.GetJson(), &zones) != nil {
		h.drawn.Delete(stream)
		return
	}
	var list []vision.Zone
	for _, name := range slices.Sorted(maps.Keys(zones)) {
		list = append(list, vision.Zone{Name: name, Ring: zones[name]})
	}
	h.drawn.Store(stream, list)
}

// SetZones replaces a stream's zones for the whole cluster.
func (h *Hub) SetZones(ctx context.Context, stream string, zones Zones) error {
	const mostZones, mostPoints = 100, 200
	for name, ring := range zones {
		if b := ring.Bound(); name == "" || len(name) > 200 || len(zones) > mostZones || len(ring) < 3 || len(ring) > mostPoints || min(b.Min[0], b.Min[1]) < 0 || max(b.Max[0], b.Max[1]) > 1 {
			return wire.Errorf(wire.BadRequest, "a stream has up to %d zones, each a name and 3 to %d points in fractions of the picture, as in [[0, 0.5], [1, 0.5], [1, 1]]", mostZones, mostPoints)
		}
	}
	doc, _ := json.Marshal(zones) // the numbers are in range
	return h.zones.Put(ctx, map[string]*stored.Document{stream: {Version: stored.Version, Json: doc}})
}

// Sending lists the streams that have had frames on this node lately.
func (h *Hub) Sending() (names []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for name, s := range h.streams {
		s.mu.Lock()
		if time.Since(s.framed) < linger {
			names = append(names, name)
		}
		s.mu.Unlock()
	}
	return names
}
