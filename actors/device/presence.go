package device

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"troupe/actors/table"
	"troupe/actors/tree"
	"troupe/codecs/stored"
)

// SessionsTable names the table of who is connected where.
const SessionsTable = "sessions"

// presence keeps the table of who is connected where in step with this node's sessions.
// The log's order decides between two sessions of one device.
type presence struct {
	hub      *Hub
	sessions *table.Table[*stored.Session]
	alive    atomic.Pointer[[]string]
	writing  sync.Mutex

	mu      sync.Mutex
	changed map[string]struct{}
}

func startPresence(h *Hub) (p *presence, err error) {
	p = &presence{hub: h, changed: map[string]struct{}{}}
	p.alive.Store(&[]string{h.Node})
	if p.sessions, err = table.Start(h.Tables, h.Log, SessionsTable, p.heard); err == nil {
		_, err = h.Tables.Spawn(tree.Spec{Name: "presence", Kind: "presence", New: func() tree.Actor { return &announcer{presence: p} }})
	}
	return p, err
}

// Session returns where a device is connected, or nil.
func (h *Hub) Session(id string) *stored.Session {
	if own := h.session(id); own != nil { // it may not be in the table yet
		return own.listing()
	}
	s := h.presence.sessions.Get(id)
	if s == nil || !slices.Contains(*h.presence.alive.Load(), s.Node) {
		return nil
	}
	return s
}

func (s *session) listing() *stored.Session {
	return &stored.Session{Version: stored.Version, Node: s.hub.Node, Id: s.serial, Since: s.opened, Address: s.address.String()}
}

func (p *presence) rowIDs() []string {
	ids := []string{}
	for id := range p.sessions.All() {
		ids = append(ids, rowID(id))
	}
	return ids
}

func (p *presence) note(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.changed[id] = struct{}{}
}

func (p *presence) heard(id string, entry *stored.Session) {
	switch s := p.hub.session(id); {
	case s != nil && entry.GetId() == s.serial:
		s.announced.Store(true)
	case s != nil && entry != nil && entry.Node != p.hub.Node && s.announced.Load():
		s.close()
	case s != nil || entry.GetNode() == p.hub.Node: // an older session's end has removed it, or it is left from before a crash
		p.note(id)
	}
	p.hub.watchers.Tell(rowID(id))
}

func (p *presence) announce(ctx context.Context) error {
	p.writing.Lock()
	defer p.writing.Unlock()
	p.mu.Lock()
	changed := p.changed
	p.changed = map[string]struct{}{}
	p.mu.Unlock()
	entries := map[string]*stored.Session{}
	for id := range changed {
		if s, listed := p.hub.session(id), p.sessions.Get(id); s != nil && s.serial != listed.GetId() {
			entries[id] = s.listing()
		} else if s == nil && listed.GetNode() == p.hub.Node {
			entries[id] = nil
		}
	}
	err := p.sessions.Put(ctx, entries)
	if err != nil {
		for id := range entries {
			p.note(id)
		}
	}
	return err
}

type announcer struct {
	*presence
	tree.Idle
	timer tree.Timer
}

func (a *announcer) Start(c *tree.Context) error {
	a.timer = c.NewTimer(struct{}{})
	a.timer.Set(0)
	return a.sessions.Await(c)
}

func (a *announcer) Receive(c *tree.Context, _ any) error {
	a.timer.Set(100 * time.Millisecond)
	if alive := a.hub.Alive(); !slices.Equal(alive, *a.alive.Load()) {
		a.alive.Store(&alive)
		a.hub.watchers.Tell(a.rowIDs()...)
	}
	return a.announce(c)
}
