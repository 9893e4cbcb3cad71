// Calls the handler for one request, and answers for it if it panics.

package server

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime/debug"
)

func call(handler http.Handler, w http.ResponseWriter, r *http.Request) {
	watched := &response{writer: w.(serverWriter)}
	// recover alone cannot tell: before `go 1.21` in go.mod, it returns nil for panic(nil).
	returned := false
	defer func() {
		if returned {
			return
		}
		cause := recover()
		if cause == http.ErrAbortHandler {
			panic(cause)
		}
		logError(r, fmt.Sprintf("panic serving %s %s: %v\n%s",
			r.Method, r.URL.EscapedPath(), cause, debug.Stack()))
		watched.fail()
	}()
	handler.ServeHTTP(watched, r)
	returned = true
}

// What the HTTP/1 writer of net/http can do. Libraries ask for each part by type assertion.
type serverWriter interface {
	http.ResponseWriter
	http.Hijacker
	http.CloseNotifier
	io.ReaderFrom
	io.StringWriter
	FlushError() error
}

// A response notes whether the handler has begun to answer, which net/http keeps to itself.
type response struct {
	writer   serverWriter
	begun    bool
	hijacked net.Conn
}

func (r *response) fail() {
	switch {
	case r.hijacked != nil:
		r.hijacked.Close()
	case r.begun:
		// A connection closed in silence would look like a request that never arrived, and an
		// answer ended in the usual way would look complete.
		r.Flush()
		panic(http.ErrAbortHandler)
	default:
		for name := range r.Header() {
			delete(r.Header(), name)
		}
		http.Error(r.writer, "Internal server error", http.StatusInternalServerError)
	}
}

func (r *response) WriteHeader(status int) {
	r.writer.WriteHeader(status)
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		r.begun = true
	}
}

func (r *response) Write(data []byte) (int, error) {
	r.begun = true
	return r.writer.Write(data)
}

func (r *response) WriteString(text string) (int, error) {
	r.begun = true
	return r.writer.WriteString(text)
}

func (r *response) ReadFrom(source io.Reader) (int64, error) {
	// An empty source writes no header, but one that panics may have written some.
	before := r.begun
	r.begun = true
	copied, err := r.writer.ReadFrom(source)
	r.begun = before || copied > 0
	return copied, err
}

func (r *response) FlushError() error {
	r.begun = true
	return r.writer.FlushError()
}

func (r *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	connection, buffered, err := r.writer.Hijack()
	if err == nil {
		r.hijacked = connection
	}
	return connection, buffered, err
}

func (r *response) Flush()                      { r.FlushError() }
func (r *response) Header() http.Header         { return r.writer.Header() }
func (r *response) CloseNotify() <-chan bool    { return r.writer.CloseNotify() }
func (r *response) Unwrap() http.ResponseWriter { return r.writer }
