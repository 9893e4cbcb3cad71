package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

func Cases(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, answer(r))
}

// Without an entry point, it is a server of its own.
func main() {
	http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), http.HandlerFunc(Cases))
}

func answer(r *http.Request) any {
	switch r.URL.Query().Get("case") {
	case "body":
		body, _ := io.ReadAll(r.Body)
		return fmt.Sprintf("%x", body)
	case "path":
		return r.URL.Path
	case "query":
		return r.URL.Query().Get("word")
	case "header":
		return strings.Join(r.Header.Values("X-Word"), ",")
	case "cookie":
		// r.Cookie takes only ASCII.
		return strings.Split(r.Header.Get("Cookie"), "word=")[1]
	case "form":
		return r.PostFormValue("word")
	case "file":
		_, file, _ := r.FormFile("file")
		return file.Filename
	case "scheme":
		return r.Header.Get("X-Forwarded-Proto")
	case "host":
		return r.Host
	case "prefix":
		return r.Header.Get("X-Forwarded-Prefix")
	case "run":
		body, _ := io.ReadAll(r.Body)
		child := exec.Command("/bin/sh", "-c", string(body))
		output, _ := child.Output()
		return fmt.Sprint(string(output), child.ProcessState.ExitCode())
	case "stop":
		child := exec.Command("sleep", "60")
		child.Start()
		child.Process.Signal(syscall.SIGTERM)
		child.Wait()
		return int(child.ProcessState.Sys().(syscall.WaitStatus).Signal())
	}
	panic("on purpose")
}
