package main

import (
	"syscall"
	"time"
)

// spareWakeups lets the kernel end sleeps a little late. Otherwise Go's monitor thread polls every 70 µs
// whenever there is work, which takes up to a tenth of a node's CPU. A build with cgo refuses, and only costs that.
func spareWakeups() {
	const slack = 250 * time.Microsecond
	_, _, _ = syscall.AllThreadsSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(slack), 0)
}
