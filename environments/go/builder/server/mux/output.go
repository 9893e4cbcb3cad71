// Writes the frames that calls have left in the buffers of their links.

package mux

import (
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// An answer waits for those of other calls that are ready, but no call begins after this time.
	maxBatchAge = 500 * time.Microsecond
	// A larger batch saves nothing, and would overflow the socket's buffer.
	maxBatchSize = 64 << 10
	// A buffer that a burst has grown beyond this is left to the collector.
	maxKeptBuffer = 1 << 20
	lateWrite     = time.Millisecond
)

// The caller holds the link's mutex.
func (l *link) appendFrame(header frameHeader, head, body []byte) {
	if l.closed {
		return
	}
	header.length = uint32(len(head) + len(body))
	l.out = append(append(header.appendTo(l.out), head...), body...)
	if !l.listed {
		l.listed = true
		l.server.unwritten.add(l)
	}
}

// Returns once every frame so far is in the socket, or the link has closed.
func (l *link) flush() {
	l.writing.Lock()
	l.finishWrite(l.swapBuffers())
}

// Never waits, so that a router that is slow to read holds up no other link.
func (l *link) startFlush() {
	if !l.writing.TryLock() {
		go l.flush()
		return
	}
	data := l.swapBuffers()
	if len(data) > 0 {
		l.raw.Write(func(descriptor uintptr) bool {
			if count, err := syscall.Write(int(descriptor), data); err == nil {
				data = data[count:]
			}
			return true
		})
	}
	if len(data) > 0 {
		go l.finishWrite(data)
	} else {
		l.finishWrite(nil)
	}
}

func (l *link) swapBuffers() []byte {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.out, l.spare = l.spare[:0], l.out
	return l.spare
}

func (l *link) finishWrite(data []byte) {
	defer l.writing.Unlock()
	if len(data) > 0 {
		if _, err := l.connection.Write(data); err != nil {
			l.close()
		}
	}
	if cap(l.spare) > maxKeptBuffer {
		l.spare = nil
	}
}

// The links that may have frames to write.
type unwritten struct {
	mutex sync.Mutex
	links []*link
	since atomic.Int64 // By clock, or 0 if there are no such links.
	timed atomic.Bool
}

func (u *unwritten) add(l *link) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if len(u.links) == 0 {
		u.since.Store(int64(clock()))
	}
	u.links = append(u.links, l)
}

func (u *unwritten) isEmpty() bool { return u.since.Load() == 0 }

func (u *unwritten) write() {
	if u.isEmpty() {
		return
	}
	u.mutex.Lock()
	links := append(make([]*link, 0, 8), u.links...)
	u.links = emptied(u.links)
	u.since.Store(0)
	u.mutex.Unlock()
	for _, l := range links {
		l.mutex.Lock()
		l.listed = false
		l.mutex.Unlock()
		l.startFlush()
	}
}

func (u *unwritten) writeIfOld(now time.Duration) {
	if now-time.Duration(u.since.Load()) > maxBatchAge {
		u.write()
	}
}

// For part of an answer: the rest usually follows at once, but the handler may also pause.
func (u *unwritten) writeSoon() {
	if !u.timed.Swap(true) {
		time.AfterFunc(lateWrite, func() {
			u.timed.Store(false)
			u.write()
		})
	}
}
