// One call: its life on the link, and the frames that it sends within its window.

package mux

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"
)

var (
	errAbandoned error = &net.OpError{Op: "write", Net: "tcp", Err: syscall.EPIPE}
	errEnded           = errors.New("http: the answer has ended")
)

type call struct {
	link      *link
	number    uint32
	flags     byte
	headSize  uint32
	payload   []byte
	constants []field
	context   context.Context
	cancel    context.CancelFunc

	// Guarded by the link's mutex.
	window   int64
	deadline time.Time
	credited chan struct{} // Made when the window first runs out.
	failure  error         // Why no more of the answer can be sent.
	ended    bool
}

func newCall(l *link, header frameHeader, payload []byte) *call {
	c := &call{
		link:      l,
		number:    header.call,
		flags:     header.flags,
		headSize:  header.count,
		payload:   payload,
		constants: l.constants,
		window:    firstWindow,
	}
	c.context, c.cancel = context.WithCancel(l.context)
	return c
}

func (c *call) run(lent *buffers) {
	defer c.link.server.release()
	defer c.cancel()
	if c.context.Err() != nil {
		c.end(frameReset)
		return
	}
	w := &writer{call: c, buffers: lent.emptied()}
	defer func() {
		// Without effect unless the handler has aborted.
		recover()
		c.end(frameReset)
		*lent, w.buffers = w.buffers, buffers{}
	}()
	switch r, err := c.request(); err {
	case nil:
		w.isHead = r.Method == http.MethodHead
		defer removeUploads(r)
		c.link.server.handler.ServeHTTP(w, r)
	case errMalformedHead:
		c.link.close()
	default:
		http.Error(w, "400 Bad Request", http.StatusBadRequest)
	}
	w.finish()
}

func removeUploads(r *http.Request) {
	if r.MultipartForm != nil {
		r.MultipartForm.RemoveAll()
	}
}

// Ends calls that have not begun, and writes all that is ready.
func giveBack(calls []*call, ready *unwritten) {
	for _, c := range calls {
		c.end(frameReturn)
		c.cancel()
		c.link.server.release()
	}
	ready.write()
}

func (c *call) announce() {
	c.send(frameHeader{kind: frameBegin}, nil, nil)
	c.link.flush()
}

// Does nothing if the call has ended.
func (c *call) end(kind frameType) {
	c.link.mutex.Lock()
	defer c.link.mutex.Unlock()
	if !c.ended {
		c.appendFrame(frameHeader{kind: kind}, nil, nil)
	}
}

// Sends one frame, and DATA frames for as much of the body as has to wait for credit.
func (c *call) send(header frameHeader, head, body []byte) error {
	l := c.link
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for {
		if c.failure == nil && !c.deadline.IsZero() && time.Until(c.deadline) <= 0 {
			c.fail(os.ErrDeadlineExceeded)
		}
		if c.failure != nil {
			return c.failure
		}
		if c.window == 0 && len(body) > 0 && header.kind == frameData {
			c.awaitCredit()
			continue
		}
		part, size := header, c.room(len(body))
		if size < len(body) {
			part.flags = 0
		}
		if part.kind != frameData || size > 0 || part.endsCall() {
			c.appendFrame(part, head, body[:size])
		}
		if len(l.out) >= maxBatchSize {
			l.mutex.Unlock()
			l.flush()
			l.mutex.Lock()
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
