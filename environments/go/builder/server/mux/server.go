// Package mux serves an http.Handler on the router's multiplexed links, which docs/mux.md specifies.
//
// Each link has a goroutine that reads it and never runs the handler. It passes each batch of calls
// to the pool or to the turn, whose goroutines leave their answers in the link's output buffer.
package mux

import (
	"context"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const switchingProtocols = "HTTP/1.1 101 Switching Protocols\r\n" +
	"Connection: Upgrade\r\nUpgrade: fissile-mux/1\r\n\r\n"

// A Server holds what the links of one instance share.
type Server struct {
	handler   http.Handler
	pool      pool
	turn      turn
	unwritten unwritten
	links     sync.Map

	// Calls that were taken and whose handler has not returned, on closed links too.
	active   atomic.Int64
	draining atomic.Bool
	drained  chan struct{}
}

// NewServer starts no goroutine. The handler may panic only with http.ErrAbortHandler.
func NewServer(handler http.Handler) *Server {
	s := &Server{handler: handler, drained: make(chan struct{}, 1)}
	s.pool.unwritten, s.turn.unwritten = &s.unwritten, &s.unwritten
	return s
}

// ServeLink turns the connection of a request into a link, and returns when that has closed.
func (s *Server) ServeLink(w http.ResponseWriter, r *http.Request) {
	connection, buffered, err := w.(http.Hijacker).Hijack()
	if err != nil {
		return
	}
	socket, err := newSocket(connection)
	connection.Close()
	if err != nil {
		log.Print("Cannot open a link: ", err)
		return
	}
	l := &link{
		server:     s,
		socket:     socket,
		local:      connection.LocalAddr(),
		remote:     connection.RemoteAddr(),
		context:    serverValues(r.Context(), connection.LocalAddr()),
		remoteAddr: r.RemoteAddr,
		calls:      map[uint32]*call{},
		out:        []byte(switchingProtocols),
	}
	s.links.Store(l, nil)
	defer s.links.Delete(l)
	l.flush()
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	l.read(early)
	l.close()
	l.writing.Lock()
	defer l.writing.Unlock()
	socket.close()
}

// A parent that could be cancelled would have to keep a list of every call's context.
func serverValues(opening context.Context, local net.Addr) context.Context {
	server := opening.Value(http.ServerContextKey)
	values := context.WithValue(context.Background(), http.ServerContextKey, server)
	return context.WithValue(values, http.LocalAddrContextKey, local)
}

// Refuse makes the server return every call that comes from now on.
func (s *Server) Refuse() { s.draining.Store(true) }

// Drain, after Refuse, waits until the calls that were taken have ended and their answers are written.
func (s *Server) Drain() {
	for s.active.Load() > 0 {
		<-s.drained
	}
	s.links.Range(func(l, _ any) bool {
		l.(*link).flush()
		return true
	})
}

func (s *Server) release() {
	if s.active.Add(-1) == 0 && s.draining.Load() {
		notify(s.drained)
	}
}

// The channel has room for one notice, which stands for any number.
func notify(waiter chan struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}

var epoch = time.Now()

// Reads only the monotonic clock, which takes half as long as time.Now.
func clock() time.Duration { return time.Since(epoch) }
