package zabra

import (
	"context"
	"errors"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"

	"zabra/internal/pb"
)

// A stub is a server with no sessions and no quorum. It answers a local read with its address, and
// any other read as its path says: by NO_QUORUM, or never.
type stub struct {
	pb.UnimplementedTreeServer
	address string
	stuck   chan struct{}
}

func (s *stub) Pipeline(stream pb.Tree_PipelineServer) error {
	for {
		request, err := stream.Recv()
		if err != nil {
			return err
		}
		response := &pb.PipelineResponse{}
		for _, call := range request.Calls {
			reply := &pb.Reply{Kind: &pb.Reply_Get{Get: &pb.GetResponse{Data: []byte(s.address)}}}
			if call.GetGet().Path == "/stuck" {
				s.stuck <- struct{}{}
				<-stream.Context().Done()
				return nil
			} else if !call.GetGet().Local {
				reply.Kind = &pb.Reply_Error{Error: &pb.Error{Reason: "NO_QUORUM"}}
			}
			response.Replies = append(response.Replies, reply)
		}
		_ = stream.Send(response)
	}
}

// stubs gives a client of two stubs, and a channel that tells of each read that is stuck.
func stubs(t *testing.T) (*Client, chan struct{}) {
	config, stuck := Config{}, make(chan struct{}, 100)
	for range 2 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		server, address := grpc.NewServer(), listener.Addr().String()
		pb.RegisterTreeServer(server, &stub{address: address, stuck: stuck})
		go server.Serve(listener)
		t.Cleanup(server.Stop)
		config.Endpoints = append(config.Endpoints, address)
	}
	client, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return client, stuck
}

func readsLocallyAt(t *testing.T, client *Client, want string) {
	t.Helper()
	if node, err := client.Get(t.Context(), "/", WithLocal()); err != nil || string(node.Data) != want {
		t.Fatalf("read at %q with the error %v, want %s", node.Data, err, want)
	}
}

func TestALocalReadPassesAStuckOneAndFollowsTheClient(t *testing.T) {
	client, stuck := stubs(t)
	first, result := client.Endpoint(), make(chan error)
	go func() { _, err := client.Get(t.Context(), "/stuck"); result <- err }()
	<-stuck
	readsLocallyAt(t, client, first)

	// The stuck read leaves its silent server.
	<-stuck
	if client.Endpoint() == first {
		t.Fatal("the client did not move")
	}
	readsLocallyAt(t, client, client.Endpoint())

	_ = client.Close()
	if err := <-result; !errors.Is(err, ErrClosed) || errors.Is(err, ErrOutcomeUnknown) {
		t.Fatalf("got %v", err)
	}
	stacks := make([]byte, 1<<20)
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		running := string(stacks[:runtime.Stack(stacks, true)])
		if !strings.Contains(running, "(*pipeline)") {
			break
		}
		if time.Now().After(deadline) {
			t.Fatalf("Close left a goroutine:\n%s", running)
		}
	}
}

func TestAReadThatGivesUpNamesTheLastFailure(t *testing.T) {
	client, _ := stubs(t)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		for client.reads.failure.Load() == nil && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		cancel()
	}()
	_, err := client.Get(ctx, "/")
	if !errors.Is(err, context.Canceled) || !errors.Is(err, ErrNoQuorum) || errors.Is(err, ErrOutcomeUnknown) {
		t.Fatalf("got %v", err)
	}
}

func TestCallsShareAMessageUnlessOneIsLarge(t *testing.T) {
	const half, large = largeBytes / 2, largeBytes + 1
	for _, test := range []struct{ sizes, messages []int }{
		{[]int{1, 1, 1}, []int{3}},
		{[]int{half, half, 1}, []int{2, 1}},
		{[]int{1, large, 1}, []int{1}},
		{[]int{large, 1}, []int{1}},
	} {
		p, sent, messages := &pipeline{}, 0, []int(nil)
		for _, size := range test.sizes {
			p.queue = append(p.queue, &pending{size: size})
		}
		for calls := p.batch(sent); len(calls) > 0; calls = p.batch(sent) {
			sent, messages = sent+len(calls), append(messages, len(calls))
		}
		if !slices.Equal(messages, test.messages) {
			t.Errorf("calls of %v bytes went in messages of %v calls, want %v", test.sizes, messages, test.messages)
		}
	}
}
