package detector

import (
	"sync"
	"sync/atomic"
	"time"

	"troupe/codecs/stored"
	"troupe/codecs/video"
	"troupe/codecs/wire"
	"troupe/engine/vision"
	"troupe/storage/log"
)

const (
	// After this long with no answer at all, senders are told so.
	silenceTime = 10 * time.Second
	// An answer is still taken this long after its frame was given up on.
	rememberFor = time.Minute
	// Streams that had a frame in this time share the detector.
	activeWithin     = 5 * time.Second
	leastFPS, topFPS = 0.2, 30
)

// Place is a stream's standing with a detector. Its function takes the stream's turns, and must not wait.
type Place struct {
	vision.Place[func(*Turn)]
	period int64
}

// Turn lets a stream have one frame analysed. It ends with Submit or Release, or else expires.
type Turn struct {
	vision.Credit
	ticket        uint64
	expired       bool
	stream, stamp string
	done          func(*video.Result)
}

// scheduler hands out a detector's credits. It has a lock and no mailbox, so a frame that must wait wakes nothing.
type scheduler struct {
	external bool
	frames   atomic.Pointer[log.EphemeralTopic]
	// What became of frames.
	Analysed, Reused, Skipped, Failed atomic.Int64

	mu                   sync.Mutex
	credits              vision.Credits
	turns                vision.Turns[func(*Turn)]
	out                  map[uint64]*Turn // by ticket
	tickets              uint64
	unansweredSince      time.Time
	period               int64
	active, activeBefore int
}

// Want asks for a turn for a stream's new frame.
func (d *scheduler) Want(p *Place) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p.period != d.period+1 {
		p.period, d.active = d.period+1, d.active+1
	}
	now := time.Now()
	d.turns.Want(&p.Place, now)
	d.grant(now)
}

func (d *scheduler) grant(now time.Time) {
	for d.turns.Waiting() && d.credits.Free() {
		d.tickets++
		d.out[d.tickets] = &Turn{Credit: d.credits.Take(now), ticket: d.tickets}
		d.turns.Next(now)(d.out[d.tickets])
	}
}

// Rate returns the frames a second at which a stream should send: a little over its share, so that spare capacity is found.
func (d *scheduler) Rate() float64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return min(max(1.25*d.credits.Rate()/float64(max(d.active, d.activeBefore, 1)), leastFPS), topFPS)
}

// Credits returns how many frames may be in flight.
func (d *scheduler) Credits() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.credits.Limit()
}

// Submit sends a frame. Done must not wait. It gets a skipped result if the frame is given up on, and then perhaps a true one.
func (d *scheduler) Submit(t *Turn, stream string, picture video.Picture, done func(*video.Result)) {
	d.mu.Lock()
	for at := time.Now(); d.external && d.find(stream, picture.Stamp) != nil; at = at.Add(time.Millisecond) {
		picture.Stamp = video.StampAt(at) // an external answer names its frame by the stamp alone
	}
	if t.stream, t.stamp, t.done = stream, picture.Stamp, done; d.unansweredSince.IsZero() {
		d.unansweredSince = time.Now()
	}
	d.mu.Unlock()
	entry := stored.Entry{Key: []byte(stream)}
	if d.external {
		entry.Value = picture.JSON(stream)
	} else {
		entry.Value = stored.Append(nil, &video.Frame{Version: stored.Version, Ticket: t.ticket, Jpeg: picture.JPEG})
	}
	if frames := d.frames.Load(); frames != nil {
		(*frames).Send(t.Lane, entry, func(err error) { d.answer(t.ticket, video.Failed(err)) })
	}
}

// Release ends a turn whose frame went no further than a decoder's look, if it had one.
func (d *scheduler) Release(t *Turn, look *video.Result) {
	if d.external { // which cannot skip frames, so only its own answers may raise its credit
		look = nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.end(t, look)
}

func (d *scheduler) answer(ticket uint64, result *video.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if t := d.out[ticket]; t != nil && t.done != nil {
		d.unansweredSince = time.Time{}
		defer t.done(result) // last, since the stream then owns the result
		d.end(t, result)
	}
}

func (d *scheduler) end(t *Turn, result *video.Result) {
	if d.out[t.ticket] == nil {
		return
	}
	delete(d.out, t.ticket)
	now := time.Now()
	switch {
	case t.expired:
		d.credits.Belated(t.Credit, now)
	case result == nil, result.APIError() != nil:
		d.credits.Return(t.Credit, d.turns.Waiting())
	case result.Skipped:
		d.credits.Lost(t.Credit, now)
	default:
		d.credits.Answered(t.Credit, time.Duration(result.WorkNs), d.turns.Waiting(), now)
	}
	d.grant(now)
}

func (d *scheduler) find(stream, stamp string) *Turn {
	for _, t := range d.out {
		if t.stream == stream && t.stamp == stamp {
			return t
		}
	}
	return nil
}

// ticketOf finds the frame that an external answer names.
func (d *scheduler) ticketOf(stream, stamp string) uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if t := d.find(stream, stamp); t != nil {
		return t.ticket
	}
	return 0
}

func (d *scheduler) tick(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if period := now.UnixNano() / int64(activeWithin); period != d.period {
		d.period, d.active, d.activeBefore = period, 0, d.active
	}
	outcome := &video.Result{Skipped: true}
	if !d.unansweredSince.IsZero() && now.Sub(d.unansweredSince) > silenceTime {
		outcome = video.Failed(wire.Errorf(wire.Unavailable, "the detector has not answered for %v; is a worker running, and does it answer with each frame's own timestamp?", now.Sub(d.unansweredSince).Round(time.Second)))
	}
	for _, t := range d.out {
		if t.expired && now.Sub(t.Taken) > rememberFor {
			delete(d.out, t.ticket)
		} else if !t.expired && d.credits.Expired(t.Credit, now) {
			t.expired = true
			if d.credits.Lost(t.Credit, now); t.done != nil {
				t.done(outcome)
			}
		}
	}
	d.grant(now)
}
