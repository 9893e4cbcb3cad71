// Marks what the server logs of a call with its request id. docs/environments.md has the format.

package server

import (
	"net/http"
	"os"
	"strings"

	"fissile.invalid/server/inherited"
)

// Logs lines as one record, in one write.
func logError(r *http.Request, text string) {
	text = strings.TrimSuffix(text, "\n")
	if inherited.LogMarks {
		mark := "[fissile " + requestID(r)
		text = mark + " error] " + strings.ReplaceAll(text, "\n", "\n"+mark+" +] ")
	}
	os.Stderr.WriteString(text + "\n")
}

func requestID(r *http.Request) string {
	id := r.Header.Get("X-Fission-Request-Id")
	isInvisible := func(c rune) bool { return c < '!' || c > '~' }
	if id == "" || len(id) > 192 || strings.IndexFunc(id, isInvisible) >= 0 {
		return "-"
	}
	return id
}
