package vision

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/paulmach/orb"
	"github.com/paulmach/orb/planar"

	"troupe/codecs/video"
)

const (
	// A track ends once it has been missed for so many results and so long, or for much longer at any rate.
	missedResults, missedFor, goneAfter = 3, 1500 * time.Millisecond, time.Minute
	// A track is reported in each of its zones this often.
	reportEvery = time.Second
)

// Zone is a named polygon, in fractions of the picture's width and height.
type Zone struct {
	Name string
	Ring orb.Ring
}

// Tracks follows what one detector finds in one stream.
type Tracks struct {
	// Prefix keeps the ids apart from those of other streams, and of this one's past.
	Prefix string
	Zones  []Zone
	made   int
	live   []*track
}

type track struct {
	last     *video.Detection
	seen     time.Time
	velocity orb.Point // pixels a second
	missed   int
	reported map[string]time.Time // by zone
}

func centre(d *video.Detection) orb.Point {
	return orb.Point{float64(d.X1+d.X2) / 2, float64(d.Y1+d.Y2) / 2}
}

// distance is how far a detection is from where the track is expected, in size and place. Below 1, it may be the same thing.
func (t *track) distance(d *video.Detection, now time.Time) float64 {
	ahead, from := min(now.Sub(t.seen), missedFor).Seconds(), centre(t.last)
	expected := orb.Point{from[0] + t.velocity[0]*ahead, from[1] + t.velocity[1]*ahead}
	size, other := math.Sqrt(float64(area(t.last))), math.Sqrt(float64(area(d)))
	return planar.Distance(expected, centre(d))/(1.5*size) + math.Abs(math.Log(other/size))/2
}

func (t *track) move(d *video.Detection, now time.Time) {
	if elapsed := now.Sub(t.seen).Seconds(); t.last != nil && elapsed > 0 {
		const settleIn = 0.3 // seconds; boxes jitter, so the velocity is smoothed
		for axis, to := range centre(d) {
			t.velocity[axis] += (to - centre(t.last)[axis] - t.velocity[axis]*elapsed) / (elapsed + settleIn)
		}
	}
	t.last, t.seen, t.missed = d, now, 0
}

// Follow gives each detection its track and zones, and calls report for those that are due as events.
func (ts *Tracks) Follow(r *video.Result, now time.Time, report func(d *video.Detection, zone string)) {
	ts.live = slices.DeleteFunc(ts.live, func(t *track) bool {
		return (t.missed >= missedResults && (now.Sub(t.seen) > missedFor || len(ts.live) > 2*video.MaxDetections)) || now.Sub(t.seen) > goneAfter
	})
	for i, t := range ts.match(r.Detections, now) {
		d := r.Detections[i]
		if t == nil {
			ts.made++
			t, d.Track = &track{reported: map[string]time.Time{}}, ts.Prefix+strconv.Itoa(ts.made)
			ts.live = append(ts.live, t)
		} else {
			d.Track = t.last.Track
		}
		t.move(d, now)
		zones := []string{""}
		if d.Zones = ts.zonesOf(d, r); d.Zones != nil {
			zones = d.Zones
		}
		for _, zone := range zones {
			if now.Sub(t.reported[zone]) >= reportEvery {
				t.reported[zone] = now
				report(d, zone)
			}
		}
	}
}

// match returns each detection's track, or nil, taking the nearest pairs first.
func (ts *Tracks) match(found []*video.Detection, now time.Time) []*track {
	type pair struct {
		track    *track
		index    int
		distance float64
	}
	var pairs []pair
	for _, t := range ts.live {
		t.missed++
		for i, d := range found {
			if distance := t.distance(d, now); distance < 1 && d.ObjectType == t.last.ObjectType {
				pairs = append(pairs, pair{t, i, distance})
			}
		}
	}
	slices.SortFunc(pairs, func(a, b pair) int { return cmp.Compare(a.distance, b.distance) })
	matched := make([]*track, len(found))
	for _, p := range pairs {
		if matched[p.index] == nil && p.track.missed > 0 {
			matched[p.index], p.track.missed = p.track, 0
		}
	}
	return matched
}

// zonesOf goes by the middle of the box's lower edge, which is where a thing stands.
func (ts *Tracks) zonesOf(d *video.Detection, r *video.Result) (names []string) {
	foot := orb.Point{centre(d)[0] / float64(r.Width), float64(d.Y2) / float64(r.Height)}
	for _, zone := range ts.Zones {
		if planar.RingContains(zone.Ring, foot) {
			names = append(names, zone.Name)
		}
	}
	return names
}
