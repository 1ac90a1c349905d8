package zabra

import (
	"context"
	"errors"
	"math"
	"time"

	"zabra/internal/pb"
)

// A Session owns ephemeral nodes and locks, which go when it ends. It keeps itself alive, and survives any
// outage in which the ensemble does not expire it.
type Session struct {
	client  *Client
	token   string
	id      uint64
	timeout time.Duration
	writes  *pipeline

	ctx    context.Context
	cancel context.CancelCauseFunc
	// closed is closed once the ensemble has been told of the end, or closeErr says why it has not.
	closed   chan struct{}
	closeErr error
}

// A SessionOption is a setting of a new session.
type SessionOption func(*pb.OpenRequest)

// WithTimeout says how long the session outlives a silent client: 10 seconds by default. Servers clamp it.
func WithTimeout(timeout time.Duration) SessionOption {
	return func(request *pb.OpenRequest) {
		request.TimeoutMs = uint32(min(max(timeout.Milliseconds(), 1), math.MaxUint32))
	}
}

// NewSession opens a session. ctx bounds only this call.
func (c *Client) NewSession(ctx context.Context, options ...SessionOption) (*Session, error) {
	request := &pb.OpenRequest{}
	for _, option := range options {
		option(request)
	}
	ctx, cancel := c.whileOpen(ctx)
	defer cancel()
	var opened *pb.OpenResponse
	err := c.failover(ctx, maxSilence, func(a *attempt) (err error) {
		opened, err = pb.NewSessionClient(a.conn).Open(a.ctx, request)
		return err
	})
	if err != nil {
		return nil, err
	}
	c.closing.Lock()
	defer c.closing.Unlock()
	if c.ctx.Err() != nil {
		return nil, ErrClosed
	}
	s := &Session{
		client: c, token: opened.Session, id: opened.Id, timeout: time.Duration(opened.TimeoutMs) * time.Millisecond,
		closed: make(chan struct{}),
	}
	s.ctx, s.cancel = context.WithCancelCause(c.ctx)
	s.writes = c.startPipeline(s.ctx, s, s.silence())
	c.workers.Go(s.run)
	return s, nil
}

// ID returns what [Stat].EphemeralOwner shows.
func (s *Session) ID() uint64 {
	return s.id
}

// Timeout returns the timeout that the servers granted.
func (s *Session) Timeout() time.Duration {
	return s.timeout
}

// Done is closed when the session is known to have ended. A client that is cut off learns that late, so
// work under a lock must go by [Lock.Context].
func (s *Session) Done() <-chan struct{} {
	return s.ctx.Done()
}

// Err returns nil until Done is closed, and then the cause, such as [ErrSessionExpired] or [ErrClosed].
func (s *Session) Err() error {
	return context.Cause(s.ctx)
}

// Close cancels the contexts of the session's locks, and then ends it. If it fails, the session ends at its timeout.
func (s *Session) Close() error {
	s.cancel(ErrClosed)
	<-s.closed
	return s.closeErr
}

// silence leaves time to reach another server before any lock is in doubt.
func (s *Session) silence() time.Duration {
	return min(s.timeout/4, maxSilence)
}

func (s *Session) run() {
	defer close(s.closed)
	// Once this returns, every lock's context has ended, whoever began to cancel them.
	s.cancel(s.client.failover(s.ctx, s.silence(), s.keepAlive))
	if errors.Is(s.Err(), ErrSessionExpired) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*s.silence())
	defer cancel()
	err := s.client.failover(ctx, s.silence(), func(a *attempt) error {
		_, err := pb.NewSessionClient(a.conn).Close(a.ctx, &pb.CloseRequest{Session: s.token})
		return err
	})
	if !errors.Is(err, ErrSessionExpired) {
		s.closeErr = err
	}
}

func (s *Session) keepAlive(a *attempt) error {
	stream, err := pb.NewSessionClient(a.conn).Hold(a.ctx)
	for request := (&pb.HoldSessionRequest{Session: s.token}); err == nil; request = (&pb.HoldSessionRequest{}) {
		// Recv reports a broken stream.
		_ = stream.Send(request)
		_, err = receive(a, stream)
	}
	return err
}
