// Sends the frames of a call, within its window.

package mux

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"
)

// From this size on, a write of its own costs a body less than a copy into the link's buffer.
const directWriteSize = 32 << 10

var (
	errAbandoned error = &net.OpError{Op: "write", Net: "tcp", Err: syscall.EPIPE}
	errEnded           = errors.New("http: the answer has ended")
)

// Sends one frame, and DATA frames for as much of the body as has to wait for credit.
func (c *call) send(header frameHeader, head, body []byte) error {
	c.link.mutex.Lock()
	defer c.link.mutex.Unlock()
	for {
		if c.failure == nil && !c.deadline.IsZero() && time.Until(c.deadline) <= 0 {
			c.fail(os.ErrDeadlineExceeded)
		}
		if c.failure != nil {
			return c.failure
		}
		part, size := header, c.room(len(body))
		if size < len(body) {
			part.flags = 0
		}
		switch {
		case size >= directWriteSize && part.kind == frameData && !part.endsCall():
			c.window -= int64(size)
			c.writeDirectly(body[:size])
		case size > 0 || part.kind != frameData || part.endsCall():
			c.appendFrame(part, head, body[:size])
			c.link.flushIfFull()
		case len(body) > 0:
			c.awaitCredit()
		}
		if size == len(body) {
			return nil
		}
		header, head, body = frameHeader{kind: frameData, flags: header.flags}, nil, body[size:]
	}
}

// The caller of the methods below holds the link's mutex.

// How much of a body the next frame can take.
func (c *call) room(size int) int {
	if size > firstWindow {
		size = firstWindow
	}
	if int64(size) > c.window {
		return int(c.window)
	}
	return size
}

func (c *call) appendFrame(header frameHeader, head, body []byte) {
	header.call = c.number
	c.window -= int64(len(body))
	c.link.appendFrame(header, head, body)
	if header.endsCall() {
		c.ended = true
		if c.failure == nil {
			c.failure = errEnded
		}
		delete(c.link.calls, c.number)
	}
}

func (c *call) writeDirectly(body []byte) {
	l := c.link
	l.mutex.Unlock()
	l.writing.Lock()
	l.mutex.Lock()
	if c.failure != nil {
		l.writing.Unlock()
		return
	}
	l.out = frameHeader{kind: frameData, call: c.number, length: uint32(len(body))}.appendTo(l.out)
	before := l.swapBuffers()
	l.mutex.Unlock()
	l.finishWrite(output{before, body})
	l.mutex.Lock()
}

func (c *call) awaitCredit() {
	if c.credited == nil {
		c.credited = make(chan struct{}, 1)
	}
	var expired <-chan time.Time
	if !c.deadline.IsZero() {
		timer := time.NewTimer(time.Until(c.deadline))
		defer timer.Stop()
		expired = timer.C
	}
	c.link.mutex.Unlock()
	defer c.link.mutex.Lock()
	c.link.startFlush()
	select {
	case <-c.credited:
	case <-expired:
	}
}

func (c *call) abandon() { c.fail(errAbandoned) }

func (c *call) fail(cause error) {
	c.failure = cause
	c.cancel()
	notify(c.credited)
}
