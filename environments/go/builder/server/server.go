// Package server is linked into every Go function, and serves the entry point over HTTP
// and on the router's links.
package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"

	"fissile.invalid/server/inherited"
	"fissile.invalid/server/mux"
)

var started atomic.Bool

// Main serves until SIGTERM, and ends the process. It is the first statement of main, so later
// calls return at once: a function that calls its own main gets the rest of that body.
func Main() {
	if started.Swap(true) {
		return
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run() error {
	handler, err := resolve(inherited.EntryPoint)
	if err != nil {
		return err
	}
	listener, err := listen()
	if err != nil {
		return err
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	if err := reportReady(); err != nil {
		return err
	}
	return serve(listener, handler, stop)
}

func serve(listener net.Listener, handler http.Handler, stop <-chan os.Signal) error {
	var calls sync.WaitGroup
	var unused sync.Map
	links := mux.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call(handler, w, r)
	}))
	overHTTP := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		defer calls.Done()
		call(handler, w, r)
	})
	if inherited.CallKey != "" {
		overHTTP = requireKey(inherited.CallKey, overHTTP, links.ServeLink)
	}
	server := &http.Server{
		DisableGeneralOptionsHandler: true,
		Handler:                      overHTTP,
		ConnState: func(connection net.Conn, state http.ConnState) {
			if state == http.StateNew {
				unused.Store(connection, nil)
			} else {
				unused.Delete(connection)
			}
		},
	}
	ended := make(chan error, 1)
	go func() { ended <- server.Serve(listener) }()
	select {
	case err := <-ended:
		return fmt.Errorf("Cannot accept connections: %w", err)
	case <-stop:
	}

	links.Refuse()
	// Shutdown would wait five seconds for a connection that has never sent a request.
	server.RegisterOnShutdown(func() {
		<-ended
		unused.Range(func(connection, _ any) bool {
			connection.(net.Conn).Close()
			return true
		})
	})
	err := server.Shutdown(context.Background())
	// Shutdown does not wait for handlers that have hijacked their connection.
	calls.Wait()
	links.Drain()
	return err
}

func listen() (net.Listener, error) {
	given := inherited.Listener
	if given.Value == "" {
		return listenOnPort()
	}
	if given.Err != nil {
		return nil, unusable(given, given.Err)
	}
	file := os.NewFile(uintptr(given.Number), "socket")
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, unusable(given, err)
	}
	if unix, ok := listener.(*net.UnixListener); ok {
		return loopbackListener{unix}, nil
	}
	return listener, nil
}

func listenOnPort() (net.Listener, error) {
	port := os.Getenv("PORT")
	if port == "" {
		port = "8888"
	}
	listener, err := net.Listen("tcp", ":"+port)
	if err != nil {
		return nil, fmt.Errorf("Cannot listen on PORT %q: %w", port, err)
	}
	fmt.Fprintln(os.Stderr, "Listening on", listener.Addr())
	return listener, nil
}

func reportReady() error {
	given := inherited.Ready
	if given.Value == "" {
		return nil
	}
	if given.Err != nil {
		return unusable(given, given.Err)
	}
	file := os.NewFile(uintptr(given.Number), "descriptor")
	defer file.Close()
	offer := "\n"
	if inherited.CallKey != "" {
		offer = "m"
	}
	if _, err := file.WriteString(offer); err != nil {
		return unusable(given, err)
	}
	return nil
}

func unusable(given inherited.Descriptor, cause error) error {
	return fmt.Errorf("Cannot use %s=%q: %w", given.Variable, given.Value, cause)
}
