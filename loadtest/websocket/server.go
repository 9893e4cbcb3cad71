package main

import (
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"net/http"
)

// From RFC 6455, section 1.3.
const acceptSuffix = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"

func serve(address string) error {
	return http.ListenAndServe(address, http.HandlerFunc(echo))
}

func echo(response http.ResponseWriter, request *http.Request) {
	key := request.Header.Get("Sec-WebSocket-Key")
	if key == "" {
		http.Error(response, "only WebSockets are served", http.StatusUpgradeRequired)
		return
	}
	connection, buffered, err := http.NewResponseController(response).Hijack()
	if err != nil {
		return
	}
	defer connection.Close()

	accept := sha1.Sum([]byte(key + acceptSuffix))
	_, err = fmt.Fprintf(connection, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n"+
		"Upgrade: websocket\r\nSec-WebSocket-Accept: %s\r\n\r\n",
		base64.StdEncoding.EncodeToString(accept[:]))
	var message, frame []byte
	for err == nil {
		if message, err = readFrame(buffered.Reader); err == nil {
			frame = appendFrame(frame[:0], message, nil)
			_, err = connection.Write(frame)
		}
	}
}
