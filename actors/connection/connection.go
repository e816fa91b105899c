// Package connection is the actor for one WebSocket or SSE client.
package connection

import (
	"context"
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/gobwas/ws"

	"troupe/actors/channel"
	"troupe/actors/tree"
	"troupe/codecs/value"
	"troupe/codecs/video"
	"troupe/codecs/wire"
	"troupe/engine/access"
)

const (
	// HandshakeTime is how long a client has for its HTTP request, and then for its token.
	HandshakeTime = 10 * time.Second
	// A WebSocket client that is silent for this many heartbeats is gone.
	missedHeartbeats = 4
)

// Host is the node, as connections use it.
type Host interface {
	Authenticate(token string) (*access.Identity, error)
	// Publish stores the events in a JSON payload.
	Publish(ctx context.Context, id *access.Identity, address, topic string, payload []byte) (accepted int, err error)
	// Claim closes any other connection in the cluster that has this client id, and returns how to give it up.
	Claim(id *access.Identity, clientID string, connection *tree.Ref) (release func())
	// Report takes a client's own measurements.
	Report(wire.Request)
}

// Config is what all connections share.
type Config struct {
	Host
	Node      string
	Channels  *channel.Directory
	Heartbeat time.Duration
	// Budget is shared with the node's request bodies.
	Budget *Budget
}

// Client is a socket on which the HTTP handshake is done.
type Client struct {
	Socket net.Conn
	// Address is the client's, even behind a proxy.
	Address string
	Early   []byte // what it sent behind the handshake
	Format  wire.Format
	// Identity is nil if the first message must bring a token.
	Identity *access.Identity
	// Requests are those that came in the address.
	Requests []wire.Request
	// Video is set for a socket on a stream.
	Video *Video
}

// End closes a connection, and tells its client why.
type End struct{ *wire.APIError }

var serial atomic.Uint64

// Spec describes the actor.
func Spec(config *Config, client Client) tree.Spec {
	n := &connection{Config: config, socket: newSocket(client.Socket, client.Early), address: client.Address, format: client.Format, opening: client.Requests, video: client.Video}
	n.identity.Store(client.Identity)
	return tree.Spec{
		Name: config.Node + "." + strconv.FormatUint(serial.Add(1), 10), Kind: "connection", OnFailure: tree.Discard, New: func() tree.Actor { return n },
	}
}

type connection struct {
	*Config
	socket   *socket
	address  string
	format   wire.Format
	opening  []wire.Request
	video    *Video
	self     *tree.Ref
	identity atomic.Pointer[access.Identity]

	subscriptions []*subscription
	release       func()
	timer         tree.Timer
	nextBeat      time.Time // or, until there is an identity, the end of the wait for one
}

type (
	tick    struct{}
	control ws.Frame
)

func (n *connection) Start(c *tree.Context) error {
	now := time.Now()
	n.self, n.timer, n.nextBeat = c.Self(), c.NewTimer(tick{}), now.Add(HandshakeTime)
	c.Note(n.socket.RemoteAddr().String())
	context.AfterFunc(c, n.socket.interrupt)
	n.socket.heard.Store(now.UnixNano())
	if n.identity.Load() != nil {
		n.firstBeat()
	}
	n.schedule()
	if err := n.greet(); err != nil {
		return err
	}
	for _, request := range n.opening {
		if err := n.Receive(c, request); err != nil {
			return err
		}
	}
	n.opening = nil
	c.Go(func() error { return n.read(c) })
	return nil
}

func (n *connection) greet() error {
	if n.video != nil {
		return n.joinVideo()
	}
	return n.send(&wire.Message{Type: "hello", Node: n.Node, Heartbeat: n.Heartbeat})
}

func (n *connection) Receive(c *tree.Context, message any) error {
	switch message := message.(type) {
	case push:
		return n.deliver(message)
	case []byte:
		return n.socket.write(message)
	case catchUp:
		return n.catchUp()
	case control:
		return n.sendControl(ws.Frame(message))
	case wire.Request:
		return n.handle(c, message)
	case lost:
		return n.renew(c, message.subscription)
	case End:
		return n.end(message.APIError)
	case tick:
		return n.tick(time.Now())
	}
	return nil
}

