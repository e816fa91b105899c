package device

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"troupe/actors/tree"
)

const (
	// With many devices, their bytes gather for up to this long, so that they share a wake-up and a commit.
	mostGather, gatherEach = 20 * time.Millisecond, 20 * time.Microsecond
	readBytes              = 16 << 10
)

// poller reads all of a listener's sockets on one goroutine. Go's own would spend a goroutine's stack on each,
// and a wake-up and a second read on each report.
type poller struct {
	epoll int

	mu       sync.Mutex
	sessions map[int32]*session // by descriptor
}

func newPoller(c *tree.Context, l *listener) (*poller, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	p := &poller{epoll: epoll, sessions: map[int32]*session{}}
	c.Go(func() error { return p.run(c, l) })
	return p, nil
}

func (p *poller) run(ctx context.Context, l *listener) error {
	events, buf := make([]unix.EpollEvent, 1024), make([]byte, readBytes)
	for ctx.Err() == nil {
		n, err := unix.EpollWait(p.epoll, events, 250)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		now, busy, watched := time.Now(), n == len(events), 0
		for _, event := range events[:max(n, 0)] {
			p.mu.Lock()
			s := p.sessions[event.Fd]
			watched = len(p.sessions)
			p.mu.Unlock()
			if s == nil {
				continue
			}
			switch got, errno := s.socket.transfer(unix.SYS_RECVFROM, buf); {
			case got > 0:
				busy = busy || got == len(buf)
				l.deliver(s, buf[:got], now)
			case errno != unix.EAGAIN && errno != unix.EINTR:
				s.close()
			}
		}
		if l.hub.store.flush(); !busy {
			time.Sleep(time.Until(now.Add(min(mostGather, time.Duration(watched)*gatherEach))))
		}
	}
	return nil
}

func (p *poller) watch(s *session) bool {
	s.socket.mu.Lock()
	defer s.socket.mu.Unlock()
	if s.socket.poller == nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sessions[s.socket.fd] = s
	return unix.EpollCtl(p.epoll, unix.EPOLL_CTL_ADD, int(s.socket.fd), &unix.EpollEvent{Events: unix.EPOLLIN, Fd: s.socket.fd}) == nil
}

func (p *poller) close() {
	if p != nil {
		_ = unix.Close(p.epoll)
	}
}

// socket is a descriptor that Go's poller does not know. The lock keeps it from being used once its number is another's.
type socket struct {
	mu     sync.Mutex
	fd     int32
	poller *poller // nil once it is closed
}

func (k *socket) take(conn *net.TCPConn, p *poller) error {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var fd int
	if failure := raw.Control(func(own uintptr) { fd, err = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) }); cmp.Or(failure, err) != nil {
		return cmp.Or(failure, err)
	}
	k.fd, k.poller = int32(fd), p
	return nil
}

// transfer cannot block, so it goes past Go's scheduler.
func (k *socket) transfer(call uintptr, data []byte) (int, unix.Errno) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.poller == nil {
		return -1, unix.EBADF
	}
	n, _, errno := unix.RawSyscall6(call, uintptr(k.fd), uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), unix.MSG_NOSIGNAL, 0, 0)
	return int(n), errno
}

func (k *socket) write(data []byte) bool {
	n, _ := k.transfer(unix.SYS_SENDTO, data)
	return n == len(data)
}

func (k *socket) close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if p := k.poller; p != nil {
		p.mu.Lock()
		delete(p.sessions, k.fd)
		p.mu.Unlock()
		k.poller = nil
		_ = unix.Close(int(k.fd))
	}
}
