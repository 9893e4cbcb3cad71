// Makes garbage collections rarer in a busy instance.
//
// Go collects a small heap every 4 MiB, which is about every thousand calls, and with several threads
// that is up to a third of a quick call's cost. The ballast counts as live heap, so as much more garbage is
// allowed. Unlike a higher GOGC, it adds no more than that to a function whose own heap is large.

package mux

import (
	"math"
	"os"
	"runtime/debug"
	"sync"
	"syscall"
)

const ballastSize = 8 << 20

var ballast []byte

var addBallast = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" && debug.SetMemoryLimit(-1) == math.MaxInt64 {
		ballast = make([]byte, ballastSize)
		// Go may have cleared it, which makes it resident.
		syscall.Madvise(ballast, syscall.MADV_DONTNEED)
	}
})
