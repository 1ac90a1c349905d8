package zabra

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"zabra/internal/pb"
)

// origin is where the clock that the servers are told of starts. It is monotonic.
var origin = time.Now()

// withdrawalGrace is how long a wait that was given up goes on, so that its ticket is gone even if the
// program then exits. After that, the ticket is released in the background.
const withdrawalGrace = time.Second

// A Lock is a lock that was acquired, or the lead in an election that was won. Always call [Lock.Unlock]:
// until then it keeps its ticket, even if it was lost, so that work which is winding down meets no successor.
type Lock struct {
	session *Session
	// first begins each stream, and last is the latest response of any. Only run uses them.
	first *pb.HoldRequest
	last  *pb.HoldResponse

	// These are set before granted is closed.
	ticket  string
	token   Zxid
	lapse   *time.Timer
	granted chan struct{}
	// validUntil is a time.Duration since origin.
	validUntil atomic.Int64

	// held ends when the holder must stop, and wanted when it says that it has.
	held, wanted context.Context
	lose         context.CancelCauseFunc
	giveUp       context.CancelFunc
	released     chan struct{}
	releaseErr   error
}

// Lock waits for the lock at path, which is created if it is missing. Contenders are served in order, even
// those of one session. ctx bounds only the wait, and ending it gives up the place in the queue, which
// delays the return by at most a second.
func (s *Session) Lock(ctx context.Context, path string) (*Lock, error) {
	return s.Campaign(ctx, path, nil)
}

// Campaign waits to lead the election at path, which is a lock whose holder shows data to [Client.Observe].
func (s *Session) Campaign(ctx context.Context, path string, data []byte) (*Lock, error) {
	for ctx.Err() == nil {
		first := proto.CloneOf(&pb.HoldRequest{Path: path, Data: data, Session: s.token, RequestId: rand.Text()})
		if _, err := encode(first); err != nil {
			return nil, err
		}
		l := &Lock{session: s, first: first, granted: make(chan struct{}), released: make(chan struct{})}
		l.held, l.lose = context.WithCancelCause(s.ctx)
		l.wanted, l.giveUp = context.WithCancel(s.ctx)
		go l.run()
		select {
		case <-l.granted:
			return l, nil
		case <-l.held.Done():
		case <-ctx.Done():
		}
		l.giveUp()
		// A contender whose ticket is deleted queues again.
		if err := context.Cause(l.held); ctx.Err() == nil && !errors.Is(err, ErrLockLost) {
			return nil, err
		}
		select {
		case <-l.released:
		case <-time.After(withdrawalGrace):
		}
	}
	return nil, context.Cause(ctx)
}

// Context is cancelled before the lock can pass on, unless someone deletes the ticket or ends the session,
// and then as soon as that is known. Its cause is [ErrLockLost], [ErrSessionExpired] or [ErrClosed].
func (l *Lock) Context() context.Context {
	return lockContext{l.held, l}
}

// lockContext looks at the clock itself, since after a pause of the process its caller may run before the timer.
type lockContext struct {
	context.Context
	lock *Lock
}

func (c lockContext) Done() <-chan struct{} {
	c.lock.loseIfLapsed()
	return c.Context.Done()
}

func (c lockContext) Err() error {
	c.lock.loseIfLapsed()
	return c.Context.Err()
}

// FencingToken rises from each holder to the next. A process can be paused just after it has checked the
// context, so whatever the lock protects should refuse a lower token than the highest that it has seen.
func (l *Lock) FencingToken() Zxid {
	return l.token
}

// Ticket returns the node that stands for this hold.
func (l *Lock) Ticket() string {
	return l.ticket
}

// IsOwner is a step that fails a transaction with [ErrLockLost] unless the lock is still held, however late
// it arrives.
func (l *Lock) IsOwner() Op {
	op := CheckCreated(l.ticket, l.token)
	op.isFence = true
	return op
}

// Proclaim changes the data that observers see.
func (l *Lock) Proclaim(ctx context.Context, data []byte) error {
	_, err := l.session.client.Txn(ctx, l.IsOwner(), OpSet(l.ticket, data))
	return err
}

// Unlock cancels the lock's context, and releases it. If ctx ends first, the release goes on in the background.
// Given the lock's own context, or one made from it, it waits for at most the session's timeout.
func (l *Lock) Unlock(ctx context.Context) error {
	unlocked := fmt.Errorf("%w by Unlock", ErrClosed)
	l.lose(unlocked)
	l.giveUp()
	if errors.Is(context.Cause(ctx), unlocked) {
		limit := l.session.timeout
		if deadline, ok := ctx.Deadline(); ok {
			limit = min(limit, time.Until(deadline))
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), limit)
		defer cancel()
	}
	select {
	case <-l.released:
		return l.releaseErr
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (l *Lock) run() {
	defer close(l.released)
	s := l.session
	err := s.client.failover(l.wanted, s.silence(), l.hold)
	l.lose(err)
	if l.lapse != nil {
		l.lapse.Stop()
	}
	if isAny(err, ErrLockLost, ErrSessionExpired) {
		return
	}
	<-l.wanted.Done()
	// A ticket that is left would block the lock for as long as the session lives.
	err = s.client.failover(s.ctx, s.silence(), l.release)
	if s.Err() == nil && !isAny(err, ErrLockLost, ErrSessionExpired) {
		l.releaseErr = err
	}
}

func (l *Lock) open(a *attempt, release bool) (pb.Lock_HoldClient, error) {
	stream, err := pb.NewLockClient(a.conn).Hold(a.ctx)
	if err == nil {
		first := proto.CloneOf(l.first)
		first.ClockMs, first.Resume, first.Release = time.Since(origin).Milliseconds(), l.last, release
		// Recv reports a broken stream.
		_ = stream.Send(first)
	}
	return stream, err
}

func (l *Lock) hold(a *attempt) error {
	stream, err := l.open(a, false)
	if err != nil {
		return err
	}
	for {
		response, err := receive(a, stream)
		if err != nil {
			return err
		}
		l.last = response
		if response.Held {
			l.extend(time.Duration(response.ValidUntilMs) * time.Millisecond)
		}
		_ = stream.Send(&pb.HoldRequest{ClockMs: time.Since(origin).Milliseconds()})
	}
}

func (l *Lock) extend(until time.Duration) {
	switch left := until - time.Since(origin); {
	case l.lapse != nil:
		l.validUntil.Store(int64(until))
		l.lapse.Reset(left)
	case left > 0:
		l.validUntil.Store(int64(until))
		l.ticket, l.token, l.lapse = l.last.Ticket, Zxid(l.last.FencingToken), time.AfterFunc(left, l.loseIfLapsed)
		close(l.granted)
	}
}

func (l *Lock) loseIfLapsed() {
	if time.Since(origin) >= time.Duration(l.validUntil.Load()) {
		l.lose(ErrLockLost)
	}
}

func (l *Lock) release(a *attempt) error {
	stream, err := l.open(a, true)
	if err == nil {
		_, err = stream.Recv()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	// Finding a ticket by its request id repeats the write that made it.
	if isOutOfRoom(fromStatus(err)) {
		return fmt.Errorf("%w: %v", ErrUnavailable, err)
	}
	return err
}
