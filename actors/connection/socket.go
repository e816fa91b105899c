package connection

import (
	"bufio"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// A client that takes no bytes for this long is gone.
	writeTimeout = 2 * time.Minute
	writeStep    = 64 << 10
	// What the kernel holds for a slow client is neither merged nor fresh, so it is kept small.
	sendBuffer = 128 << 10
	// How long the last bytes may take to go out, and the client to close its side.
	partingTime = 250 * time.Millisecond
)

var errClosed = errors.New("the connection is closed")

// socket is a client's TCP or TLS connection, which its actor and its channels all write to.
type socket struct {
	net.Conn
	link        *link
	early       []byte
	interrupted atomic.Bool
	heard       atomic.Int64 // epoch ns: when the client last sent bytes, or took part of a message too long for a ping to pass

	mu   sync.Mutex
	done bool // nothing more can be sent
}

func newSocket(conn net.Conn, early []byte) *socket {
	s := &socket{Conn: conn, early: early}
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	s.link = conn.(*link)
	s.link.takeOver()
	return s
}

func (s *socket) plain() bool { return s.Conn == net.Conn(s.link) }

// tryWrite writes a short message without waiting, unless `ended` is set. What it began, the next write finishes.
func (s *socket) tryWrite(data []byte, ended *atomic.Bool) (begun, finished bool) {
	if len(data) > writeStep || !s.mu.TryLock() {
		return false, false
	}
	defer s.mu.Unlock()
	if s.done || ended.Load() || s.link.pending() {
		return false, false
	}
	_, err := s.Write(data)
	s.done = err != nil
	return true, !s.done && !s.link.pending()
}

func (s *socket) write(data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.flush(data, writeTimeout)
}

// finish writes the last bytes, and always returns an error, which ends the actor.
func (s *socket) finish(data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.flush(data, partingTime)
	s.done = true
	return errors.Join(err, errClosed)
}

func (s *socket) flush(data []byte, timeout time.Duration) error {
	for {
		if s.done = s.done || s.drain(timeout) != nil; s.done {
			return errClosed
		} else if len(data) == 0 {
			return nil
		}
		n, err := s.Write(data[:min(len(data), writeStep)])
		if data, s.done = data[n:], err != nil; len(data) > sendBuffer {
			s.heard.Store(time.Now().UnixNano())
		}
	}
}

// awaitRoom reports whether a write would begin at once, or fail.
func (s *socket) awaitRoom(timeout time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !errors.Is(s.drain(timeout), os.ErrDeadlineExceeded) || s.interrupted.Load()
}

func (s *socket) drain(timeout time.Duration) error {
	if !s.link.pending() {
		return nil
	}
	// In this order, so that the deadline which interrupt sets is never overwritten unseen.
	if _ = s.SetWriteDeadline(time.Now().Add(timeout)); s.interrupted.Load() {
		s.interrupt()
	}
	return s.link.drain()
}

// setReadDeadline never undoes an interrupt.
func (s *socket) setReadDeadline(deadline time.Time) error {
	err := s.SetReadDeadline(deadline)
	if s.interrupted.Load() {
		s.interrupt()
	}
	return err
}

// interrupt ends a read that is waiting, and soon, a write.
func (s *socket) interrupt() {
	s.interrupted.Store(true)
	_ = s.SetReadDeadline(time.Now())
	_ = s.SetWriteDeadline(time.Now().Add(partingTime))
}

// close lets the client close first, because closing with unread input resets the connection, and it would lose the reason.
func (s *socket) close() {
	if secure, ok := s.Conn.(*tls.Conn); ok {
		_ = secure.CloseWrite()
	}
	if errors.Join(s.link.CloseWrite(), s.SetReadDeadline(time.Now().Add(partingTime))) == nil {
		_, _ = io.Copy(io.Discard, s.link)
	}
	_ = s.link.Close()
}

func (s *socket) Read(p []byte) (int, error) {
	if len(s.early) == 0 {
		n, err := s.Conn.Read(p)
		if n > 0 {
			s.heard.Store(time.Now().UnixNano())
		}
		return n, err
	}
	n := copy(p, s.early)
	s.early = s.early[n:]
	return n, nil
}

// awaitInput waits without a buffer.
func (s *socket) awaitInput() error {
	if s.early != nil {
		if len(s.early) > 0 {
			return nil
		}
		s.early = nil
	}
	return s.link.raw.Read(readable)
}

func readable(fd uintptr) bool {
	var one [1]byte
	_, _, err := syscall.Recvfrom(int(fd), one[:], syscall.MSG_PEEK)
	return !errors.Is(err, syscall.EAGAIN)
}

// hasInput reports whether there is input that awaitInput would not see: in the reader, or inside TLS.
func (s *socket) hasInput(input *bufio.Reader) bool {
	if input.Buffered() > 0 || s.plain() {
		return input.Buffered() > 0
	}
	_ = s.SetReadDeadline(time.Unix(1, 0))
	_, err := input.Peek(1)
	_ = s.setReadDeadline(time.Time{})
	return !errors.Is(err, os.ErrDeadlineExceeded)
}
