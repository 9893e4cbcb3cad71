// The function that the link's conformance suite describes.
package main

import (
	"encoding/hex"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

var overlapping, mostOverlapping atomic.Int64

func Handler(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	number := func(name string) int {
		value, _ := strconv.Atoi(query.Get(name))
		return value
	}
	await := func(pause time.Duration) {
		for query.Has("until") && syscall.Access(query.Get("until"), 0) != nil {
			time.Sleep(pause)
		}
	}
	if query.Has("mark") {
		os.WriteFile(query.Get("mark"), nil, 0o644)
	}
	switch query.Get("do") {
	case "echo":
		echo(w, r)
	case "bytes":
		io.WriteString(w, strings.Repeat("x", number("size")))
	case "stream":
		for range number("pieces") {
			io.WriteString(w, strings.Repeat("x", number("size")))
			w.(http.Flusher).Flush()
			await(time.Millisecond)
		}
	case "wait":
		await(time.Millisecond)
		io.WriteString(w, "done")
	case "spin":
		await(0)
		io.WriteString(w, "done")
	case "overlap":
		if now := overlapping.Add(1); now > mostOverlapping.Load() {
			mostOverlapping.Store(now)
		}
		runtime.Gosched()
		overlapping.Add(-1)
		json.NewEncoder(w).Encode(mostOverlapping.Load())
	case "status":
		w.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
		w.WriteHeader(number("code"))
	case "break":
		io.WriteString(w, "x")
		fallthrough
	case "fail":
		panic("broken")
	case "die":
		syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	case "trailers":
		w.Header().Set("Trailer", "X-Sum")
		io.WriteString(w, "x")
		w.Header().Set("X-Sum", "1")
	}
}

func echo(w http.ResponseWriter, r *http.Request) {
	headers := map[string]string{"host": r.Host}
	for name, values := range r.Header {
		headers[strings.ToLower(name)] = strings.Join(values, ", ")
	}
	body, _ := io.ReadAll(r.Body)
	json.NewEncoder(w).Encode(map[string]any{
		"method":  r.Method,
		"q":       r.URL.Query().Get("q"),
		"headers": headers,
		"body":    hex.EncodeToString(body),
	})
}
