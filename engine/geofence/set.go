package geofence

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/paulmach/orb"
	"github.com/paulmach/orb/geo"
	"github.com/paulmach/orb/planar"
	"github.com/tidwall/rtree"
)

// Set is fences with a spatial index. It is safe for concurrent use.
type Set struct {
	mu     sync.RWMutex
	fences map[string]*Fence
	index  rtree.RTreeG[*Fence]
}

// Put adds or replaces a fence, or with nil, removes it.
func (s *Set) Put(id string, f *Fence) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.fences[id]; old != nil {
		s.index.Delete(old.bound.Min, old.bound.Max, old)
		delete(s.fences, id)
	}
	if f == nil {
		return
	} else if s.fences == nil {
		s.fences = map[string]*Fence{}
	}
	s.fences[id] = f
	s.index.Insert(f.bound.Min, f.bound.Max, f)
}

// All returns the fences in the order of their ids.
func (s *Set) All() []*Fence {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.SortedFunc(maps.Values(s.fences), func(a, b *Fence) int { return cmp.Compare(a.ID, b.ID) })
}

// Place is where a position lies.
type Place uint8

// The places. Near is outside and Edge is inside, both within the margin.
const (
	NoFences Place = iota
	Outside
	Near
	Edge
	Inside
)

// Locate returns the innermost place that a position has in any fence, and that fence.
func (s *Set) Locate(lon, lat, margin float64) (place Place, in *Fence) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if len(s.fences) == 0 {
		return NoFences, nil
	}
	place = Outside
	p := orb.Point{lon, lat}
	reach := around(p, margin)
	s.index.Search(reach.Min, reach.Max, func(_, _ [2]float64, f *Fence) bool {
		if here := f.locate(p, margin); here > place {
			place, in = here, f
		}
		return place < Inside
	})
	return place, in
}

func around(p orb.Point, metres float64) orb.Bound {
	lat := metres / metresInDegree
	lon := lat / math.Cos(min(math.Abs(p[1])+lat, 89.9)*math.Pi/180)
	return orb.Bound{Min: orb.Point{p[0] - lon, p[1] - lat}, Max: orb.Point{p[0] + lon, p[1] + lat}}
}

func (f *Fence) locate(p orb.Point, margin float64) Place {
	var inside, near bool
	if f.radius > 0 {
		apart := geo.DistanceHaversine(p, f.centre) * metresInDegree / (orb.EarthRadius * math.Pi / 180)
		inside, near = apart <= f.radius, math.Abs(apart-f.radius) < margin && apart > f.radius/2 // a small circle still has an inside
	} else {
		if inside = planar.MultiPolygonContains(f.polygons, p); inside { // so does a narrow polygon
			margin = min(margin, f.halfWidth()/2)
		}
		near = f.nearEdge(p, margin)
	}
	switch {
	case inside && near:
		return Edge
	case inside:
		return Inside
	case near:
		return Near
	}
	return Outside
}

// nearEdge measures on a flat map around the position, which is true enough within a margin.
func (f *Fence) nearEdge(p orb.Point, margin float64) bool {
	east := metresInDegree * math.Cos(p[1]*math.Pi/180)
	flat := func(q orb.Point) orb.Point { return orb.Point{(q[0] - p[0]) * east, (q[1] - p[1]) * metresInDegree} }
	for _, polygon := range f.polygons {
		for _, ring := range polygon {
			for i := 1; i < len(ring); i++ {
				if planar.DistanceFromSegmentSquared(flat(ring[i-1]), flat(ring[i]), orb.Point{}) < margin*margin {
					return true
				}
			}
		}
	}
	return false
}

// halfWidth is that of a strip, and of the same order for any other polygon.
func (f *Fence) halfWidth() float64 {
	if known := f.measured.Load(); known != nil {
		return *known
	}
	width := geo.Area(f.polygons) / geo.Length(f.polygons)
	f.measured.Store(&width)
	return width
}
