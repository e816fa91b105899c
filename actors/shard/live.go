package shard

import (
	"time"

	"troupe/actors/tree"
	"troupe/codecs/peer"
	"troupe/codecs/stored"
	"troupe/engine/operator"
)

const (
	partBytes = 1 << 20
	// A channel probes more often than this, so one that is silent for so long has gone.
	watcherTimeout = 5 * time.Second
	// A shard is behind if input that was waiting this long ago is still waiting.
	behindAfter = 1500 * time.Millisecond
	// After computing a view, a shard waits this many times as long before the next, and at least leastPause.
	pauseFactor = 4
	leastPause  = 2 * time.Millisecond
)

type wake struct{}

// live serves a shard's rows of the live view, before they are committed, to a channel on each node that asks.
type live struct {
	shard    *shard
	timer    tree.Timer
	wakeAt   time.Time
	watchers map[string]*watcher // by their channel's node and path
	sent     int64               // numbers the parts of all watchers, so that a new watcher's cannot pass for a repeat
}

type watcher struct {
	watch     operator.Watcher
	pull      *peer.Pull
	heard     time.Time
	owed      bool // an answer to pull
	last      *peer.Part
	queued    []stored.Entry
	notBefore time.Time
}

func newLive(c *tree.Context, s *shard) live {
	return live{shard: s, timer: c.NewTimer(wake{}), watchers: map[string]*watcher{}}
}

func (l *live) dropSilentWatchers(now time.Time) {
	for channel, w := range l.watchers {
		if now.Sub(w.heard) > watcherTimeout {
			w.watch.Close()
			delete(l.watchers, channel)
		}
	}
}

func (l *live) pull(pull *peer.Pull, now time.Time) {
	s, w := l.shard, l.watchers[pull.Node+pull.Path]
	has := pull.Sequence // of this generation's parts
	if pull.Generation != s.status.Generation {
		has = 0
	}
	switch known := w != nil && w.pull.Channel == pull.Channel; {
	case known && has == w.last.Sequence:
	case known && has < w.last.Sequence: // the last part is lost, or still on its way
		w.heard = now
		s.Transport.Deliver(pull.Node, pull.Path, w.last)
		return
	default:
		if w != nil {
			w.watch.Close()
		}
		w = &watcher{watch: s.state.Watch(pull.Buckets), last: &peer.Part{Sequence: has}}
		l.watchers[pull.Node+pull.Path] = w
	}
	w.pull, w.heard, w.owed = pull, now, true
}

// answer sends a part to each channel that is owed one, if there is something to tell.
func (l *live) answer(now time.Time) error {
	caughtUpAt := l.shard.state.CaughtUpAt()
	hasCaughtUp, behind := !caughtUpAt.IsZero(), now.Sub(caughtUpAt) > behindAfter
	for _, w := range l.watchers {
		if !w.owed {
			continue
		}
		part := &peer.Part{Behind: behind}
		// Until it has caught up, a shard's rows would take the view back in time.
		changed := hasCaughtUp && len(w.queued) == 0 && w.watch.Changed(now)
		if changed && !now.Before(w.notBefore) {
			var err error
			if w.queued, part.IsSnapshot, err = w.watch.Read(now); err != nil {
				return err
			}
			w.notBefore = time.Now().Add(max(leastPause, pauseFactor*time.Since(now)))
		} else if changed {
			l.wakeBy(w.notBefore, now)
		} else if hasCaughtUp {
			l.wakeBy(w.watch.Until(), now)
		}
		if part.IsSnapshot || len(w.queued) > 0 || w.pull.Probe || behind != w.last.Behind {
			l.send(w, part)
		}
	}
	return nil
}

func (l *live) wakeBy(at, now time.Time) {
	if l.wakeAt.After(at) || !l.wakeAt.After(now) {
		l.wakeAt = at
		l.timer.Set(at.Sub(now))
	}
}

func (l *live) send(w *watcher, part *peer.Part) {
	s := l.shard
	for size := 0; len(w.queued) > 0 && size < partBytes; w.queued = w.queued[1:] {
		part.Rows = append(part.Rows, &peer.Row{Id: w.queued[0].Key, Value: w.queued[0].Value})
		size += len(w.queued[0].Key) + len(w.queued[0].Value)
	}
	if part.More = len(w.queued) > 0; !part.More {
		w.queued = nil
	}
	part.Node, part.Channel, part.Shard = s.Transport.Node(), w.pull.Channel, w.pull.Shard
	l.sent++
	part.Generation, part.Sequence = s.status.Generation, l.sent
	w.last, w.owed = part, false
	s.Transport.Deliver(w.pull.Node, w.pull.Path, part)
}

// stop tells each channel at once, so that it need not wait for a probe to go unanswered.
func (l *live) stop() {
	for _, w := range l.watchers {
		w.queued = nil
		l.send(w, &peer.Part{Behind: true, Gone: true})
	}
}
