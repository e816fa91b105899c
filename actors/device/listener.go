package device

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/pires/go-proxyproto"

	"troupe/actors/tree"
	"troupe/codecs/tracker"
)

// mostWaiting is how many connections on a node may be yet to log in.
const mostWaiting = 20_000

// listener accepts one protocol's connections, and reads them all, one at a time.
// So they share its buffers, and an idle one has neither a buffer nor a goroutine.
type listener struct {
	hub       *Hub
	protocol  *Protocol
	socket    *net.TCPListener
	listening context.Context
	poller    *poller
	timer     tree.Timer

	// What the session in hand works with.
	reading sync.Mutex
	now     time.Time
	data    []byte
	report  tracker.Report
	record  []byte
	claims  map[string]string
	read    batch
}

// Listen takes a protocol's address.
func Listen(p *Protocol) (*net.TCPListener, error) {
	// Go's own probes come every 15 s, which a device pays for.
	config := net.ListenConfig{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 10 * time.Minute, Interval: time.Minute, Count: 5}}
	config.SetMultipathTCP(false)
	socket, err := config.Listen(context.Background(), "tcp", p.Listen)
	if err != nil {
		return nil, fmt.Errorf("devices.%s.listen: %w", p.Name, err)
	}
	return socket.(*net.TCPListener), nil
}

func (l *listener) Start(c *tree.Context) (err error) {
	if l.listening = c; l.hub.Registry.Await(c) != nil {
		return c.Err()
	}
	if l.poller, err = newPoller(c, l); err != nil {
		return err
	}
	c.Note(l.socket.Addr().String())
	c.Go(func() error { return l.accept(c) })
	l.timer = c.NewTimer(struct{}{})
	return l.Receive(c, nil)
}

// Receive closes the connections whose time is up.
func (l *listener) Receive(*tree.Context, any) error {
	l.timer.Set(min(time.Second, l.protocol.Idle/4))
	if l.hub.store.full() { // nothing is being read, so silence means nothing
		return nil
	}
	now := time.Now().UnixNano()
	for _, s := range l.hub.sessions() {
		if s.listener == l && s.deadline.Load() < now {
			s.Drop("idle")
			s.close()
		}
	}
	return nil
}

func (l *listener) Stop() {
	for _, s := range l.hub.sessions() {
		if s.listener == l {
			s.close()
		}
	}
	l.poller.close()
}

func (l *listener) accept(c *tree.Context) error {
	for c.Err() == nil {
		_ = l.socket.SetDeadline(time.Now().Add(250 * time.Millisecond)) // the socket outlives the actor
		conn, err := l.socket.AcceptTCP()
		if err != nil {
			if !errors.Is(err, os.ErrDeadlineExceeded) { // such as too many open files, which must not end the others
				c.Note(err.Error())
				time.Sleep(100 * time.Millisecond)
			}
			continue
		}
		from := conn.RemoteAddr().(*net.TCPAddr).AddrPort()
		if l.hub.waiting.Add(1) > mostWaiting || l.hub.drained.Load() {
			l.refuse(conn, "too_many")
		} else if slices.ContainsFunc(l.protocol.Proxies, func(p netip.Prefix) bool { return p.Contains(from.Addr().Unmap()) }) {
			c.Go(func() error { l.proxied(conn, from); return nil })
		} else {
			l.adopt(conn, from, nil)
		}
	}
	return nil
}

func (l *listener) refuse(conn net.Conn, reason string) {
	l.hub.waiting.Add(-1)
	l.hub.drop(l.protocol, reason)
	_ = conn.Close()
}

func (l *listener) proxied(conn *net.TCPConn, from netip.AddrPort) {
	defer context.AfterFunc(l.listening, func() { _ = conn.Close() })()
	_ = conn.SetReadDeadline(time.Now().Add(loginTime))
	in := bufio.NewReaderSize(conn, 1024)
	header, err := proxyproto.Read(in)
	if err = cmp.Or(err, conn.SetReadDeadline(time.Time{})); err != nil {
		l.refuse(conn, "proxy_header")
		return
	}
	if source, _, ok := header.TCPAddrs(); ok {
		from = source.AddrPort()
	}
	early, _ := in.Peek(in.Buffered())
	l.adopt(conn, from, early)
}

func (l *listener) adopt(conn *net.TCPConn, from netip.AddrPort, early []byte) {
	h := l.hub
	if from = netip.AddrPortFrom(from.Addr().Unmap(), from.Port()); !h.Admit(from.Addr()) {
		l.refuse(conn, "too_many")
		return
	}
	s := &session{listener: l, address: from, serial: rand.Uint64() | 1, opened: time.Now().UnixNano()}
	s.codec = l.protocol.New(s)
	s.deadline.Store(s.opened + int64(min(loginTime, l.protocol.Idle)))
	err := s.socket.take(conn, l.poller)
	if err == nil {
		s.ref, err = h.group.Spawn(tree.Spec{
			Name: "~" + strconv.FormatUint(s.serial, 36), Kind: "device", OnFailure: tree.Discard, Inline: true, New: func() tree.Actor { return s },
		})
	}
	if err != nil {
		s.socket.close()
		l.refuse(conn, "too_many")
		return
	}
	h.mu.Lock()
	h.open[s] = struct{}{}
	h.mu.Unlock()
	if len(early) > 0 {
		l.deliver(s, early, time.Now())
		h.store.flush()
	}
	if !l.poller.watch(s) {
		s.close()
	}
}

// deliver returns once the session has dealt with the bytes. With the log behind, it waits first, and TCP holds the devices back.
func (l *listener) deliver(s *session, data []byte, now time.Time) {
	l.reading.Lock()
	defer l.reading.Unlock()
	if l.now, l.data, l.claims = now, data, nil; l.hub.store.awaitRoom(l.listening) {
		_ = s.ref.Call(context.Background(), input{}) // a failure is logged, and closes the session
		l.hub.store.take(&l.read)
	}
}
