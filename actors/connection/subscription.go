package connection

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync/atomic"

	"troupe/actors/channel"
	"troupe/actors/tree"
	"troupe/codecs/wire"
	"troupe/engine/access"
)

// MaxSubscriptions is the most on one connection.
const MaxSubscriptions = 256

// subscription has one credit, so a slow client has at most one message of each channel waiting.
type subscription struct {
	connection          *connection
	channel             *tree.Ref
	filter              *access.Filter
	name                string
	keys                []json.RawMessage
	busy, paused, ended atomic.Bool
}

type (
	// push is a message that the channel could not write itself, or if nil, could not finish.
	push struct {
		from *subscription
		data []byte
	}
	lost struct{ *subscription }
)

func (s *subscription) Ready() bool { return !s.busy.Load() && !s.paused.Load() }
func (s *subscription) Lost()       { s.connection.self.Send(lost{s}) }

// Push runs on the channel's goroutine. For a healthy client it is one write that cannot wait, and wakes no actor.
func (s *subscription) Push(m *wire.Message) {
	n := s.connection
	data := m.Bytes(n.format)
	begun, finished := n.socket.tryWrite(data, &s.ended)
	if begun {
		data = nil
	}
	if !finished {
		s.busy.Store(true)
		n.self.Send(push{s, data})
	}
}

func (n *connection) deliver(p push) error {
	defer p.from.busy.Store(false)
	if p.from.ended.Load() {
		p.data = nil
	}
	return n.socket.write(p.data)
}

func (n *connection) find(name string) int {
	return slices.IndexFunc(n.subscriptions, func(s *subscription) bool { return s.name == name })
}

func (n *connection) subscribe(c *tree.Context, r wire.Request) (err error) {
	if n.unsubscribe(r.Channel); len(n.subscriptions) >= MaxSubscriptions {
		return wire.Errorf(wire.TooMany, "a connection may have at most %d subscriptions", MaxSubscriptions)
	}
	ctx, cancel := context.WithTimeout(c, HandshakeTime)
	defer cancel()
	s := &subscription{connection: n, name: r.Channel, keys: r.Keys}
	if s.filter, err = n.Channels.Allow(ctx, n.identity.Load(), r.Channel, r.Keys); err != nil {
		return err
	}
	if s.channel, err = n.Channels.Subscribe(ctx, r.Channel, channel.Subscribe{Subscriber: s, Filter: s.filter, Epoch: r.Epoch, Seq: r.Seq}); err == nil {
		n.subscriptions = append(n.subscriptions, s)
	} else if s.channel != nil {
		s.end()
	}
	return err
}

func (s *subscription) end() {
	s.ended.Store(true)
	s.channel.Send(channel.Unsubscribe{Subscriber: s})
}

func (n *connection) unsubscribe(name string) {
	if i := n.find(name); i >= 0 {
		n.subscriptions[i].end()
		n.subscriptions = slices.Delete(n.subscriptions, i, i+1)
	}
}

func (n *connection) pause(name string, paused bool) error {
	i := n.find(name)
	if i < 0 {
		return wire.Errorf(wire.BadRequest, "this connection is not subscribed to %.100q", name)
	}
	n.subscriptions[i].paused.Store(paused)
	return nil
}

// renew subscribes again, which brings a snapshot or an error.
func (n *connection) renew(c *tree.Context, s *subscription) error {
	if s.ended.Load() {
		return nil
	}
	request := wire.Request{Channel: s.name, Keys: s.keys}
	if strings.HasPrefix(s.name, channel.FeedPrefix) {
		if err := n.send(wire.Error(request, wire.Errorf(wire.Interrupted, "the feed starts again from now, and records may have been missed"))); err != nil {
			return err
		}
	}
	if err := n.subscribe(c, request); err != nil {
		return n.send(wire.Error(request, err))
	}
	return n.pause(s.name, s.paused.Load())
}

// review renews the subscriptions to which a fresh token gives more or less.
func (n *connection) review(c *tree.Context) error {
	for _, s := range slices.Clone(n.subscriptions) {
		if filter, err := n.Channels.Allow(c, n.identity.Load(), s.name, s.keys); err != nil || filter.ID() != s.filter.ID() {
			if err := n.renew(c, s); err != nil {
				return err
			}
		}
	}
	return nil
}