func (n *connection) handle(c *tree.Context, r wire.Request) (err error) {
	switch r.Type {
	case "auth":
		return n.authenticate(c, r)
	case "subscribe":
		err = n.subscribe(c, r)
	case "unsubscribe":
		n.unsubscribe(r.Channel)
	case "pause", "resume":
		err = n.pause(r.Channel, r.Type == "pause")
	default:
		err = wire.Errorf(wire.BadRequest, "unknown type %.100q", r.Type)
	}
	if err != nil {
		return n.send(wire.Error(r, err))
	}
	return nil
}

// authenticate takes the first token or a fresh one. With none, it only names the client.
func (n *connection) authenticate(c *tree.Context, r wire.Request) error {
	before := n.identity.Load()
	if r.Token != "" || before == nil {
		id, err := n.Authenticate(r.Token)
		if err != nil {
			return n.end(wire.AsAPIError(err))
		}
		if n.identity.Store(id); before == nil {
			n.firstBeat()
		}
		n.schedule()
		if err := n.review(c); err != nil {
			return err
		}
	}
	if r.ClientID != "" && n.release == nil {
		n.release = n.Claim(n.identity.Load(), r.ClientID, n.self)
	}
	if r.ID.Kind() == value.Null {
		return nil
	}
	return n.send(&wire.Message{Type: "ack", ID: r.ID})
}

// firstBeat spreads the heartbeats of clients that connected together.
func (n *connection) firstBeat() { n.nextBeat = time.Now().Add(n.Heartbeat/2 + rand.N(n.Heartbeat/2)) }

func (n *connection) schedule() {
	next := n.nextBeat
	if id := n.identity.Load(); id != nil && !id.Expires.IsZero() && id.Expires.Before(next) {
		next = id.Expires
	}
	n.timer.Set(time.Until(next))
}

func (n *connection) tick(now time.Time) error {
	defer n.schedule()
	switch id := n.identity.Load(); {
	case id != nil && id.Expired(now):
		return n.end(wire.Errorf(wire.TokenExpired, "the token has expired"))
	case now.Before(n.nextBeat):
		return nil
	case id == nil:
		return n.end(wire.Errorf(wire.TimedOut, "no token came within %v", HandshakeTime))
	case n.format != wire.SSE && now.Sub(time.Unix(0, n.socket.heard.Load())) > missedHeartbeats*n.Heartbeat:
		return n.end(wire.Errorf(wire.TimedOut, "the client has not answered %d heartbeats", missedHeartbeats))
	}
	n.nextBeat = now.Add(n.Heartbeat)
	if n.video != nil {
		n.show(heartbeat, ws.CompiledPing)
		return nil
	}
	// A page cannot see the protocol's own ping, and a simple client answers only that one.
	beat := (&wire.Message{Type: "ping"}).Bytes(n.format)
	if n.format != wire.SSE {
		beat = append(beat, ws.CompiledPing...)
	}
	return n.socket.write(beat)
}

func (n *connection) send(m *wire.Message) error { return n.socket.write(m.Bytes(n.format)) }

func (n *connection) sendControl(frame ws.Frame) error {
	if frame.Header.OpCode == ws.OpClose {
		return n.socket.finish(ws.MustCompileFrame(frame))
	}
	return n.socket.write(ws.MustCompileFrame(frame))
}

// end says why in a message, which SSE can carry too, and in the close code.
func (n *connection) end(fault *wire.APIError) error {
	last := wire.Error(wire.Request{}, fault).Bytes(n.format)
	if n.video != nil {
		last = n.video.refusal(video.StampAt(time.Now()), fault)
	}
	if n.format != wire.SSE {
		last = append(last, ws.MustCompileFrame(ws.NewCloseFrame(ws.NewCloseFrameBody(ws.StatusCode(wire.CloseCodes[fault.Code]), fault.Code)))...)
	}
	return n.socket.finish(last)
}

func (n *connection) Stop() {
	for len(n.subscriptions) > 0 {
		n.unsubscribe(n.subscriptions[0].name)
	}
	if n.release != nil {
		n.release()
	}
	_ = n.end(wire.Errorf(wire.Unavailable, "the node is closing this connection; connect again, to any node")) // unless it has had its last word
	n.socket.close()
}
