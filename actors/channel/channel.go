// Package channel is the actor that holds a live view or a topic's feed on one node, and pushes it to that node's subscribers.
package channel

import (
	"crypto/rand"
	"time"

	"troupe/actors/tree"
	"troupe/codecs/wire"
	"troupe/engine/access"
)

const (
	// The first change goes out at once. While more keep coming, they are sent in batches this far apart.
	batchEvery = 15 * time.Millisecond
	// A feed's records pile up instead of merging, so it pays for fewer, larger writes: one for every other frame of a screen.
	feedBatchEvery = 33 * time.Millisecond
	tickEvery      = 100 * time.Millisecond
	// A message is shared for this long at most, so that its time stays true.
	shareFor = time.Second
	// A channel outlives its last subscriber this long, so that a client that reconnects can resume.
	linger = 30 * time.Second
)

// Subscriber is one client's subscription.
type Subscriber interface {
	// Ready reports whether the client can take a message now. If it cannot, it has no queue:
	// it is later sent whatever has changed in the meantime.
	Ready() bool
	// Push must not wait, and may use the message, which is shared, only until it returns.
	Push(*wire.Message)
	// Lost tells that the channel has stopped, and the client must subscribe anew.
	Lost()
}

// Subscribe takes the snapshot and joins the subscribers in one step. With the epoch and seq
// that the client last had, it gets an update instead, if the history reaches that far.
type Subscribe struct {
	Subscriber Subscriber
	Filter     *access.Filter
	Epoch      string
	Seq        int64
}

// Unsubscribe ends a subscription.
type Unsubscribe struct{ Subscriber Subscriber }

// content is what differs between a view and a feed.
type content interface {
	start(c *tree.Context, epoch string) error
	// receive is given every message, a tick included, and reports whether there is anything to show yet.
	receive(c *tree.Context, message any, now time.Time) (open bool)
	pending() bool
	// seal makes the pending changes part of the history, and returns the position after them.
	seal() int64
	// origin is the position at which a new subscriber starts, or -1 for a snapshot.
	origin() int64
	remembers(position int64) bool
	// since returns what takes a subscriber from a position to the present, and whether that is anything.
	since(position int64, filter *access.Filter) (m *wire.Message, news bool)
}

type (
	tick  struct{}
	flush struct{}
)

// cursor is how far a subscriber is. Those in one place share a message.
type cursor struct {
	filter string
	// It was last sent a message at `sent`. Nothing for it happened from then to `seen`.
	sent, seen int64
	greeted    bool
}

type subscription struct {
	cursor
	subscriber Subscriber
	filter     *access.Filter
}

type channel struct {
	name, epoch string
	content     content
	every       time.Duration
	gap         func() time.Duration // what the node's load asks for
	position    int64
	// A list, since going through it is the cost of a broadcast, with an index for leaving it.
	subscriptions []subscription
	index         map[Subscriber]int
	shared        map[cursor]*wire.Message

	ticker, flusher           tree.Timer
	used, sharedAt, nextFlush time.Time
	lagging                   bool // some subscriber is not up to date
}

func (ch *channel) Start(c *tree.Context) error {
	ch.epoch, ch.index, ch.shared, ch.used = rand.Text()[:12], map[Subscriber]int{}, map[cursor]*wire.Message{}, time.Now()
	ch.ticker, ch.flusher = c.NewTimer(tick{}), c.NewTimer(flush{})
	ch.ticker.Set(0)
	return ch.content.start(c, ch.epoch)
}

func (ch *channel) Receive(c *tree.Context, message any) error {
	now := time.Now()
	switch message := message.(type) {
	case Subscribe:
		ch.subscribe(message)
	case Unsubscribe:
		ch.unsubscribe(message.Subscriber)
		ch.used = now
	case tick:
		if ch.ticker.Set(tickEvery); len(ch.subscriptions) == 0 && now.Sub(ch.used) > linger {
			c.Self().Stop()
		}
	}
	if open := ch.content.receive(c, message, now); open && (ch.lagging || ch.content.pending()) {
		if !now.Before(ch.nextFlush) {
			ch.publish(now)
		}
		ch.flusher.Set(time.Until(ch.nextFlush))
	}
	return nil
}

// subscribe makes the filter part of the epoch, since rows held under another are nothing to resume from.
func (ch *channel) subscribe(request Subscribe) {
	s := subscription{subscriber: request.Subscriber, filter: request.Filter, cursor: cursor{filter: request.Filter.ID(), seen: ch.content.origin()}}
	if request.Epoch == ch.epoch+s.cursor.filter && request.Seq >= 0 && request.Seq <= ch.position {
		s.sent, s.seen = request.Seq, request.Seq
	}
	ch.index[s.subscriber], ch.subscriptions, ch.lagging = len(ch.subscriptions), append(ch.subscriptions, s), true
}

func (ch *channel) unsubscribe(subscriber Subscriber) {
	if i, ok := ch.index[subscriber]; ok {
		last := len(ch.subscriptions) - 1
		ch.subscriptions[i], ch.index[ch.subscriptions[last].subscriber] = ch.subscriptions[last], i
		ch.subscriptions[last], ch.subscriptions = subscription{}, ch.subscriptions[:last]
		delete(ch.index, subscriber)
	}
}

func (ch *channel) publish(now time.Time) {
	if position := ch.content.seal(); position != ch.position || now.Sub(ch.sharedAt) > shareFor {
		ch.position, ch.sharedAt = position, now
		clear(ch.shared)
	}
	ch.lagging = false
	for i := range ch.subscriptions {
		s := &ch.subscriptions[i]
		if s.greeted && s.seen == ch.position {
			continue
		}
		if !s.subscriber.Ready() {
			ch.lagging = true
			continue
		}
		if message := ch.messageFor(s); message != nil {
			s.subscriber.Push(message)
			s.sent = ch.position
		}
		s.seen, s.greeted = ch.position, true
	}
	// With very many subscribers, batches grow, and the channel keeps a third of its time for its mailbox.
	ch.nextFlush = now.Add(max(ch.every, ch.gap(), time.Since(now)*3/2))
}

// messageFor returns nil if nothing has happened that the subscriber may see.
func (ch *channel) messageFor(s *subscription) *wire.Message {
	at := s.cursor
	if !ch.content.remembers(at.seen) { // all who need a snapshot share it
		at = cursor{filter: at.filter, seen: -1}
	}
	message, known := ch.shared[at]
	if !known {
		var news bool
		message, news = ch.content.since(at.seen, s.filter)
		if message.Channel = ch.name; message.Type != "records" {
			message.Epoch, message.Prev, message.Seq = ch.epoch+at.filter, at.sent, ch.position
		}
		if at.greeted && !news { // the first is sent even if empty, to confirm the subscription
			message = nil
		}
		ch.shared[at] = message
	}
	return message
}

func (ch *channel) Stop() {
	for _, s := range ch.subscriptions {
		s.subscriber.Lost()
	}
}
