package connection

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gobwas/ws"

	"troupe/actors/stream"
	"troupe/codecs/video"
	"troupe/codecs/wire"
)

// A slow socket has the newest result of each detector waiting, and errors up to this many messages in all.
const mostUnsent = 64

// Video makes a connection a socket on a video stream. Simple pages draw every message, so it gets nothing but results.
type Video struct {
	Hub    *stream.Hub
	Stream string
	stream.Viewer
	// Admit decides on each frame. One that it turns away without a fault is skipped.
	Admit func(now time.Time) (bool, *wire.APIError)
	// Gap returns the least time between two frames that the node's load allows.
	Gap func() time.Duration

	pacing sync.Mutex
	taken  time.Time
	held   func() // takes the newest of the frames that came too soon

	joined *stream.Stream
	mu     sync.Mutex
	unsent []unsent
	behind atomic.Bool // so the actor does the writing
}

type unsent struct {
	detector string // "" for an error
	data     []byte
}

// heartbeat stands for a detector, so that only the newest ping waits.
const heartbeat = "/"

type catchUp struct{}

func (n *connection) joinVideo() (err error) {
	v := n.video
	v.Show = n.show
	v.Refuse = func(stamp string, fault *wire.APIError) { n.show("", v.refusal(stamp, fault)) }
	if v.joined, err = v.Hub.Join(v.Stream, &v.Viewer); err != nil {
		return n.end(wire.AsAPIError(err))
	}
	n.release = func() { v.joined.Leave(&v.Viewer) }
	return nil
}

func (v *Video) refusal(stamp string, fault *wire.APIError) []byte {
	return ws.MustCompileFrame(ws.NewTextFrame(video.ErrorJSON(v.Stream, stamp, fault)))
}

func (v *Video) take(data []byte, text bool, format wire.Format) {
	now := time.Now()
	if admitted, fault := v.Admit(now); !admitted {
		if fault != nil {
			v.Refuse(video.StampAt(now), fault)
		}
		return
	}
	v.pacing.Lock()
	defer v.pacing.Unlock()
	wait := v.Gap() - now.Sub(v.taken)
	if v.held == nil && wait <= 0 {
		v.put(data, text, format, now)
		return
	}
	// The last frame is never dropped, since its sender may be waiting for the result.
	if v.held == nil {
		time.AfterFunc(wait, func() {
			v.pacing.Lock()
			defer v.pacing.Unlock()
			v.held()
			v.held = nil
		})
	} else {
		v.Hub.Refused.Add(1)
	}
	v.held = func() { v.put(data, text, format, now) }
}

func (v *Video) put(data []byte, text bool, format wire.Format, now time.Time) {
	v.taken = time.Now()
	picture, err := video.Picture{Stamp: video.StampAt(now), JPEG: data}, error(nil)
	if len(data) > MaxMessage {
		err = wire.Errorf(wire.TooLarge, "a message may have at most %d bytes", MaxMessage)
	} else if text {
		picture, err = video.ParsePicture(data, now)
	} else if format == wire.Proto {
		picture, err = video.ParseProtoPicture(data, now)
	}
	if err != nil {
		v.Hub.Refused.Add(1)
	} else {
		err = v.joined.Put(picture, &v.Viewer)
	}
	if err != nil {
		v.Refuse(picture.Stamp, wire.AsAPIError(err))
	}
}

func (n *connection) show(detector string, data []byte) {
	v := n.video
	v.mu.Lock()
	defer v.mu.Unlock()
	begun, finished := n.socket.tryWrite(data, &v.behind)
	if !begun {
		v.unsent = slices.DeleteFunc(v.unsent, func(u unsent) bool { return u.detector == detector && detector != "" })
		v.unsent = append(v.unsent[max(len(v.unsent)-mostUnsent, 0):], unsent{detector, data})
	}
	if !finished && !v.behind.Swap(true) {
		n.self.Send(catchUp{})
	}
}

// catchUp writes one message, and then lets the actor's others have their turn. A client may send frames and never read.
func (n *connection) catchUp() (err error) {
	v, next := n.video, unsent{}
	if n.socket.awaitRoom(time.Second) {
		v.mu.Lock()
		if len(v.unsent) > 0 {
			next, v.unsent = v.unsent[0], v.unsent[1:]
		}
		v.mu.Unlock()
		if begun, _ := n.socket.tryWrite(next.data, &n.socket.interrupted); !begun {
			err = n.socket.write(next.data)
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.behind.Store(len(v.unsent) > 0 || n.socket.link.pending()); v.behind.Load() {
		n.self.Send(catchUp{})
	}
	return err
}
