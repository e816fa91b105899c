package stream

import (
	"maps"
	"slices"
	"time"

	"troupe/actors/tree"
	"troupe/codecs/peer"
)

const (
	// A stream outlives its last user this long, so that one who reconnects keeps the tracks.
	linger = 10 * time.Second
	// A node tells the others this often which streams it has viewers for, and is believed for three times as long.
	watchEvery = 2 * time.Second
)

type watcher struct{ resultsUntil, previewUntil time.Time }

// parent ends idle streams, and links streams with their viewers on other nodes.
type parent struct {
	tree.Idle
	*Hub
	ticker tree.Timer
}

type tick struct{}

func (p *parent) Start(c *tree.Context) error {
	p.ticker = c.NewTimer(tick{})
	p.ticker.Set(watchEvery)
	return nil
}

func (p *parent) Receive(c *tree.Context, message any) error {
	switch message := message.(type) {
	case tick:
		p.ticker.Set(watchEvery)
		if watched := p.sweep(time.Now()); len(watched) > 0 {
			p.Transport.Deliver("", c.Self().Path(), &peer.Watch{Node: p.Transport.Node(), Previews: watched})
		}
	case *peer.Watch:
		if message.Node != p.Transport.Node() {
			p.noteWatcher(message, time.Now().Add(3*watchEvery))
		}
	case *peer.Seen:
		p.mu.Lock()
		s := p.streams[message.Stream]
		if p.mu.Unlock(); s != nil {
			s.show(message)
		}
	}
	return nil
}

func (h *Hub) watchersOf(stream string) map[string]watcher {
	found, _ := h.watchers.Load(stream)
	byNode, _ := found.(map[string]watcher)
	return byNode
}

func (p *parent) noteWatcher(watch *peer.Watch, until time.Time) {
	for stream, preview := range watch.Previews {
		byNode := map[string]watcher{}
		maps.Copy(byNode, p.watchersOf(stream))
		w := byNode[watch.Node]
		if w.resultsUntil = until; preview {
			w.previewUntil = until
		}
		byNode[watch.Node] = w
		p.watchers.Store(stream, byNode)
	}
}

// sweep returns the streams with viewers, and whether any wants a preview.
func (p *parent) sweep(now time.Time) map[string]bool {
	for stream := range p.watchers.Range {
		if !slices.ContainsFunc(slices.Collect(maps.Values(p.watchersOf(stream.(string)))), func(w watcher) bool { return now.Before(w.resultsUntil) }) {
			p.watchers.Delete(stream)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	watched := map[string]bool{}
	for name, s := range p.streams {
		viewers, left := s.audience()
		for _, v := range viewers {
			if v.Detectors != nil {
				watched[name] = watched[name] || v.Preview
			}
		}
		if len(viewers) == 0 && now.Sub(left) > linger {
			delete(p.streams, name)
			s.close()
		}
	}
	return watched
}
