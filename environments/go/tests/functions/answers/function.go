// Uses the request and the writer in many ways, one for each value of the parameter `do`.
package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"time"
)

var arrived atomic.Int32

func Handler(w http.ResponseWriter, r *http.Request) {
	header, control := w.Header(), http.NewResponseController(w)
	write := func(text string) error {
		_, err := io.WriteString(w, text)
		return err
	}
	report := func(facts ...any) { fmt.Fprintln(os.Stderr, facts...) }
	switch r.URL.Query().Get("do") {
	case "request":
		body, err := io.ReadAll(r.Body)
		fmt.Fprintln(w, r.Method, r.RequestURI, r.Proto, r.Host, r.Header, r.ContentLength, body, err)
		fmt.Fprintf(w, "%#v %v %v\n", r.URL, r.Body == http.NoBody, r.Context().Err())
		_, hasServer := r.Context().Value(http.ServerContextKey).(*http.Server)
		fmt.Fprintln(w, hasServer, r.RemoteAddr, r.Context().Value(http.LocalAddrContextKey))
	case "sniff":
		write("<ht")
		write("ml>")
	case "sniff-long":
		write("<ht")
		write("ml>" + strings.Repeat("x", 9000))
	case "untyped":
		header["Content-Type"] = nil
		write("<html>")
	case "encoded":
		header.Set("Content-Encoding", "br")
		write("<html>")
	case "late-header":
		w.WriteHeader(http.StatusCreated)
		header.Set("X-Late", "1")
		w.WriteHeader(http.StatusAccepted)
	case "odd-headers":
		header["X-Split"] = []string{" a\r\nX-Other: b ", ""}
		header["X-Bad\r\nName"] = []string{"c"}
		header["x-lower"] = []string{"d"}
	case "not-modified":
		header.Set("Content-Type", "text/x-any")
		header.Set("Content-Length", "3")
		w.WriteHeader(http.StatusNotModified)
		report(write("abc"))
	case "too-long":
		header.Set("Content-Length", "3")
		write("abc")
		report(write("d"))
	case "too-short":
		header.Set("Content-Length", "3")
		write("ab")
	case "bad-length":
		header.Set("Content-Length", "three")
		write("ab")
	case "bad-status":
		w.WriteHeader(7)
	case "range":
		r.Header.Set("Range", "bytes=10-50009")
		http.ServeContent(w, r, "a.txt", time.Time{}, strings.NewReader(strings.Repeat("abc", 30000)))
	case "controls":
		later := time.Now().Add(time.Hour)
		fmt.Fprint(w, control.EnableFullDuplex(), control.SetReadDeadline(later),
			control.SetWriteDeadline(later), control.Flush())
	case "hijack":
		connection, _, _ := control.Hijack()
		report(write("ignored"))
		go func() {
			io.WriteString(connection, "HTTP/1.1 202 Accepted\r\nContent-Type: a/b\r\n\r\nraw")
			connection.Close()
		}()
	case "hijack-midway":
		write("a")
		control.Flush()
		connection, _, _ := control.Hijack()
		io.WriteString(connection, "1\r\nb\r\n0\r\n\r\n")
		connection.Close()
	case "hijack-panic":
		control.Hijack()
		panic("broken")
	case "panic":
		header.Set("Set-Cookie", "a=b")
		panic("broken")
	case "abort":
		panic(http.ErrAbortHandler)
	case "goexit":
		runtime.Goexit()
	case "hints":
		header.Set("Link", "</a.css>")
		w.WriteHeader(http.StatusEarlyHints)
		<-r.Context().Done()
	case "late-trailer":
		control.Flush()
		header.Set(http.TrailerPrefix+"X-Sum", "1\r\n2")
	case "many-headers":
		header["X-Many"] = make([]string, 200)
	case "unflushed":
		write(strings.Repeat("x", 5000))
		<-r.Context().Done()
	case "until-cancelled":
		gone := w.(http.CloseNotifier).CloseNotify()
		control.Flush()
		<-r.Context().Done()
		report("cancelled:", r.Context().Err(), <-gone, control.Flush() != nil)
	case "work-on", "work-on-empty", "work-on-long":
		switch r.URL.Query().Get("do") {
		case "work-on":
			header.Set("Content-Length", "2")
			write("ab")
			control.Flush()
		case "work-on-empty":
			w.WriteHeader(http.StatusNoContent)
			control.Flush()
		default:
			header.Set("Content-Length", "50000")
			write(strings.Repeat("x", 50000))
		}
		for {
			if _, err := os.Stat(r.Header.Get("X-Gate")); err == nil {
				break
			}
			time.Sleep(time.Millisecond)
		}
		report("worked on:", control.Flush(), r.Context().Err())
	case "deadline":
		control.SetWriteDeadline(time.Now().Add(50 * time.Millisecond))
		report("deadline:", os.IsTimeout(write(strings.Repeat("x", 1<<20))), r.Context().Err())
	case "outlive":
		go func() {
			<-r.Context().Done()
			report("outlived:", r.Header.Get("X-Kept"))
		}()
	case "fill":
		report("filling")
		write(strings.Repeat("x", 200<<10))
		report("filled")
	case "meet":
		for arrived.Add(1); arrived.Load()%2 != 0; {
		}
	}
}
