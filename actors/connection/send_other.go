//go:build !linux

package connection

import "syscall"

func send(fd uintptr, data []byte) (int, error) { return syscall.Write(int(fd), data) }
