package stream

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/gobwas/ws"

	"troupe/actors/detector"
	"troupe/actors/tree"
	"troupe/codecs/jpeg"
	"troupe/codecs/peer"
	"troupe/codecs/video"
	"troupe/codecs/wire"
)

// Viewer is a socket on a stream, or with no detectors, its camera.
type Viewer struct {
	Detectors      []string
	Hints, Preview bool
	// Show takes a WebSocket frame with a detector's result, and must not wait.
	Show func(detector string, data []byte)
	// Refuse takes the fault in a frame that the viewer has sent, and must not wait.
	Refuse func(stamp string, fault *wire.APIError)
}

type frame struct {
	video.Picture
	serial  int64
	arrived time.Time
	sender  *Viewer
}

// Stream is the handle that outlives the actor's restarts.
type Stream struct {
	hub    *Hub
	name   string
	ref    *tree.Ref
	spawn  func() error
	places []detector.Place

	mu           sync.Mutex
	viewers      []*Viewer // replaced, never changed
	left, framed time.Time
	newest       *frame // nil once every detector has answered it
	count        int64
}

func newStream(h *Hub, name string) *Stream {
	s := &Stream{hub: h, name: name, places: make([]detector.Place, len(h.Detectors))}
	for i := range s.places {
		s.places[i].Stream = func(t *detector.Turn) {
			if !s.ref.Send(turn{t, i}) {
				go h.Detectors[i].Release(t, nil) // the desk is locked
			}
		}
	}
	s.spawn = sync.OnceValue(func() (err error) {
		s.ref, err = h.ref.Spawn(tree.Spec{Name: name, Kind: "stream", New: func() tree.Actor { return &actor{Stream: s} }})
		return err
	})
	return s
}

func (s *Stream) add(viewer *Viewer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.viewers = append(slices.Clip(s.viewers), viewer)
}

// Leave takes a viewer off the stream.
func (s *Stream) Leave(viewer *Viewer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.viewers, s.left = slices.DeleteFunc(slices.Clone(s.viewers), func(v *Viewer) bool { return v == viewer }), time.Now()
}

func (s *Stream) audience() (viewers []*Viewer, left time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.viewers, s.left
}

func (s *Stream) close() {
	s.ref.Stop()
	s.forget(s.latest())
}

// Put takes a frame in place of any that is waiting. It never waits for a detector.
func (s *Stream) Put(picture video.Picture, sender *Viewer) (err error) {
	if sender.Detectors != nil && slices.Contains(s.hub.Cameras, s.name) {
		err = wire.Errorf(wire.Forbidden, "this stream's frames come from its camera")
	} else if _, err = jpeg.Check(picture.JPEG); err == nil && s.hub.waiting.Load() > waitingBytes {
		err = wire.Errorf(wire.TooMany, "the node has too many large frames waiting")
	}
	if err != nil {
		s.hub.Refused.Add(1)
		return err
	}
	s.mu.Lock()
	s.count, s.framed = s.count+1, time.Now()
	s.hold(&frame{picture, s.count, s.framed, sender})
	s.mu.Unlock()
	for i, d := range s.hub.Detectors {
		d.Want(&s.places[i])
	}
	return nil
}

func (s *Stream) hold(f *frame) {
	if s.newest != nil {
		s.hub.waiting.Add(-int64(len(s.newest.JPEG)))
	}
	if s.newest = f; f != nil {
		s.hub.waiting.Add(int64(len(f.JPEG)))
	}
}

func (s *Stream) latest() *frame {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newest
}

func (s *Stream) forget(f *frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.newest == f {
		s.hold(nil)
	}
}

// publish shows a result here, and on the nodes that watch the stream.
func (s *Stream) publish(detector string, result, jpeg []byte, now time.Time) {
	s.show(&peer.Seen{Detector: detector, Result: result, Jpeg: jpeg})
	for node, w := range s.hub.watchersOf(s.name) {
		seen := &peer.Seen{Stream: s.name, Detector: detector, Result: result}
		if now.Before(w.previewUntil) {
			seen.Jpeg = jpeg
		}
		if now.Before(w.resultsUntil) {
			s.hub.Transport.Deliver(node, s.hub.ref.Path(), seen)
		}
	}
}

// show encodes a result once for each set of options that the viewers have.
func (s *Stream) show(seen *peer.Seen) {
	viewers, _ := s.audience()
	encoded := map[[2]bool][]byte{}
	for _, v := range viewers {
		if !slices.Contains(v.Detectors, seen.Detector) {
			continue
		}
		options := [2]bool{v.Hints, v.Preview}
		if encoded[options] == nil {
			encoded[options] = ws.MustCompileFrame(ws.NewTextFrame(s.extend(seen, v)))
		}
		v.Show(seen.Detector, encoded[options])
	}
}

func (s *Stream) extend(seen *peer.Seen, v *Viewer) []byte {
	object := slices.Clone(seen.Result)[:len(seen.Result)-1]
	if v.Hints {
		i := slices.IndexFunc(s.hub.Detectors, func(d *detector.Detector) bool { return d.Name == seen.Detector })
		object = strconv.AppendFloat(append(object, `,"fps":`...), s.hub.Detectors[i].Rate(), 'f', 1, 64)
	}
	if v.Preview && seen.Jpeg != nil {
		object = video.AppendPicture(object, seen.Jpeg)
	}
	return append(object, '}')
}
