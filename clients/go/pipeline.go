package zabra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"zabra/internal/pb"
)

// Writes go over a pipeline, numbered within a session, and not as unary calls with request ids. The
// ensemble forgets an id after 100,000 others, so a copy that sat in a frozen server could take effect
// again. It remembers a number until it is acknowledged, and resuming the session cuts off old copies.

const (
	// window is how many calls may be unanswered, and so also the most in a message.
	window = 1024
	// A server refuses a message that is over its limits by ending the stream. Only one of more than
	// largeBytes can be, so only a call of that size makes one. It goes alone, and that failure is its own.
	largeBytes = 64 << 10
	// framingBytes is the most that a call's tag, length and number, and the message's `answered`, add to it.
	framingBytes = 32
)

// A pending is a call that has no answer yet.
type pending struct {
	ctx  context.Context
	call pb.Call
	size int
	// tries counts the times that it was sent and may have taken effect. For a read, it is never above 0.
	tries int

	done  chan struct{}
	reply *pb.Reply
	err   error
}

func (c *pending) isLarge() bool {
	return c.size > largeBytes
}

func (c *pending) finish(reply *pb.Reply, err error) {
	c.reply, c.err = reply, err
	close(c.done)
}

// refuse fails a call for a cause that says nothing of its earlier tries.
func (c *pending) refuse(cause error) {
	if c.tries > 0 {
		cause = fmt.Errorf("%w, since then: %v", ErrOutcomeUnknown, cause)
	}
	c.finish(nil, cause)
}

// A pipeline sends calls in order, and after a failure sends those that are unanswered again.
type pipeline struct {
	client *Client
	// session is the one whose writes it carries, or nil if it carries reads.
	session  *Session
	ctx      context.Context
	incoming chan *pending
	// failure is why it left its last server, until another answers.
	failure atomic.Pointer[error]

	// The rest belongs to run.
	queue []*pending
	// The numbers of the last write that was admitted, and of the last that was answered.
	admitted, answered uint64
}

// startPipeline starts a pipeline that lasts until ctx ends.
func (c *Client) startPipeline(ctx context.Context, session *Session, silence time.Duration) *pipeline {
	p := &pipeline{client: c, session: session, ctx: ctx, incoming: make(chan *pending)}
	c.workers.Go(func() { p.run(silence) })
	return p
}

// do makes a call, and waits for its reply.
func (p *pipeline) do(ctx context.Context, call *pb.Call) (*pb.Reply, error) {
	encoded, err := encode(call)
	if err = cmp.Or(err, context.Cause(ctx), context.Cause(p.ctx)); err != nil {
		return nil, err
	}
	c := &pending{ctx: ctx, size: len(encoded) + framingBytes, done: make(chan struct{})}
	// Unknown fields are sent as they are. So the call is encoded once, and keeps none of the caller's memory.
	c.call.ProtoReflect().SetUnknown(encoded)
	select {
	case p.incoming <- c:
	case <-p.ctx.Done():
		return nil, context.Cause(p.ctx)
	case <-ctx.Done():
		return nil, p.gaveUp(ctx)
	}
	select {
	case <-c.done:
		return c.reply, c.err
	case <-ctx.Done():
		if p.session != nil {
			return nil, fmt.Errorf("%w: %w", ErrOutcomeUnknown, context.Cause(ctx))
		}
		return nil, p.gaveUp(ctx)
	}
}

// gaveUp is the error of a call that had no effect. A write is not told of the failure, which may be
// the ErrOutcomeUnknown of another.
func (p *pipeline) gaveUp(ctx context.Context) error {
	if last := p.failure.Load(); last != nil && p.session == nil {
		return ended(ctx, *last)
	}
	return context.Cause(ctx)
}

func (p *pipeline) run(silence time.Duration) {
	for {
		if len(p.queue) == 0 {
			select {
			case c := <-p.incoming:
				p.admit(c)
			case <-p.ctx.Done():
				return
			}
		}
		err := p.client.failover(p.ctx, silence, func(a *attempt) error {
			err := a.explain(p.serve(a))
			if isTransient(err) {
				p.failure.Store(new(p.client.at(a.server, err)))
			}
			return err
		})
		if err == nil {
			continue
		}
		if p.session != nil && errors.Is(err, ErrSessionExpired) {
			p.session.cancel(err)
		}
		for _, c := range p.queue {
			c.refuse(err)
		}
		p.queue = nil
	}
}

