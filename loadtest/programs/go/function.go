// The function of `call-go`, which is also its peer's handler.
package main

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"time"
)

var download = bytes.Repeat([]byte("x"), 102_400)

type answer struct {
	Task     string `json:"task"`
	Caller   string `json:"caller"`
	Received int64  `json:"received,omitempty"`
}

func Handler(w http.ResponseWriter, r *http.Request) {
	result := answer{Task: r.URL.Query().Get("task"), Caller: r.Header.Get("X-Caller")}
	switch result.Task {
	case "upload":
		result.Received, _ = io.Copy(io.Discard, r.Body)
	case "download":
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", strconv.Itoa(len(download)))
		w.Write(download)
		return
	case "wait":
		time.Sleep(10 * time.Millisecond)
	}
	w.Header().Set("Content-Type", "application/json")
	json.NewEncoder(w).Encode(result)
}
