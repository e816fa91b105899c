package config

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/paulmach/orb"

	"troupe/actors/camera"
	"troupe/actors/detector"
	"troupe/actors/stream"
	"troupe/codecs/settings"
	"troupe/codecs/video"
	"troupe/engine/vision"
	"troupe/storage/log"
)

// Video is the configuration's section `video`.
type Video struct {
	Detectors []detector.Settings
	Cameras   []camera.Settings
	Zones     map[string][]vision.Zone // by stream
	// Events is the topic of detections.
	Events string
	// LabelFiles are read by the nodes that run a detector's workers.
	LabelFiles map[string]string
}

func parseVideo(node settings.Node, added []Detector) Video {
	if node.Allow("detectors", "cameras", "zones", "events"); node.Present() && node.Get("detectors").Entries() == nil {
		node.Failf("it needs a detector, as in `detectors: {faces: {kind: yunet}}`")
	}
	v := Video{Events: cmp.Or(topicName(node.Get("events")), "detections"), Zones: map[string][]vision.Zone{}, LabelFiles: map[string]string{}}
	for _, entry := range node.Get("detectors").Entries() {
		d := parseDetector(entry, added)
		if i := slices.IndexFunc(v.Detectors, func(other detector.Settings) bool { return other.Results == d.Results }); i >= 0 {
			entry.Get("results").Failf("%s already answers on %s; each detector needs its own topics", v.Detectors[i].Name, d.Results)
		}
		v.Detectors, v.LabelFiles[d.Name] = append(v.Detectors, d), entry.Get("labels_file").Path()
	}
	for _, entry := range node.Get("cameras").Entries() {
		v.Cameras = append(v.Cameras, parseCamera(entry))
	}
	for _, entry := range node.Get("zones").Entries() {
		for _, zone := range entry.Entries() {
			v.Zones[entry.Name()] = append(v.Zones[entry.Name()], parseZone(zone))
		}
	}
	return v
}

var detectorKinds = []struct {
	name      string
	threshold float64
	keys      []string
}{
	{vision.YuNet, 0.7, []string{"threshold", "gate", "workers", "model", "size", "provider"}},
	{vision.Objects, 0.4, []string{"threshold", "gate", "workers", "model", "size", "provider", "labels", "labels_file", "classes"}},
	{vision.Cascade, 0.5, []string{"threshold", "gate", "workers", "model", "size", "labels"}},
	{vision.Motion, 0, []string{"threshold"}},
	{vision.External, 0, []string{"gate", "frames", "results"}},
}

func parseDetector(node settings.Node, added []Detector) detector.Settings {
	d := detector.Settings{Name: node.Name(), Frames: log.InternalPrefix + "frames." + node.Name(), Results: log.InternalPrefix + "results." + node.Name()}
	if node.Require("kind"); !PlainName.MatchString(d.Name) {
		node.Failf("a detector's name has up to 64 letters, digits, '_' and '-'")
	}
	var names []string
	for _, kind := range detectorKinds {
		names = append(names, kind.name)
	}
	for _, kind := range added {
		names = append(names, strings.ToLower(kind.Kind))
	}
	choice := node.Get("kind").Choice(names...)
	if choice == 0 {
		return d
	} else if choice > len(detectorKinds) {
		node.Allow("kind", "gate", "workers")
		d.Setup, d.Func = &video.Setup{Kind: names[choice-1]}, added[choice-1-len(detectorKinds)].Analyse
		d.Workers, d.Gate = node.Get("workers").Count(1024), node.Get("gate").Bool(false)
		return d
	}
	kind := detectorKinds[choice-1]
	node.Allow(append([]string{"kind"}, kind.keys...)...)
	d.Workers, d.Gate = node.Get("workers").Count(1024), node.Get("gate").Bool(true)
	d.Setup = &video.Setup{
		Kind: kind.name, Source: node.Get("model").Path(), Labels: node.Get("labels").List(), Classes: node.Get("classes").List(),
		Size: int32(node.Get("size").Count(4096)), Threshold: float32(node.Get("threshold").Number(kind.threshold, 0.01, 1)),
		Provider: vision.Providers[max(node.Get("provider").Choice(vision.Providers...), 1)-1],
	}
	if d.Kind == vision.External {
		d.Frames, d.Results = cmp.Or(topicName(node.Get("frames")), "video_frames"), cmp.Or(topicName(node.Get("results")), "cv_results")
	}
	return d
}

func parseCamera(node settings.Node) camera.Settings {
	node.Allow("url", "user", "password", "file", "fps", "timeout")
	node.Check(stream.CheckName(node.Name()))
	c := camera.Settings{
		Name: node.Name(), Source: node.Get("file").Path(),
		FPS: node.Get("fps").Number(0, 0.01, 240), Timeout: cmp.Or(positive(node.Get("timeout")), 10*time.Second),
	}
	var err error
	if address := node.Get("url").Text(); node.Get("url").Present() == node.Get("file").Present() {
		err = errors.New("give either a url or a file")
	} else if address != "" {
		c.Source, err = camera.Address(address, node.Get("user").Text(), node.Get("password").Text())
	}
	node.Check(err)
	return c
}

func parseZone(node settings.Node) vision.Zone {
	zone, pairs := vision.Zone{Name: node.Name()}, true
	for _, point := range node.Items() {
		xy := point.Items()
		if pairs = pairs && len(xy) == 2; pairs {
			zone.Ring = append(zone.Ring, orb.Point{xy[0].Number(0, 0, 1), xy[1].Number(0, 0, 1)})
		}
	}
	if !pairs || len(zone.Ring) < 3 {
		node.Failf("a zone is three or more points, in fractions of the picture, as in [[0, 0.5], [1, 0.5], [1, 1], [0, 1]]")
	}
	return zone
}

// ReadLabels takes one label from each line that is not empty.
// ReadLabels reads a file with one class name on each line.
func ReadLabels(path string) (labels []string, err error) {
	text, err := os.ReadFile(path)
	for line := range strings.Lines(strings.ToValidUTF8(string(text), "?")) {
		if label := strings.Trim(line, " \t\r\n\ufeff"); label != "" {
			labels = append(labels, label)
		}
	}
	return labels, err
}
