// Makes of a call the request that net/http would have made of the same bytes.

package mux

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"unsafe"
)

var errMalformedHead = errors.New("malformed head")

type field struct{ name, value string }

func (c *call) request() (*http.Request, error) {
	head, content := c.payload[:c.headSize], c.payload[c.headSize:]
	line, lines, isWhole := cutLine(head)
	method, target, hasTarget := strings.Cut(asString(line), " ")
	fields, areLines := parseLines(make([]field, 0, 32), lines)
	if !isWhole || !hasTarget || !areLines || len(fields) == 0 {
		return nil, errMalformedHead
	}
	address, err := parseTarget(method, target)
	if err != nil {
		return nil, err
	}
	r := http.Request{
		Method:        method,
		URL:           address,
		Proto:         "HTTP/1.1",
		ProtoMajor:    1,
		ProtoMinor:    1,
		Header:        makeHeader(fields[1:], c.constants),
		Body:          http.NoBody,
		ContentLength: int64(len(content)),
		Host:          address.Host,
		RemoteAddr:    c.link.remoteAddr,
		RequestURI:    target,
	}
	if r.Host == "" {
		r.Host = fields[0].value
	}
	if len(content) > 0 {
		r.Body = &requestBody{rest: content}
	}
	return r.WithContext(c.context), nil
}

func parseTarget(method, target string) (*url.URL, error) {
	if method != http.MethodConnect || strings.HasPrefix(target, "/") {
		return url.ParseRequestURI(target)
	}
	address, err := url.ParseRequestURI("http://" + target)
	if err == nil {
		address.Scheme = ""
	}
	return address, err
}

func makeHeader(own, constants []field) http.Header {
	count := len(own) + len(constants)
	header, values := make(http.Header, count), make([]string, 0, count)
	for _, fields := range [...][]field{own, constants} {
		for _, f := range fields {
			values = append(values, f.value)
			header[f.name] = values[len(values)-1 : len(values) : len(values)]
		}
	}
	// Few requests repeat a name, and to look for one above would hash every name twice.
	if len(header) < count {
		header = make(http.Header, count)
		for _, fields := range [...][]field{own, constants} {
			for _, f := range fields {
				header[f.name] = append(header[f.name], f.value)
			}
		}
	}
	if pragma := header["Pragma"]; pragma != nil && pragma[0] == "no-cache" {
		if header["Cache-Control"] == nil {
			header["Cache-Control"] = []string{"no-cache"}
		}
	}
	return header
}

// Gives the names their canonical case in place. The fields point into lines, which must not change again.
func parseLines(fields []field, lines []byte) (_ []field, ok bool) {
	for len(lines) > 0 {
		var line []byte
		if line, lines, ok = cutLine(lines); !ok {
			return nil, false
		}
		colon := canonicalizeName(line)
		if colon+2 > len(line) {
			return nil, false
		}
		fields = append(fields, field{asString(line[:colon]), asString(line[colon+2:])})
	}
	return fields, true
}

// Returns the length of the name with which the line begins.
func canonicalizeName(line []byte) int {
	const caseBit = 'a' - 'A'
	wrongCase := byte('a')
	for i, letter := range line {
		switch {
		case letter-wrongCase < 26:
			line[i], wrongCase = letter^caseBit, 'A'
		case letter == ':':
			return i
		case letter == '-':
			wrongCase = 'a'
		default:
			wrongCase = 'A'
		}
	}
	return len(line)
}

func cutLine(text []byte) (line, rest []byte, found bool) {
	end := bytes.IndexByte(text, '\n')
	if end < 1 {
		return nil, nil, false
	}
	return text[:end-1], text[end+1:], true
}

func asString(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

type requestBody struct {
	rest   []byte
	closed atomic.Bool // An http.Transport closes a body from another goroutine.
}

func (b *requestBody) Read(into []byte) (int, error) {
	if b.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	count := copy(into, b.rest)
	if b.rest = b.rest[count:]; len(b.rest) == 0 {
		return count, io.EOF
	}
	return count, nil
}

func (b *requestBody) Close() error {
	b.closed.Store(true)
	return nil
}
