package main

import (
	"os"
	"runtime/debug"

	cmap "github.com/orcaman/concurrent-map"
)

// ballast is never touched, so it takes no memory. It keeps a small heap from being collected all the time.
var ballast []byte

// spareMemory makes the settings that are the program's to make, and not a library's.
func spareMemory() {
	if os.Getenv("GOGC") == "" && ballast == nil { // state has few pointers, so collecting more often costs little and saves much
		ballast = make([]byte, 32<<20)
		debug.SetGCPercent(25)
	}
	cmap.SHARD_COUNT = 1 // Proto.Actor's registry is 1,024 of these maps, and splitting each again only costs 5 MB
}
