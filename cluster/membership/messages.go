package membership

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"troupe/codecs/peer"
)

// A node works on at most this many questions at once, and leaves further ones unanswered.
const mostAnswers = 64

// Deliver sends to an actor on another node, or if node is "", on all others.
func (m *Cluster) Deliver(node, path string, message proto.Message) {
	for _, address := range m.addressesOf(node) {
		envelope := &peer.Envelope{Path: path}
		switch message := message.(type) {
		case *peer.Pull:
			envelope.Body = &peer.Envelope_Pull{Pull: message}
		case *peer.Part:
			envelope.Body = &peer.Envelope_Part{Part: message}
		case *peer.Watch:
			envelope.Body = &peer.Envelope_Watch{Watch: message}
		case *peer.Seen:
			envelope.Body = &peer.Envelope_Seen{Seen: message}
		}
		m.transport.send(address, envelope)
	}
}

func (m *Cluster) addressesOf(node string) (addresses []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if member, ok := m.members[node]; ok {
		return []string{member.transport}
	}
	for name, member := range m.members {
		if node == "" && name != m.config.Name {
			addresses = append(addresses, member.transport)
		}
	}
	return addresses
}

// Ask puts a question to another node, and waits for its answer until ctx ends.
func (m *Cluster) Ask(ctx context.Context, node, kind string, body []byte) ([]byte, error) {
	answers := make(chan *peer.Answer, 1)
	m.mu.Lock()
	m.asked++
	id := m.asked
	m.waiting[id] = answers
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.waiting, id)
	}()
	for _, address := range m.addressesOf(node) {
		m.transport.send(address, &peer.Envelope{Body: &peer.Envelope_Question{Question: &peer.Question{Id: id, Kind: kind, Body: body}}})
	}
	select {
	case answer := <-answers:
		if answer.Error != "" {
			return nil, errors.New(answer.Error)
		}
		return answer.Body, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (m *Cluster) receive(envelope *peer.Envelope) {
	m.mu.Lock()
	handler, asker := m.handler, m.waiting[envelope.GetAnswer().GetId()]
	m.mu.Unlock()
	if handler == nil {
		return
	}
	switch body := envelope.Body.(type) {
	case *peer.Envelope_Pull:
		handler.Deliver(envelope.Path, body.Pull)
	case *peer.Envelope_Part:
		handler.Deliver(envelope.Path, body.Part)
	case *peer.Envelope_Watch:
		handler.Deliver(envelope.Path, body.Watch)
	case *peer.Envelope_Seen:
		handler.Deliver(envelope.Path, body.Seen)
	case *peer.Envelope_Answer:
		select {
		case asker <- body.Answer:
		default:
		}
	case *peer.Envelope_Question:
		select {
		case m.answerer <- struct{}{}:
			go m.answer(handler, envelope.From, body.Question)
		default:
		}
	}
}

func (m *Cluster) answer(handler Handler, to string, question *peer.Question) {
	defer func() { <-m.answerer }()
	body, err := handler.Answer(question.Kind, question.Body)
	answer := &peer.Answer{Id: question.Id, Body: body}
	if err != nil {
		answer.Error = err.Error()
	}
	m.transport.send(to, &peer.Envelope{Body: &peer.Envelope_Answer{Answer: answer}})
}
