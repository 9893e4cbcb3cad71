// Reads the router's frames from one link.

package mux

import (
	"context"
	"net"
	"sync"
)

const (
	firstReadSize = 16 << 10
	// The buffer doubles while reads fill it. Beyond this size, it does so only for a larger frame.
	usualReadSize = 256 << 10
)

type link struct {
	server        *Server
	socket        *socket
	context       context.Context
	local, remote net.Addr
	remoteAddr    string

	// For the reading goroutine only.
	constants      []field
	atOnce, inTurn []*call

	mutex  sync.Mutex
	calls  map[uint32]*call // Those that have not ended.
	out    []byte
	listed bool // Whether the server's list of unwritten links has this one.
	closed bool

	writing sync.Mutex // Held while spare is being written.
	spare   []byte
}

// Returns when the link has closed or has broken the protocol.
func (l *link) read(early []byte) {
	buffer := append(make([]byte, 0, firstReadSize), early...)
	for {
		rest, ok := l.takeFrames(buffer)
		if !ok {
			// First, so that the calls of this batch are counted out without beginning.
			l.close()
			l.dispatch()
			return
		}
		l.dispatch()
		if len(buffer) == cap(buffer) && (cap(buffer) < usualReadSize || len(rest) == len(buffer)) {
			buffer = make([]byte, 0, 2*cap(buffer))
		}
		buffer = append(buffer[:0], rest...)
		count, err := l.socket.read(buffer[len(buffer):cap(buffer)])
		if err != nil {
			return
		}
		buffer = buffer[:len(buffer)+count]
	}
}

func (l *link) takeFrames(data []byte) (rest []byte, ok bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for len(data) >= headerSize {
		header := parseFrameHeader(data)
		if l.closed || !header.isValidFromRouter() {
			return nil, false
		}
		end := headerSize + int(header.length)
		if len(data) < end {
			break
		}
		if !l.take(header, data[headerSize:end]) {
			return nil, false
		}
		data = data[end:]
	}
	return data, true
}

func (l *link) take(header frameHeader, payload []byte) (ok bool) {
	known := l.calls[header.call]
	switch {
	case header.kind == frameConstants:
		l.constants, ok = parseLines(nil, clone(payload))
		return ok
	case header.kind == frameCall:
		if known != nil {
			return false
		}
		c := newCall(l, header, clone(payload))
		l.calls[header.call] = c
		if header.flags&flagInTurn != 0 {
			l.inTurn = append(l.inTurn, c)
		} else {
			l.atOnce = append(l.atOnce, c)
		}
	case known == nil:
	case header.kind == frameWindow:
		known.window += int64(header.count)
		notify(known.credited)
	case header.kind == frameCancel:
		known.abandon()
	}
	return true
}

// A function may keep a request's strings for ever, so they cannot lie in the read buffer.
func clone(data []byte) []byte {
	copied := make([]byte, len(data))
	copy(copied, data)
	return copied
}

func (l *link) dispatch() {
	s := l.server
	// Counted before the flag is read, so that Drain either waits for them or they are returned.
	s.active.Add(int64(len(l.atOnce) + len(l.inTurn)))
	if s.draining.Load() {
		giveBack(append(l.atOnce, l.inTurn...), &s.unwritten)
	} else {
		s.pool.add(l.atOnce)
		s.turn.add(l.inTurn)
	}
	l.atOnce, l.inTurn = emptied(l.atOnce), emptied(l.inTurn)
}

func (l *link) close() {
	l.mutex.Lock()
	l.closed = true
	for _, c := range l.calls {
		c.abandon()
	}
	l.mutex.Unlock()
	l.socket.shutDown()
}
