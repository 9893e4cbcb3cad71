// Lets a handler hijack a call that asked for no upgrade, and write its answer as raw HTTP.

package mux

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
)

// The connection is a pipe. The router would send nothing more on it, so reads wait for its end.
func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.relayed != nil {
		return nil, nil, http.ErrHijacked
	}
	if w.status != 0 {
		w.Flush()
	}
	relay := &writer{call: w.call, isHead: w.isHead, status: w.status, headIsSent: w.headIsSent}
	relay.headFacts, relay.written, relay.hasEnded = w.headFacts, w.written, w.hasEnded
	ours, theirs := net.Pipe()
	w.relayed = make(chan struct{})
	context.AfterFunc(w.call.context, func() { ours.Close() })
	go func() {
		defer close(w.relayed)
		defer ours.Close()
		if relay.copyAnswer(ours) == nil {
			relay.finish()
		}
		w.call.end(frameReset)
		w.call.link.flush()
	}()
	connection := pipe{theirs, w.call.link}
	return connection, bufio.NewReadWriter(bufio.NewReader(connection), bufio.NewWriter(connection)), nil
}

type pipe struct {
	net.Conn
	link *link
}

func (p pipe) LocalAddr() net.Addr  { return p.link.local }
func (p pipe) RemoteAddr() net.Addr { return p.link.remote }

func (w *writer) copyAnswer(raw io.Reader) error {
	answer, err := w.copyHead(bufio.NewReader(io.MultiReader(strings.NewReader(w.sentHead()), raw)))
	if err != nil {
		return err
	}
	if _, err := io.Copy(flushingWriter{w}, answer.Body); err != nil {
		return err
	}
	for name, values := range answer.Trailer {
		w.Header()[http.TrailerPrefix+name] = values
	}
	return nil
}

// If the head went out before the hijacking, this stands in for it, to tell how the body is framed.
func (w *writer) sentHead() string {
	switch {
	case !w.headIsSent:
		return ""
	case w.length >= 0:
		return fmt.Sprintf("HTTP/1.1 %d\r\nContent-Length: %d\r\n\r\n", w.status, w.length-w.written)
	}
	return fmt.Sprintf("HTTP/1.1 %d\r\nTransfer-Encoding: chunked\r\n\r\n", w.status)
}

func (w *writer) copyHead(raw *bufio.Reader) (*http.Response, error) {
	request := &http.Request{}
	if w.isHead {
		request.Method = http.MethodHead
	}
	for {
		answer, err := http.ReadResponse(raw, request)
		if err != nil || w.headIsSent {
			return answer, err
		}
		if answer.StatusCode < http.StatusContinue {
			return nil, fmt.Errorf("invalid status %d", answer.StatusCode)
		}
		w.header = answer.Header
		if w.WriteHeader(answer.StatusCode); w.status != 0 {
			return answer, w.FlushError()
		}
	}
}

type flushingWriter struct{ writer *writer }

func (f flushingWriter) Write(data []byte) (int, error) {
	count, err := f.writer.Write(data)
	if err == nil {
		err = f.writer.FlushError()
	}
	return count, err
}
