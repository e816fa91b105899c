//go:build native

package main

/*
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/prctl.h>

// This spares wake-ups, before Go starts the threads that inherit it.
__attribute__((constructor)) static void quiet() {
	prctl(PR_SET_TIMERSLACK, 5000000); // or Go's monitor would poll every 70 µs during native calls
	fcntl(0, F_SETPIPE_SZ, 256 << 10); // so that the node writes a whole frame at once
}
*/
import "C"
