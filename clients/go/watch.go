package zabra

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"google.golang.org/protobuf/proto"

	"zabra/internal/pb"
)

// An EventKind says what happened to a node.
type EventKind int32

// The kinds of event. Changed means that the node's data was set.
const (
	Created = EventKind(pb.Event_CREATED)
	Changed = EventKind(pb.Event_CHANGED)
	Deleted = EventKind(pb.Event_DELETED)
)

func (k EventKind) String() string {
	return pb.Event_Kind(k).String()
}

// An Event is a change to one node, with the node as it was just after. A deleted one has no data or stat.
type Event struct {
	Kind EventKind
	Node
}

// A WatchResponse holds all the events of one or more writes, or the error that ends the watch.
type WatchResponse struct {
	// Initial is what [WithInitial] asked for, parents first.
	Initial []Node
	Events  []Event
	// Through says that every change up to this zxid has been given, so a watch after it would miss none.
	Through Zxid
	// Err is set only in the last response. After [ErrHistoryGone] or [ErrZxidNotReached], start again
	// with [WithInitial].
	Err error
}

// A WatchOption says what a watch reports. By default, that is the changes to one node, from now on.
type WatchOption func(*pb.WatchRequest)

// WithChildren watches the node's children too.
func WithChildren() WatchOption {
	return func(request *pb.WatchRequest) { request.Scope = pb.Scope_CHILDREN }
}

// WithSubtree watches all below the node too.
func WithSubtree() WatchOption {
	return func(request *pb.WatchRequest) { request.Scope = pb.Scope_SUBTREE }
}

// WithAfter starts with the changes after this zxid, such as that of a read.
func WithAfter(zxid Zxid) WatchOption {
	return func(request *pb.WatchRequest) { request.AfterZxid = proto.Uint64(uint64(zxid)) }
}

// WithInitial has the first response hold the nodes in scope, as they were when the watch started.
func WithInitial() WatchOption {
	return func(request *pb.WatchRequest) { request.Initial = true }
}

// Watch reports every change at path, once and in order. There need be no node there yet. It returns once
// the watch is in place. The channel is closed after an error, or when ctx ends or the client is closed.
func (c *Client) Watch(ctx context.Context, path string, options ...WatchOption) <-chan WatchResponse {
	request := &pb.WatchRequest{Path: path, WithData: true}
	for _, option := range options {
		option(request)
	}
	refusals := 0
	failure := func(err error) WatchResponse { return WatchResponse{Through: Zxid(request.GetAfterZxid()), Err: err} }
	return follow(ctx, c, request, failure, func(a *attempt, out *outlet[WatchResponse]) error {
		stream, err := pb.NewTreeClient(a.conn).Watch(a.ctx, request)
		for err == nil {
			var response WatchResponse
			if response, err = receiveWhole(a, stream); err == nil {
				out.offer(response, request.Initial || len(response.Events) > 0)
				request.Initial, request.AfterZxid, refusals = false, proto.Uint64(uint64(response.Through)), 0
			}
		}
		// A server that has just started, or caught up by snapshot, holds less history than the others.
		if errors.Is(fromStatus(err), ErrHistoryGone) {
			if refusals++; refusals < len(c.conns) {
				return fmt.Errorf("%w: %v", ErrUnavailable, err)
			}
		}
		return err
	})
}

// receiveWhole joins the messages of one response.
func receiveWhole(a *attempt, stream pb.Tree_WatchClient) (whole WatchResponse, err error) {
	for more := true; more; {
		part, err := receive(a, stream)
		if err != nil {
			return WatchResponse{}, err
		}
		for _, entry := range part.Entries {
			whole.Initial = append(whole.Initial, Node{Path: entry.Path, Data: entry.Data, Stat: statOf(entry.Stat)})
		}
		for _, event := range part.Events {
			node := Node{Path: event.Path, Data: event.Data, Stat: statOf(event.Stat), Zxid: Zxid(event.Zxid)}
			whole.Events = append(whole.Events, Event{Kind: EventKind(event.Kind), Node: node})
		}
		more, whole.Through = part.More, Zxid(part.ThroughZxid)
	}
	for i := range whole.Initial {
		whole.Initial[i].Zxid = whole.Through
	}
	return whole, nil
}

// A Leader is the winner of an election, or the holder of a lock. Its Ticket is empty while there is none.
type Leader struct {
	Ticket       string
	FencingToken Zxid
	Data         []byte
	// Err is set only in the last value.
	Err error
}

// Observe reports who leads the election, or holds the lock, at path: at once, and whenever that or its
// data changes. The channel is closed as that of [Client.Watch] is.
func (c *Client) Observe(ctx context.Context, path string) <-chan Leader {
	request := &pb.ObserveRequest{Path: path, Heartbeat: true}
	var last *pb.ObserveResponse
	failure := func(err error) Leader { return Leader{Err: err} }
	return follow(ctx, c, request, failure, func(a *attempt, out *outlet[Leader]) error {
		stream, err := pb.NewElectionClient(a.conn).Observe(a.ctx, request)
		for err == nil {
			var response *pb.ObserveResponse
			if response, err = receive(a, stream); err == nil {
				isNews, ticket := !proto.Equal(response, last), response.Leader
				last = proto.CloneOf(response)
				out.offer(Leader{ticket.GetTicket(), Zxid(ticket.GetFencingToken()), ticket.GetData(), nil}, isNews)
			}
		}
		return err
	})
}

// An outlet is where a stream's values go.
type outlet[T any] struct {
	ctx     context.Context
	values  chan T
	started func()
}

// offer notes that the stream is in place, and gives the value to its reader if it is news.
func (o *outlet[T]) offer(value T, isNews bool) {
	o.started()
	// After the end, select could drop one value and give the next.
	if isNews && o.ctx.Err() == nil {
		select {
		case o.values <- value:
		case <-o.ctx.Done():
		}
	}
}

// follow runs a stream from server to server, and returns once it is in place or has ended.
func follow[T any](
	ctx context.Context, c *Client, request proto.Message, failure func(error) T, try func(*attempt, *outlet[T]) error,
) <-chan T {
	ctx, cancel := c.whileOpen(ctx)
	started := make(chan struct{})
	out := &outlet[T]{ctx: ctx, values: make(chan T), started: sync.OnceFunc(func() { close(started) })}
	go func() {
		defer cancel()
		defer close(out.values)
		_, err := encode(request)
		if err == nil {
			err = c.failover(ctx, maxSilence, func(a *attempt) error { return try(a, out) })
		}
		out.offer(failure(err), true)
	}()
	<-started
	return out.values
}
