// Command goproxy is httputil.ReverseProxy, on which Fission's router is built, with kept-alive
// upstream connections and reused buffers.
package main

import (
	"flag"
	"log"
	"net/http"
	"net/http/httputil"
	"sync"
)

const bufferSize = 64 << 10

type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }

func main() {
	plain := flag.String("addr", "", "the plaintext address")
	secure := flag.String("tls-addr", "", "the TLS address")
	certificate := flag.String("cert", "", "the PEM certificate")
	key := flag.String("key", "", "the PEM key")
	origin := flag.String("origin", "", "the origin's address")
	prefix := flag.String("prefix", "", "the paths to forward")
	flag.Parse()

	http.Handle(*prefix+"/", &httputil.ReverseProxy{
		Rewrite: func(request *httputil.ProxyRequest) {
			request.Out.URL.Scheme = "http"
			request.Out.URL.Host = *origin
			request.SetXForwarded()
			request.Out.Header.Set("X-Fission-Function-Name", "origin")
			request.Out.Header.Set("X-Fission-Function-Namespace", "default")
		},
		Transport:  &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true},
		BufferPool: &buffers{},
	})
	go func() { log.Fatal(http.ListenAndServeTLS(*secure, *certificate, *key, nil)) }()
	log.Fatal(http.ListenAndServe(*plain, nil))
}
