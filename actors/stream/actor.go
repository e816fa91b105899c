package stream

import (
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"troupe/actors/detector"
	"troupe/actors/tree"
	"troupe/codecs/video"
	"troupe/codecs/wire"
	"troupe/engine/vision"
)

// actor takes a stream's newest frame whenever a detector gives it a turn.
type actor struct {
	tree.Idle
	*Stream
	lines   []line
	current *job
	skipped int64
	noted   time.Time
}

// line is the stream's dealings with one detector.
type line struct {
	*detector.Detector
	gate   vision.Gate
	tracks vision.Tracks
	before *video.Result // the last look, for motion
	// The serials of the newest frames that had a turn, whose turn was lost, that taught the gate, and that were answered.
	taken, lost, learned, answered int64
}

// job is a frame that has had a turn. Detectors share one look at it.
type job struct {
	*frame
	look    *video.Result
	waiting []turn // for the look
	refused bool
}

type (
	turn struct {
		*detector.Turn
		line int
	}
	looked struct {
		*job
		result *video.Result
	}
	answer struct {
		*job
		line   int
		result *video.Result
	}
)

func (a *actor) Start(*tree.Context) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, d := range a.hub.Detectors {
		a.lines = append(a.lines, line{Detector: d, taken: max(a.count-1, 0), tracks: vision.Tracks{Prefix: rand.Text()[:8] + "-"}})
	}
	return nil
}

func (a *actor) Receive(c *tree.Context, message any) error {
	switch m := message.(type) {
	case turn:
		a.take(c, m)
	case looked:
		waiting := m.waiting
		m.look, m.waiting = m.result, nil
		for _, t := range waiting {
			a.decide(c, t, m.job)
		}
		if m.result.Skipped {
			m.look = nil
		}
	case answer:
		a.learn(m)
	}
	if now := time.Now(); now.Sub(a.noted) > time.Second {
		a.noted = now
		c.Note(fmt.Sprintf("%d frames, %d skipped", a.lines[0].taken, a.skipped))
	}
	return nil
}

func (a *actor) take(c *tree.Context, t turn) {
	l, f := &a.lines[t.line], a.latest()
	if f == nil || (f.serial == l.taken && f.serial != l.lost) {
		l.Release(t.Turn, nil)
		return
	}
	if passed := f.serial - l.taken - 1; passed > 0 {
		a.skip(t.line, passed)
	}
	if l.taken, l.lost = f.serial, 0; a.current == nil || a.current.frame != f {
		a.current = &job{frame: f}
	}
	j := a.current
	if needsLook := l.Kind == vision.Motion || l.Kind == vision.External || (l.Gate && l.gate.ShouldCheckMotion()); j.look != nil || !needsLook {
		a.decide(c, t, j)
	} else if j.waiting = append(j.waiting, t); len(j.waiting) == 1 {
		a.hub.decoders.Do(f.JPEG, func(result *video.Result) { c.Self().Send(looked{j, result}) })
	}
}

func (a *actor) skip(line int, frames int64) {
	if a.lines[line].Skipped.Add(frames); line == 0 {
		a.skipped += frames
	}
}

// decide answers a frame from its look if it can, and otherwise sends it to the detector.
func (a *actor) decide(c *tree.Context, t turn, j *job) {
	l, result, reused := &a.lines[t.line], (*video.Result)(nil), false
	switch {
	case j.look == nil:
	case j.look.Thumbnail == nil: // it was skipped, or has a fault
		result = j.look
	case l.Kind == vision.Motion:
		if result = vision.Moved(l.before, j.look, l.Threshold); j.serial > l.answered {
			l.before = j.look
		}
	case l.Gate:
		result, reused = l.gate.Reuse(j.look), true
	}
	if result == nil {
		l.Submit(t.Turn, a.name, j.Picture, func(result *video.Result) { c.Self().Send(answer{j, t.line, result}) })
		return
	}
	l.Release(t.Turn, j.look)
	a.settle(answer{j, t.line, result}, reused)
}

func (a *actor) learn(m answer) {
	if l := &a.lines[m.line]; !m.result.Skipped && m.result.APIError() == nil {
		if l.Kind == vision.External {
			m.result.Width, m.result.Height = m.look.Width, m.look.Height
			vision.Fit(m.result, 1, 1)
		}
		if m.serial > l.learned {
			l.learned = m.serial
			l.gate.RecordResult(m.look.GetThumbnail(), m.result)
		}
	}
	a.settle(m, false)
}

// settle deals with what has become of a frame.
func (a *actor) settle(m answer, reused bool) {
	l := &a.lines[m.line]
	switch fault := m.result.APIError(); {
	case fault != nil:
		if l.Failed.Add(1); !m.refused && (fault.Code != wire.Unavailable || m.sender.Detectors == nil || slices.Contains(m.sender.Detectors, l.Name)) {
			m.refused = true
			m.sender.Refuse(m.Stamp, fault)
		}
	case m.result.Skipped && m.frame == a.latest() && m.serial > l.answered: // no newer frame will take its place
		l.lost = m.serial
		l.Want(&a.places[m.line])
		return
	case m.result.Skipped, m.serial <= l.answered:
		a.skip(m.line, 1)
		return
	default:
		a.deliver(l, m, reused)
	}
	if l.answered = max(l.answered, m.serial); !slices.ContainsFunc(a.lines, func(l line) bool { return l.answered < m.serial }) {
		a.forget(m.frame)
		a.current = nil
	}
}

func (a *actor) deliver(l *line, m answer, reused bool) {
	result := proto.CloneOf(m.result) // the gate keeps the original
	if reused {
		l.Reused.Add(1)
	} else {
		l.Analysed.Add(1)
	}
	l.tracks.Zones = a.hub.ZonesOf(a.name)
	l.tracks.Follow(result, m.arrived, func(d *video.Detection, zone string) { a.hub.report(d.Event(a.name, l.Name, zone, m.arrived)) })
	a.publish(l.Name, result.JSON(a.name, m.Stamp, l.Name, reused), m.JPEG, time.Now())
}
