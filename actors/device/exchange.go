package device

import (
	"bytes"
	"context"

	"troupe/actors/registry"
	"troupe/codecs/tracker"
	"troupe/codecs/wire"
)

// exchange is a session's business that takes more than one step. Most sessions never have any.
type exchange struct {
	// The registration: for which device, and the code once there is one.
	device, code string
	registering  bool
	answer       chan tracker.Answer // of the command under way
}

func (s *session) business() *exchange {
	if s.exchange == nil {
		s.exchange = &exchange{}
	}
	return s.exchange
}

// registers reports whether this connection has asked for a new code, which must then not end it.
func (e *exchange) registers() bool { return e != nil && e.registering }

func (s *session) Register(id string, done func(string, tracker.Outcome)) {
	switch e, r := s.business(), s.hub.Registry; {
	case e.registering:
	case s.known(id) == nil:
		done("", tracker.UnknownDevice)
	case e.device == id && bytes.Equal(registry.Hash([]byte(e.code)), r.Code(id).GetSha256()): // it has missed the answer
		done(e.code, tracker.Registered)
	case !r.Open(id):
		if r.Code(id) == nil {
			s.Drop("registration_closed")
		} else {
			s.Drop("already_registered")
		}
		s.refusals++
		done("", tracker.AlreadyRegistered)
	default:
		e.registering = true
		registrant := registry.Registrant{Address: s.address.String(), Claims: s.claims}
		go func() {
			code, err := r.Register(s.listening, id, registrant)
			s.tell(func() { s.registered(id, code, err, done) })
		}()
	}
}

func (s *session) registered(id, code string, err error, done func(string, tracker.Outcome)) {
	e := s.exchange
	if e.registering = false; err != nil { // with no answer, it asks again
		s.Drop("log_unavailable")
	} else if code == "" {
		done("", tracker.AlreadyRegistered)
	} else {
		if e.device, e.code = id, code; s.id == id {
			s.code = registry.Hash([]byte(code))
		}
		done(code, tracker.Registered)
	}
}

// Command sends a command to a device that is connected here, and waits for its answer until ctx ends.
func (h *Hub) Command(ctx context.Context, id string, command tracker.Command) (tracker.Answer, error) {
	s, answer, refused := h.session(id), make(chan tracker.Answer, 1), make(chan error, 1)
	offline := wire.Errorf(wire.Conflict, "device %s is not connected", id)
	if s == nil || !s.tell(func() { s.command(command, answer, refused) }) {
		return tracker.Answer{}, offline
	}
	defer s.tell(func() {
		if s.exchange.answer == answer {
			s.exchange.answer = nil
		}
	})
	select {
	case a := <-answer:
		return a, nil
	case err := <-refused:
		return tracker.Answer{}, err
	case <-s.ref.Done():
		if len(answer) > 0 {
			return <-answer, nil
		}
		return tracker.Answer{}, wire.Errorf(wire.Conflict, "device %s disconnected before it answered", id)
	case <-ctx.Done():
		return tracker.Answer{}, wire.Errorf(wire.TimedOut, "device %s did not answer in time", id)
	}
}

// command allows one at a time, since some protocols' answers do not say what they are to.
func (s *session) command(command tracker.Command, answer chan tracker.Answer, refused chan error) {
	if e := s.business(); e.answer != nil {
		refused <- wire.Errorf(wire.Conflict, "device %s has not answered an earlier command yet", s.id)
	} else if err := s.codec.Command(command); err != nil {
		refused <- wire.Errorf(wire.BadRequest, "%v", err)
	} else {
		e.answer = answer
	}
}

func (s *session) Answer(a tracker.Answer) {
	if e := s.business(); e.answer != nil {
		if a.Located {
			a.Report = bytes.Clone(s.record)
		}
		e.answer <- a
		e.answer = nil
	}
}
