package connection

import (
	"errors"
	"net"
	"sync"
	"syscall"
)

// Listener makes the sockets that connections need. TLS goes on top of it.
type Listener struct{ net.Listener }

// Accept implements net.Listener.
func (l Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &link{TCPConn: conn.(*net.TCPConn)}, nil
}

// link is a TCP connection whose writes, once it is taken over, never wait: it keeps what the kernel does not take.
// It lies below TLS, which cannot leave a record half written.
type link struct {
	*net.TCPConn
	raw syscall.RawConn

	mu      sync.Mutex
	rest    []byte
	failure error
	attempt func(fd uintptr) // sends rest; kept so that a broadcast allocates nothing
}

func (l *link) takeOver() {
	l.raw, _ = l.SyscallConn() // these fail only on a closed socket, which the first write finds
	_ = l.SetWriteBuffer(sendBuffer)
	l.attempt = func(fd uintptr) {
		if n, err := send(fd, l.rest); err == nil {
			l.rest = l.rest[n:]
		} else if !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EINTR) {
			l.failure = err
		}
	}
}

func (l *link) Write(data []byte) (int, error) {
	if l.raw == nil {
		return l.TCPConn.Write(data)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case len(l.rest) > 2*writeStep: // only TLS's own answers can pile up
		return 0, errClosed
	case len(l.rest) > 0:
		l.rest = append(l.rest, data...)
	case len(data) > 0:
		l.rest = data
		_ = l.raw.Control(l.attempt) // drain finds any error again
		l.rest = append([]byte(nil), l.rest...)
	}
	return len(data), nil
}

func (l *link) pending() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.rest) > 0
}

// drain waits, up to the write deadline, until the kernel has taken everything.
func (l *link) drain() (failure error) {
	err := l.raw.Write(func(fd uintptr) bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.attempt(fd); len(l.rest) == 0 {
			l.rest = nil
		}
		failure = l.failure
		return l.rest == nil || failure != nil
	})
	return errors.Join(err, failure)
}
