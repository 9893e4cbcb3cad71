package main

import (
	"log"
	"net"
	"net/http"
	"os"
)

// Serves the function on the Unix socket that the argument names.
func main() {
	listener, err := net.Listen("unix", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(http.Serve(listener, http.HandlerFunc(Handler)))
}
