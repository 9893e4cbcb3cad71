// What else the writer of net/http can do, which libraries and http.ResponseController ask for.

package mux

import (
	"context"
	"io"
	"log"
	"path"
	"runtime"
	"strings"
	"sync"
	"time"
)

var copyBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

func (w *writer) ReadFrom(source io.Reader) (int64, error) {
	buffer := copyBuffers.Get().(*[32 << 10]byte)
	defer copyBuffers.Put(buffer)
	// The struct hides this method, which io.CopyBuffer would call again.
	return io.CopyBuffer(struct{ io.Writer }{w}, source, buffer[:])
}

func (w *writer) Flush() { w.FlushError() }

func (w *writer) CloseNotify() <-chan bool {
	c, gone := w.call, make(chan bool, 1)
	context.AfterFunc(c.context, func() {
		c.link.mutex.Lock()
		defer c.link.mutex.Unlock()
		if c.failure != errEnded {
			gone <- true
		}
	})
	return gone
}

func (w *writer) SetWriteDeadline(deadline time.Time) error {
	c := w.call
	c.link.mutex.Lock()
	defer c.link.mutex.Unlock()
	c.deadline = deadline
	notify(c.credited)
	return nil
}

// The whole body is at hand, so reading it never waits, and writing does not prevent it.
func (w *writer) SetReadDeadline(time.Time) error { return nil }
func (w *writer) EnableFullDuplex() error         { return nil }

// Names the innermost caller that is neither this module nor net/http.
func logMisuse(what string) {
	counters := make([]uintptr, 16)
	frames := runtime.CallersFrames(counters[:runtime.Callers(1, counters)])
	frame, more := frames.Next()
	for more && (strings.HasPrefix(frame.Function, "fissile.invalid/") ||
		strings.HasPrefix(frame.Function, "net/http.")) {
		frame, more = frames.Next()
	}
	log.Printf("http: %s from %s (%s:%d)", what, frame.Function, path.Base(frame.File), frame.Line)
}