// admit queues a call, and all the others that are waiting and fit in the window.
func (p *pipeline) admit(c *pending) {
	for {
		if p.session != nil {
			p.admitted++
			c.call.Sequence = p.admitted
		}
		if p.queue = append(p.queue, c); len(p.queue) == window {
			return
		}
		select {
		case c = <-p.incoming:
		default:
			return
		}
	}
}

// serve uses one stream until it fails, or is of no more use. Calls that it leaves with no error need a new stream.
func (p *pipeline) serve(a *attempt) error {
	p.queue = slices.DeleteFunc(p.queue, func(c *pending) bool { return c.ctx.Err() != nil })
	if len(p.queue) == 0 {
		return nil
	}
	stream, err := p.attach(a)
	if err != nil {
		return err
	}
	responses, broken := make(chan *pb.PipelineResponse, window), error(nil)
	go func() {
		defer close(responses)
		for {
			var response *pb.PipelineResponse
			if response, broken = stream.Recv(); broken != nil {
				return
			}
			responses <- response
		}
	}()

	for sent := 0; ; {
		for calls := p.batch(sent); len(calls) > 0; calls = p.batch(sent) {
			if sent == 0 {
				a.expect()
			}
			sent += len(calls)
			// Recv reports a broken stream.
			_ = stream.Send(&pb.PipelineRequest{Calls: calls, Answered: p.answered})
		}
		incoming := p.incoming
		if len(p.queue) == window {
			incoming = nil
		}
		select {
		case c := <-incoming:
			p.admit(c)
			// Reads follow the client to another server. A local one could otherwise stay for ever on a
			// server that is cut off, and miss the client's own writes.
			if p.session == nil && p.client.preferred.Load() != a.server {
				return nil
			}
		case response, ok := <-responses:
			if sent == 0 {
				return nil
			}
			if !ok {
				return p.blame(fromStatus(broken))
			}
			for _, reply := range response.Replies {
				if err := p.answer(reply); err != nil {
					return err
				}
			}
			a.heard()
			p.failure.Store(nil)
			if sent -= len(response.Replies); sent > 0 {
				a.expect()
			}
			// The callers that it has woken run first, so that their next calls share a message.
			if len(response.Replies) > 1 {
				runtime.Gosched()
			}
		}
	}
}

// batch gives the next message's calls, of those after the first `sent`, and counts the try.
func (p *pipeline) batch(sent int) (calls []*pb.Call) {
	size := 0
	for i, c := range p.queue[sent:] {
		isFirst := sent+i == 0
		if size += c.size; !isFirst && (size > largeBytes || p.queue[0].isLarge()) {
			break
		}
		if p.session != nil {
			c.tries++
		}
		calls = append(calls, &c.call)
	}
	return calls
}

// attach opens a stream, and takes the session, if there is one, from those that had it.
func (p *pipeline) attach(a *attempt) (pb.Tree_PipelineClient, error) {
	stream, err := pb.NewTreeClient(a.conn).Pipeline(a.ctx)
	if err != nil || p.session == nil {
		return stream, err
	}
	resume := &pb.Call_ResumeSession{Session: p.session.token, TimeoutMs: uint32(p.session.timeout.Milliseconds())}
	_ = stream.Send(&pb.PipelineRequest{Calls: []*pb.Call{{Kind: &pb.Call_ResumeSession_{ResumeSession: resume}}}})
	response, err := stream.Recv()
	for _, reply := range response.GetReplies() {
		err = fromReply(reply)
	}
	return stream, err
}

// answer gives the oldest call its reply, unless that speaks of the server or the session instead.
func (p *pipeline) answer(reply *pb.Reply) error {
	c, err := p.queue[0], fromReply(reply)
	if err != nil && !errors.Is(err, ErrOutcomeUnknown) {
		c.tries--
	}
	if isTransient(err) || errors.Is(err, ErrSessionExpired) {
		return err
	}
	p.pop()
	p.answered = c.call.Sequence
	if isOutOfRoom(err) {
		c.refuse(err)
	} else {
		c.finish(reply, err)
	}
	return nil
}

// blame fails the oldest call if it is what broke the stream, which is then no reason to leave the server.
func (p *pipeline) blame(err error) error {
	if !p.queue[0].isLarge() || !errors.Is(err, ErrOverLimit) {
		return err
	}
	p.pop().finish(nil, err)
	return nil
}

// pop takes the oldest call from the queue, whose array must not keep its reply in memory.
func (p *pipeline) pop() *pending {
	c := p.queue[0]
	p.queue[0], p.queue = nil, p.queue[1:]
	return c
}
