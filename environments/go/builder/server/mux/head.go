// Writes a handler's headers and trailers as lines, by the rules of net/http.

package mux

import (
	"log"
	"net/http"
	"net/textproto"
	"slices"
	"strconv"
	"strings"
)

// What the headers say about the rest of the answer.
type headFacts struct {
	length      int64 // The stated Content-Length, or -1.
	isTyped     bool  // Whether they rule out guessing the Content-Type.
	hasTrailers bool
	trailers    []string
}

// Appends the empty reason phrase and the lines.
func appendHead(out []byte, status int, header http.Header) ([]byte, headFacts) {
	facts, isChunked := headFacts{length: -1}, false
	out = append(out, "\r\n"...)
	for _, entry := range sorted(make([]entry, 0, 16), header) {
		name, first := entry.name, ""
		if len(entry.values) > 0 {
			first = entry.values[0]
		}
		switch {
		case isNamed(name, "Content-Length"):
			facts.length = parseLength(first)
			continue
		case isNamed(name, "Transfer-Encoding"):
			facts.isTyped = facts.isTyped || first != ""
			isChunked = first != "" && first != "identity"
			continue
		case name == "Content-Type":
			facts.isTyped = true
			if status == http.StatusNotModified {
				continue
			}
		case name == "Content-Encoding":
			facts.isTyped = facts.isTyped || first != ""
		case name == "Trailer":
			facts.hasTrailers, facts.trailers = true, declaredTrailers(entry.values)
		case strings.HasPrefix(name, http.TrailerPrefix):
			facts.hasTrailers = true
		}
		out = appendLines(out, name, entry.values...)
	}
	if isChunked || !allowsBody(status) {
		facts.length = -1
	}
	if facts.length >= 0 {
		out = appendLength(out, facts.length)
	}
	return out, facts
}

func appendTrailers(out []byte, declared []string, header http.Header) []byte {
	for _, entry := range sorted(nil, header) {
		name, isMarked := strings.CutPrefix(entry.name, http.TrailerPrefix)
		if isMarked || slices.Contains(declared, name) {
			out = appendLines(out, name, entry.values...)
		}
	}
	return out
}

func declaredTrailers(values []string) (names []string) {
	for _, name := range strings.Split(strings.Join(values, ","), ",") {
		switch name = http.CanonicalHeaderKey(textproto.TrimString(name)); name {
		case "Content-Length", "Content-Type", "Trailer", "Transfer-Encoding":
		default:
			names = append(names, name)
		}
	}
	return names
}

type entry struct {
	name   string
	values []string
}

func sorted(entries []entry, header http.Header) []entry {
	for name, values := range header {
		entries = append(entries, entry{name, values})
	}
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.name, b.name) })
	return entries
}

// A name that is no token is left out, and a control character in a value becomes a space.
func appendLines(out []byte, name string, values ...string) []byte {
	if !isToken(name) {
		return out
	}
	for _, value := range values {
		out = append(append(out, name...), ": "...)
		start := len(out)
		out = append(out, textproto.TrimString(value)...)
		for i, letter := range out[start:] {
			if letter < ' ' && letter != '\t' || letter == 0x7f {
				out[start+i] = ' '
			}
		}
		out = append(out, "\r\n"...)
	}
	return out
}

func appendLength(out []byte, length int64) []byte {
	return append(strconv.AppendInt(append(out, "Content-Length: "...), length, 10), "\r\n"...)
}

func parseLength(text string) int64 {
	length, err := strconv.ParseInt(text, 10, 64)
	if err == nil && length >= 0 {
		return length
	}
	if text != "" {
		log.Printf("http: invalid Content-Length of %q", text)
	}
	return -1
}

func isToken(name string) bool {
	for _, letter := range []byte(name) {
		isUsual := (letter|0x20)-'a' < 26 || letter == '-' || letter-'0' < 10
		if !isUsual && strings.IndexByte("!#$%&'*+.^_`|~", letter) < 0 {
			return false
		}
	}
	return name != ""
}

// A handler can put a name of any case in the map, and the router would heed it.
func isNamed(name, canonical string) bool {
	return len(name) == len(canonical) && strings.EqualFold(name, canonical)
}

func allowsBody(status int) bool {
	return status >= http.StatusOK && status != http.StatusNoContent && status != http.StatusNotModified
}
