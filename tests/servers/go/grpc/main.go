// A gRPC server with a goroutine for each request, and no limit on them.
package main

import (
	"context"
	"log"
	"net/http"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"meshscale.dev/servers/work"
)

// rpc Do(google.protobuf.DoubleValue) returns (google.protobuf.Empty)
func do(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
	var size wrapperspb.DoubleValue
	if err := decode(&size); err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, work.Do(size.Value)
}

func main() {
	service := grpc.NewServer()
	methods := []grpc.MethodDesc{{MethodName: "Do", Handler: do}}
	service.RegisterService(&grpc.ServiceDesc{ServiceName: "Work", Methods: methods}, nil)
	http.Handle("/Work/", service)
	// The readiness probe comes to the same port, in HTTP/1.1.
	http.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})
	server := http.Server{Addr: "127.0.0.1:" + os.Getenv("PORT"), Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	log.Fatal(server.ListenAndServe())
}
