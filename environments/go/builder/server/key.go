// Lets only routers, which have the key, reach the function.

package server

import (
	"crypto/subtle"
	"net/http"
)

func requireKey(key string, function, link http.HandlerFunc) http.HandlerFunc {
	takeKey := func(r *http.Request, name string) bool {
		given := r.Header.Get(name)
		delete(r.Header, name)
		return subtle.ConstantTimeCompare([]byte(given), []byte(key)) == 1
	}
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case takeKey(r, "X-Fissile-Mux"):
			link(w, r)
		case takeKey(r, "X-Fissile-Key"):
			function(w, r)
		case r.Method == http.MethodGet && r.URL.Path == "/healthz":
			w.WriteHeader(http.StatusOK)
		default:
			http.Error(w, "Only a router may call this instance.", http.StatusForbidden)
		}
	}
}
