package zabra

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

// maxSilence is how long a server may leave a call without a message. Its streams have a heartbeat every 2 s.
const maxSilence = 5 * time.Second

var errSilent = fmt.Errorf("%w: it did not answer in time", ErrUnavailable)

// An attempt is one try of a call, on one server. Its context ends if that server is silent for too long.
type attempt struct {
	ctx      context.Context
	server   int64
	conn     *grpc.ClientConn
	silence  time.Duration
	watchdog *time.Timer
	served   bool
}

// expect gives the server a new period in which to send something.
func (a *attempt) expect() {
	a.watchdog.Reset(a.silence)
}

// heard notes that the server has sent something, and owes nothing more for now.
func (a *attempt) heard() {
	a.watchdog.Stop()
	a.served = true
}

// explain turns the error of a try into the client's own.
func (a *attempt) explain(err error) error {
	err = fromStatus(err)
	if isTransient(err) && errors.Is(context.Cause(a.ctx), errSilent) {
		return errSilent
	}
	return err
}

// receive takes a stream's next message, which must come in time.
func receive[T any](a *attempt, stream interface{ Recv() (*T, error) }) (*T, error) {
	a.expect()
	message, err := stream.Recv()
	if err == nil {
		a.heard()
	}
	return message, err
}

// failover calls try on one server after another, until it succeeds, fails for a reason that another
// try would not change, or ctx ends.
func (c *Client) failover(ctx context.Context, silence time.Duration, try func(*attempt) error) error {
	servers, server := int64(len(c.conns)), c.preferred.Load()
	var last error
	for failures := int64(1); ctx.Err() == nil; failures++ {
		served, err := c.tryOn(ctx, server, silence, try)
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			break
		}
		if !isTransient(err) {
			return err
		}
		last = c.at(server, err)
		c.preferred.CompareAndSwap(server, (server+1)%servers)
		server = (server + 1) % servers
		if served {
			failures = 1
		}
		if failures%servers == 0 {
			pause := 5 * time.Millisecond << min(failures/servers, 5)
			select {
			case <-time.After(pause + rand.N(pause)):
			case <-ctx.Done():
			}
		}
	}
	return ended(ctx, last)
}

// at says which server failed.
func (c *Client) at(server int64, err error) error {
	return fmt.Errorf("%s: %w", c.endpoints[server], err)
}

// ended is the error of a call whose context has ended, with its last failure if it had one.
func ended(ctx context.Context, last error) error {
	if last == nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w (the last failure was at %w)", context.Cause(ctx), last)
}

func (c *Client) tryOn(ctx context.Context, server int64, silence time.Duration, try func(*attempt) error) (bool, error) {
	ctx, cancel := context.WithCancelCause(metadata.AppendToOutgoingContext(ctx, c.metadata...))
	defer cancel(nil)
	a := &attempt{ctx: ctx, server: server, conn: c.conns[server], silence: silence}
	a.watchdog = time.AfterFunc(silence, func() { cancel(errSilent) })
	defer a.watchdog.Stop()

	err := a.explain(try(a))
	return a.served, err
}

// encode fails for a request that cannot be sent, which gRPC would report as if the stream had broken.
func encode(request proto.Message) ([]byte, error) {
	encoded, err := proto.Marshal(request)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadRequest, err)
	}
	return encoded, nil
}
