// Package zabra is the client for zabra, a coordination service.
//
// A [Client] reads, writes and watches nodes. A [Session] owns ephemeral nodes, locks and elections.
// Every call moves from server to server until one answers or its context ends. Each write takes
// effect once, and a watch misses nothing. All types are safe for concurrent use.
package zabra

//go:generate ./generate

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// Config says how to reach an ensemble.
type Config struct {
	// Endpoints are the servers, each as host:port.
	Endpoints []string
	// TLS, if it is set, is used for every connection.
	TLS *tls.Config
	// Username and Password log in, for digest ACLs. Only TLS hides the password from the network.
	Username, Password string
	// Name is what `zabra session list` and `zabra top` call this client. gRPC allows only printable ASCII.
	Name string
}

// A Client is a handle to an ensemble. It outlives any outage and any [Session].
type Client struct {
	endpoints []string
	conns     []*grpc.ClientConn
	// metadata goes with every call, as pairs of key and value.
	metadata []string
	// preferred is the index of the server that a call tries first.
	preferred atomic.Int64

	ctx    context.Context
	cancel context.CancelCauseFunc
	// closing orders the start of a session with Close, which waits for the sessions and the pipelines.
	closing sync.Mutex
	workers sync.WaitGroup
	// writer holds the session that numbers the writes which name none, or nil before the first.
	writer chan *Session
	// A pipeline answers in order, so local reads have their own, where none waits for a quorum.
	reads, localReads *pipeline
}

// New makes a client, which connects at its first call.
func New(config Config) (*Client, error) {
	if len(config.Endpoints) == 0 {
		return nil, errors.New("zabra: Config.Endpoints is empty")
	}
	if strings.ContainsFunc(config.Name, func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil, fmt.Errorf("zabra: Config.Name must be printable ASCII, and is %q", config.Name)
	}
	c := &Client{endpoints: append([]string(nil), config.Endpoints...), writer: make(chan *Session, 1)}
	c.writer <- nil
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.preferred.Store(rand.Int64N(int64(len(c.endpoints))))
	if config.Username != "" || config.Password != "" {
		login := base64.StdEncoding.EncodeToString([]byte(config.Username + ":" + config.Password))
		c.metadata = append(c.metadata, "authorization", "Basic "+login)
	}
	if config.Name != "" {
		c.metadata = append(c.metadata, "zabra-client-name", config.Name)
	}
	for _, endpoint := range c.endpoints {
		conn, err := dial(endpoint, config.TLS)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("zabra: the endpoint %q: %w", endpoint, err), c.Close())
		}
		c.conns = append(c.conns, conn)
	}
	c.reads, c.localReads = c.startPipeline(c.ctx, nil, maxSilence), c.startPipeline(c.ctx, nil, maxSilence)
	return c, nil
}

func dial(endpoint string, config *tls.Config) (*grpc.ClientConn, error) {
	if _, _, err := net.SplitHostPort(endpoint); err != nil {
		return nil, err
	}
	security := insecure.NewCredentials()
	if config != nil {
		security = credentials.NewTLS(config)
	}
	// By default, gRPC would shun a restarted server for up to two minutes.
	redial := backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second}
	return grpc.NewClient("passthrough:///"+endpoint,
		grpc.WithTransportCredentials(security),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: maxSilence}),
		// Messages are bounded by the server, from limits that only it knows.
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
}

// Endpoint returns the server that the next call will try first.
func (c *Client) Endpoint() string {
	return c.endpoints[c.preferred.Load()]
}

// Close ends the client's calls, watches and sessions.
func (c *Client) Close() error {
	c.closing.Lock()
	defer c.closing.Unlock()
	if c.ctx.Err() != nil {
		return nil
	}
	c.cancel(ErrClosed)
	c.workers.Wait()
	var err error
	for _, conn := range c.conns {
		err = errors.Join(err, conn.Close())
	}
	return err
}

// whileOpen returns a context that also ends when the client is closed.
func (c *Client) whileOpen(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(c.ctx, func() { cancel(ErrClosed) })
	return ctx, func() { stop(); cancel(nil) }
}
