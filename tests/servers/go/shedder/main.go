// An HTTP server with one worker and a short queue. It answers 503 when both are full.
package main

import (
	"log"
	"net/http"
	"os"
	"strconv"

	"meshscale.dev/servers/work"
)

const queueLength = 4

var (
	worker   = make(chan struct{}, 1)
	admitted = make(chan struct{}, cap(worker)+queueLength)
)

func serve(response http.ResponseWriter, request *http.Request) {
	size, err := strconv.ParseFloat(request.FormValue("size"), 64)
	if err != nil {
		http.Error(response, err.Error(), http.StatusBadRequest)
		return
	}
	select {
	case admitted <- struct{}{}:
	default:
		http.Error(response, "full", http.StatusServiceUnavailable)
		return
	}
	worker <- struct{}{}
	err = work.Do(size)
	<-worker
	<-admitted
	if err != nil {
		http.Error(response, err.Error(), http.StatusInternalServerError)
	}
}

func main() {
	http.HandleFunc("/work", serve)
	http.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), nil))
}
