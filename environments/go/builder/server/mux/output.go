// Writes the frames that calls have left in the buffers of their links.

package mux

import (
	"sync"
	"sync/atomic"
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

// The caller holds the link's mutex, which is released meanwhile.
func (l *link) flushIfFull() {
	if len(l.out) >= maxBatchSize {
		l.mutex.Unlock()
		l.flush()
		l.mutex.Lock()
	}
}

// Returns once every frame so far is in the socket, or the link has closed.
func (l *link) flush() {
	l.writing.Lock()
	l.finishWrite(output{frames: l.takeOutput()})
}

// Never waits, so that a router that is slow to read holds up no other link.
func (l *link) startFlush() {
	if !l.writing.TryLock() {
		go l.flush()
		return
	}
	rest := output{frames: l.takeOutput()}
	// After an error something remains, so finishWrite meets the error too.
	l.socket.writeWhatFits(&rest)
	if rest.isEmpty() {
		l.finishWrite(rest)
	} else {
		go l.finishWrite(rest)
	}
}

func (l *link) takeOutput() []byte {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.swapBuffers()
}

func (l *link) swapBuffers() []byte {
	l.out, l.spare = l.spare[:0], l.out
	return l.spare
}

func (l *link) finishWrite(rest output) {
	defer l.writing.Unlock()
	if l.socket.write(rest) != nil {
		l.close()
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
