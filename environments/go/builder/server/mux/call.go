// One call's life on its link.

package mux

import (
	"context"
	"net/http"
	"time"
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
