// Command websocket is both ends of the WebSocket workload: an echo server, and a client that
// counts echoes. They know only short binary messages, so that they cost little beside a proxy.
package main

import (
	"flag"
	"log"
	"os"
	"time"
)

func main() {
	echo := flag.Bool("echo", false, "be the server, on loopback at $PORT")
	url := flag.String("url", "", "where the client connects, as http://host:port/path")
	seconds := flag.Int("seconds", 1, "how long the client sends")
	connections := flag.Int("connections", 64, "each has one message in flight")
	size := flag.Int("size", 64, "bytes of a message, at most 125")
	flag.Parse()

	if *echo {
		log.Fatal(serve("127.0.0.1:" + os.Getenv("PORT")))
	}
	if *size < 1 || *size > maxPayload {
		log.Fatalf("-size must be from 1 to %d", maxPayload)
	}
	if err := load(*url, *connections, *size, time.Duration(*seconds)*time.Second); err != nil {
		log.Fatal(err)
	}
}
