package connection

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// send is most of the cost of a broadcast. It cannot block, so it goes past Go's scheduler, and sendto goes past the kernel's file layer.
func send(fd uintptr, data []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), unix.MSG_NOSIGNAL, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
