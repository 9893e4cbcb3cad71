// The http.ResponseWriter of a call.

package mux

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"net/http"
	"unsafe"
)

const (
	// As much as net/http holds back from a client when the handler does not flush.
	bodyBufferSize = 4 << 10
	sniffSize      = 512
)

var errHeadTooLarge = errors.New("http: the answer has more than 64 KiB or 128 lines of headers")

// A worker lends these to each of its calls.
type buffers struct{ head, body []byte }

func (b *buffers) emptied() buffers { return buffers{b.head[:0], b.body[:0]} }

type writer struct {
	call *call
	buffers
	headFacts
	header     http.Header
	status     int
	written    int64
	isHead     bool
	headIsSent bool
	hasEnded   bool
	relayed    chan struct{} // After Hijack, closed once the answer has been passed on.
}

func (w *writer) Header() http.Header {
	if w.header == nil {
		w.header = http.Header{}
	}
	return w.header
}

func (w *writer) WriteHeader(status int) {
	switch {
	case w.relayed != nil:
		logMisuse("response.WriteHeader on hijacked connection")
	case w.status != 0:
		logMisuse("superfluous response.WriteHeader call")
	case status < 100 || status > 999:
		panic(fmt.Sprintf("invalid WriteHeader code %v", status))
	case status == http.StatusContinue:
		// The router has read the whole body already.
	case status == http.StatusSwitchingProtocols:
		// A request for an upgrade never comes on a link.
		w.status = status
		w.call.end(frameReset)
	case status < http.StatusOK:
		head, _ := appendHead(nil, status, w.header)
		w.sendHead(status, 0, head, nil)
		w.call.link.flush()
	default:
		w.status = status
		w.head, w.headFacts = appendHead(w.head, status, w.header)
	}
}

func (w *writer) Write(data []byte) (int, error) {
	if err := w.begin(); err != nil || len(data) == 0 {
		return 0, err
	}
	if !allowsBody(w.status) {
		return 0, http.ErrBodyNotAllowed
	}
	if w.length >= 0 && w.written+int64(len(data)) > w.length {
		return 0, http.ErrContentLength
	}
	w.written += int64(len(data))
	if len(w.body)+len(data) <= bodyBufferSize {
		w.body = append(w.body, data...)
		return len(data), nil
	}
	rest := data
	if missing := sniffSize - len(w.body); missing > 0 && !w.headIsSent {
		w.body, rest = append(w.body, data[:missing]...), data[missing:]
	}
	err := w.sendBuffered(0)
	if err == nil && !w.isHead {
		err = w.call.send(frameHeader{kind: frameData}, nil, rest)
	}
	if err == nil && w.isComplete() {
		err = w.endEarly(false)
	}
	if err != nil {
		return 0, err
	}
	w.call.link.server.unwritten.writeSoon()
	return len(data), nil
}

func (w *writer) WriteString(text string) (int, error) {
	return w.Write(unsafe.Slice(unsafe.StringData(text), len(text)))
}

func (w *writer) FlushError() error {
	if err := w.begin(); err != nil {
		return err
	}
	defer w.call.link.flush()
	if w.isComplete() {
		return w.endEarly(true)
	}
	return w.sendBuffered(0)
}

func (w *writer) isComplete() bool {
	return w.isHead || w.written == w.length || !allowsBody(w.status)
}

// As over HTTP, the exchange ends with its last byte, though the handler may work on.
func (w *writer) endEarly(isFlush bool) error {
	err := w.sendBuffered(flagEnd)
	w.hasEnded = err == nil
	if w.hasEnded && w.call.flags&flagInTurn != 0 {
		w.call.link.server.turn.free(w.call, isFlush)
	}
	return err
}

func (w *writer) begin() error {
	if w.relayed != nil {
		return http.ErrHijacked
	}
	if w.status == 0 {
		w.WriteHeader(http.StatusOK)
	}
	return nil
}

// If this leaves the call open, the answer is incomplete, and the caller resets it.
func (w *writer) finish() {
	if w.begin() != nil {
		<-w.relayed
		return
	}
	var trailers []byte
	switch {
	case w.isHead:
		if w.length < 0 && w.written > 0 && !w.headIsSent {
			w.head = appendLength(w.head, w.written)
		}
	case w.written < w.length:
		w.sendBuffered(0)
		return
	case w.length < 0 && allowsBody(w.status) && (w.hasTrailers || w.headIsSent):
		trailers = appendTrailers(nil, w.trailers, w.header)
	}
	if len(trailers) == 0 {
		w.sendBuffered(flagEnd)
	} else if w.sendBuffered(0) == nil && w.checkSize(trailers) == nil {
		w.call.send(frameHeader{kind: frameTrailers}, trailers, nil)
	}
}

func (w *writer) sendBuffered(flags byte) error {
	body := w.body
	w.body = w.body[:0]
	if w.hasEnded {
		return nil
	}
	if !w.headIsSent && !w.isTyped && len(body) > 0 {
		w.head = appendLines(w.head, "Content-Type", http.DetectContentType(body))
	}
	if w.isHead {
		body = nil
	}
	if w.headIsSent {
		return w.call.send(frameHeader{kind: frameData, flags: flags}, nil, body)
	}
	w.headIsSent = true
	return w.sendHead(w.status, flags, w.head, body)
}

func (w *writer) sendHead(status int, flags byte, head, body []byte) error {
	if err := w.checkSize(head); err != nil {
		return err
	}
	header := frameHeader{kind: frameAnswer, flags: flags, status: uint16(status), count: uint32(len(head))}
	return w.call.send(header, head, body)
}

// A head that is too large would close the link, and so fail other calls too.
func (w *writer) checkSize(head []byte) error {
	if len(head) <= maxHeadSize && bytes.Count(head, []byte{'\n'}) <= maxHeadLines {
		return nil
	}
	log.Print(errHeadTooLarge)
	w.call.end(frameReset)
	return errHeadTooLarge
}
