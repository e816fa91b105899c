//go:build !linux

package device

import (
	"net"
	"time"

	"troupe/actors/tree"
)

// poller gives each socket a goroutine.
type poller struct{ listener *listener }

func newPoller(_ *tree.Context, l *listener) (*poller, error) { return &poller{l}, nil }

func (p *poller) watch(s *session) bool {
	go func() {
		defer s.close()
		for buf := make([]byte, 1024); ; p.listener.hub.store.flush() {
			n, err := s.socket.conn.Read(buf)
			if err != nil {
				return
			}
			p.listener.deliver(s, buf[:n], time.Now())
		}
	}()
	return true
}

func (p *poller) close() {}

type socket struct{ conn *net.TCPConn }

func (k *socket) take(conn *net.TCPConn, _ *poller) error {
	k.conn = conn
	return nil
}

func (k *socket) write(data []byte) bool {
	_ = k.conn.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
	_, err := k.conn.Write(data)
	return err == nil
}

func (k *socket) close() { _ = k.conn.Close() }
