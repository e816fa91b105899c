package device

import (
	"bytes"
	"crypto/subtle"
	"net/netip"
	"sync/atomic"
	"time"

	"troupe/actors/registry"
	"troupe/actors/tree"
	"troupe/codecs/event"
	"troupe/codecs/stored"
	"troupe/codecs/tracker"
)

const (
	// loginTime is how long a connection may stay without logging in, however much it sends.
	loginTime = 30 * time.Second
	// A connection is closed after so many refused logins and registrations.
	mostRefusals = 10
)

// session is a connection's actor, and its codec's link to the node.
type session struct {
	*listener
	ref      *tree.Ref
	socket   socket
	codec    tracker.Codec
	address  netip.AddrPort
	serial   uint64
	opened   int64
	deadline atomic.Int64 // epoch ns
	// announced means that the table of sessions has had this one, so another that follows there is newer.
	announced, closed atomic.Bool

	id       string // once it has logged in; changed under the hub's lock
	entry    *stored.Device
	code     []byte // the hash that it logged in with
	refusals int
	exchange *exchange // nil until it registers or is given a command
}

// input is the message for the bytes that the listener has just read.
type input struct{}

func (s *session) Start(*tree.Context) error { return nil }

func (s *session) Receive(_ *tree.Context, message any) error {
	if work, ok := message.(func()); ok {
		work()
		return nil
	}
	if s.id != "" {
		s.deadline.Store(s.now.Add(s.protocol.Idle).UnixNano())
	}
	if err := s.codec.Read(s.data); err != nil || s.refusals > mostRefusals {
		s.close()
	}
	return nil
}

func (s *session) Stop() { s.close() }

// tell has the actor do something.
func (s *session) tell(work func()) bool { return s.ref.Send(work) }

func (s *session) close() {
	if s.closed.Swap(true) {
		return
	}
	s.socket.close()
	h := s.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if delete(h.open, s); s.id == "" {
		h.waiting.Add(-1)
	} else if h.named[s.id] == s {
		delete(h.named, s.id)
		h.presence.note(s.id)
	}
	s.ref.Stop()
}

// known returns the registry's entry, or notes that there is none for this protocol.
func (s *session) known(id string) *stored.Device {
	entry := s.hub.Registry.Get(id)
	if entry.GetProtocol() != s.protocol.Name {
		s.hub.noteUnknown(id, s)
		s.refusals++
		return nil
	}
	return entry
}

func (s *session) Login(id string, given []byte) bool {
	h, entry := s.hub, s.known(id)
	if entry == nil || (s.id != "" && s.id != id) || s.refusals > mostRefusals {
		return false
	}
	var code []byte
	if given != nil {
		if code = h.Registry.Code(id).GetSha256(); subtle.ConstantTimeCompare(code, registry.Hash(given)) != 1 {
			s.Drop("wrong_code")
			s.refusals++
			return false
		}
	}
	s.entry, s.code = entry, code
	s.deadline.Store(time.Now().Add(s.protocol.Idle).UnixNano())
	h.mu.Lock()
	older := h.named[id]
	if _, open := h.open[s]; open && s.id == "" {
		s.id, h.named[id] = id, s
		h.waiting.Add(-1)
	}
	h.mu.Unlock()
	if older != nil && older != s {
		older.close()
	}
	if s.ref.Rename(id); code != nil && h.Registry.Code(id).GetOpen() { // it still has its code, so nobody needs another
		go h.Registry.Close(s.listening, id, code)
	}
	h.presence.note(id)
	s.review() // the registry may have changed just before the session had its name
	return true
}

// review applies a change in the registry.
func (s *session) review() {
	entry := s.hub.Registry.Get(s.id)
	if entry.GetProtocol() != s.protocol.Name || (s.code != nil && !bytes.Equal(s.code, s.hub.Registry.Code(s.id).GetSha256()) && !s.exchange.registers()) {
		s.close()
		return
	}
	s.entry = entry
}

func (s *session) Settings() tracker.Settings {
	settings := tracker.Settings{Model: s.entry.Model, Zone: s.protocol.Zone, Signals: s.protocol.Signals}
	if s.entry.Zone != "" {
		settings.Zone, _ = event.Zone(s.entry.Zone) // it was checked when it was stored
	}
	return settings
}

// Reply closes a connection whose device has stopped reading: answers are tiny, so a full socket means that it has for long.
func (s *session) Reply(data []byte) {
	if !s.socket.write(data) {
		s.close()
	}
}

func (s *session) NewReport() *tracker.Report {
	s.report.Reset(s.now)
	return &s.report
}

func (s *session) Add(r *tracker.Report) {
	if s.id != "" {
		var id uint64
		s.record, id = r.AppendJSON(s.record[:0], s.id, s.protocol.Name, s.entry.Attributes)
		s.read.add(s, id|1, s.record)
	}
}

func (s *session) Acknowledge(data []byte)           { s.read.add(s, 0, data) }
func (s *session) Drop(reason string)                { s.hub.drop(s.protocol, reason) }
func (s *session) Introduce(facts map[string]string) { s.claims = facts }
