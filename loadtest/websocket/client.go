package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sort"
	"time"
)

// How long after the end of the run an echo may come.
const patience = 10 * time.Second

type outcome struct {
	times []time.Duration
	err   error
}

// load prints the line that wrk.lua does. Its counts of errors are zero, since any error ends it.
func load(url string, connections, size int, duration time.Duration) error {
	started := time.Now()
	outcomes := make(chan outcome, connections)
	for i := 0; i < connections; i++ {
		go func() {
			times, err := converse(url, size, started.Add(duration))
			outcomes <- outcome{times, err}
		}()
	}
	var times []time.Duration
	for i := 0; i < connections; i++ {
		next := <-outcomes
		if next.err != nil {
			return next.err
		}
		times = append(times, next.times...)
	}
	elapsed := time.Since(started)
	if len(times) == 0 {
		return errors.New("no message was sent in time")
	}
	sort.Slice(times, func(a, b int) bool { return times[a] < times[b] })
	return json.NewEncoder(os.Stdout).Encode(map[string]int64{
		"requests":      int64(len(times)),
		"duration_us":   elapsed.Microseconds(),
		"p50_us":        times[len(times)/2].Microseconds(),
		"p99_us":        times[len(times)*99/100].Microseconds(),
		"bad_statuses":  0,
		"socket_errors": 0,
	})
}

// converse sends one message at a time until the end, and returns how long each echo took.
func converse(url string, size int, end time.Time) ([]time.Duration, error) {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	connection, err := net.DialTimeout("tcp", request.URL.Host, patience)
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	if err := connection.SetDeadline(end.Add(patience)); err != nil {
		return nil, err
	}
	reader := bufio.NewReader(connection)
	if err := upgrade(connection, reader, request); err != nil {
		return nil, err
	}

	message := bytes.Repeat([]byte("x"), size)
	frame := appendFrame(nil, message, []byte("mask"))
	var times []time.Duration
	for sent := time.Now(); sent.Before(end); sent = time.Now() {
		if _, err := connection.Write(frame); err != nil {
			return nil, err
		}
		echo, err := readFrame(reader)
		if err != nil {
			return nil, err
		}
		if !bytes.Equal(echo, message) {
			return nil, fmt.Errorf("the echo was %q", echo)
		}
		times = append(times, time.Since(sent))
	}
	return times, nil
}

func upgrade(connection net.Conn, reader *bufio.Reader, request *http.Request) error {
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", "websocket")
	request.Header.Set("Sec-WebSocket-Version", "13")
	request.Header.Set("Sec-WebSocket-Key", "AAAAAAAAAAAAAAAAAAAAAA==")
	if err := request.Write(connection); err != nil {
		return err
	}
	response, err := http.ReadResponse(reader, request)
	if err == nil && response.StatusCode != http.StatusSwitchingProtocols {
		return fmt.Errorf("the upgrade got %s", response.Status)
	}
	return err
}
