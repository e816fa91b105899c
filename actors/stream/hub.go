// Package stream is the actor that holds all that a node knows of one video stream: the newest frame, the motion gate and the tracks.
package stream

import (
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"troupe/actors/detector"
	"troupe/actors/table"
	"troupe/actors/tree"
	"troupe/actors/worker"
	"troupe/codecs/peer"
	"troupe/codecs/settings"
	"troupe/codecs/stored"
	"troupe/codecs/video"
	"troupe/codecs/wire"
	"troupe/engine/vision"
	"troupe/storage/log"
)

const (
	// MaxStreams is the most on one node.
	MaxStreams = 20_000
	// The frames that wait for a detector have at most this many bytes in all.
	waitingBytes = 1 << 30
)

var validName = regexp.MustCompile(`^[^/\pC]+$`)

// CheckName refuses what cannot be a stream's id.
func CheckName(name string) error {
	if utf8.RuneCountInString(name) > 200 || !validName.MatchString(name) || !utf8.ValidString(name) {
		return wire.Errorf(wire.BadRequest, "a stream's id has 1 to 200 printable characters, and no /")
	}
	return nil
}

// Config is the streams' surroundings.
type Config struct {
	Detectors []*detector.Detector
	Zones     map[string][]vision.Zone // by stream
	// Cameras names the streams that take no frames from clients.
	Cameras []string
	// Events is the topic of detections.
	Events log.Topic
	// Tables is the parent of the table of zones.
	Tables    *tree.Ref
	Log       log.Log
	Transport tree.Transport
	Program   string
	Refuse    func(error)
}

// Hub is a node's streams.
type Hub struct {
	Config
	// Refused counts frames that no detector was asked about, and Unstored events that the log did not take.
	Refused, Unstored atomic.Int64

	ref      *tree.Ref
	zones    *table.Table[*stored.Document]
	drawn    sync.Map // stream → []vision.Zone
	decoders *worker.Pool
	events   chan []byte
	waiting  atomic.Int64
	ballast  []byte // never touched; without it, a small heap would be collected every few frames

	mu       sync.Mutex
	streams  map[string]*Stream
	watchers sync.Map // stream → map[string]watcher by node, which is replaced and never changed
}

// Start spawns the streams' parent, the decoders and the writer of events.
func Start(root *tree.Ref, config Config) (h *Hub, err error) {
	h = &Hub{
		Config: config, streams: map[string]*Stream{}, events: make(chan []byte, queuedEvents), ballast: make([]byte, 64<<20),
		decoders: worker.NewPool(config.Program, &video.Setup{Kind: vision.Decoder}),
	}
	if h.zones, err = table.Start(h.Tables, h.Log, "zones", h.zonesChanged); err != nil {
		return nil, err
	}
	if h.ref, err = root.Spawn(tree.Spec{Name: "streams", Kind: "group", New: func() tree.Actor { return &parent{Hub: h} }}); err == nil {
		_, err = root.Spawn(tree.Spec{Name: "decoders", Kind: "pool", New: func() tree.Actor { return decoders{Hub: h} }})
	}
	if err == nil {
		_, err = root.Spawn(tree.Spec{Name: "detections", Kind: "writer", New: func() tree.Actor { return &writer{Hub: h} }})
	}
	return h, err
}

type decoders struct {
	tree.Idle
	*Hub
}

func (d decoders) Start(c *tree.Context) error {
	if d.Program != "" {
		d.decoders.NewWorkers(c, runtime.GOMAXPROCS(0), d.Refuse)
	}
	return nil
}

// Ready returns why frames would get no result now. Without video, the hub is nil and always ready.
func (h *Hub) Ready() error {
	if h == nil {
		return nil
	}
	for _, d := range h.Detectors {
		if err := d.Ready(); err != nil {
			return fmt.Errorf("detector %s: %w", d.Name, err)
		}
	}
	if h.Program == "" { // no detector has a gate
		return nil
	}
	return h.decoders.Ready()
}

// Choose returns the detectors that a viewer has named, or with none, the first.
func (h *Hub) Choose(names []string) ([]string, error) {
	var known []string
	for _, d := range h.Detectors {
		known = append(known, d.Name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, wire.Errorf(wire.NotFound, "there is no detector named %.100q; %s", name, settings.Suggest(name, known))
		}
	}
	if len(names) == 0 {
		return known[:1], nil
	}
	return names, nil
}

// Count returns the number of streams.
func (h *Hub) Count() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.streams)
}

// Join adds a viewer to a stream, which starts if it is not running.
func (h *Hub) Join(name string, viewer *Viewer) (*Stream, error) {
	h.mu.Lock()
	s := h.streams[name]
	if s == nil && len(h.streams) < MaxStreams {
		s = newStream(h, name)
		h.streams[name] = s
	}
	if s != nil {
		s.add(viewer)
	}
	if h.mu.Unlock(); s == nil {
		return nil, wire.Errorf(wire.Unavailable, "this node has its limit of %d streams", MaxStreams)
	}
	if err := s.spawn(); err != nil { // outside the lock, which the parent takes too
		return nil, err
	}
	if viewer.Detectors != nil {
		h.Transport.Deliver("", h.ref.Path(), &peer.Watch{Node: h.Transport.Node(), Previews: map[string]bool{name: viewer.Preview}})
	}
	return s, nil
}
