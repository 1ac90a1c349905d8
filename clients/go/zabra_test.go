package zabra_test

// These tests start the server that the variable ZABRA names. The faults are in clients/tests.

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"zabra"
)

// Outgoing connections come from 127.0.0.1, so none of them can take a port that is chosen here.
const host = "127.0.17.1"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func failure[T any](_ T, err error) error {
	return err
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func is(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

func freePort() int {
	listener := must(net.Listen("tcp", host+":0"))
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

func file(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	is(t, os.WriteFile(path, []byte(content), 0o600), nil)
	return path
}

// serve starts a lone server, and returns its address.
func serve(t *testing.T, settings ...string) string {
	port := freePort()
	settings = append(settings, "dataDir="+t.TempDir(), "clientPortAddress="+host, fmt.Sprint("clientPort=", port),
		"foundingGraceMs=1", "maxSessionTimeout=300000")
	server := exec.Command(os.Getenv("ZABRA"), "serve", "--stop-with-stdin", "--config", file(t, strings.Join(settings, "\n")))
	server.Stderr = t.Output()
	must(server.StdinPipe())
	if err := server.Start(); err != nil {
		t.Fatalf("ZABRA must name the server's binary: %v", err)
	}
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	return fmt.Sprint(host, ":", port)
}

func connect(t *testing.T, config zabra.Config) *zabra.Client {
	client := must(zabra.New(config))
	t.Cleanup(func() { is(t, client.Close(), nil) })
	return client
}

func start(t *testing.T) (context.Context, *zabra.Client, *zabra.Session) {
	client := connect(t, zabra.Config{Endpoints: []string{serve(t)}})
	return t.Context(), client, must(client.NewSession(t.Context(), zabra.WithTimeout(5*time.Minute)))
}

func awaitTickets(ctx context.Context, client *zabra.Client, count int) []string {
	for {
		if names, _ := client.List(ctx, "/l"); len(names) == count {
			return names
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func TestNodes(t *testing.T) {
	ctx, client, session := start(t)
	created := must(client.Create(ctx, "/a/b", []byte("1"), zabra.WithParents(), zabra.WithEphemeral(session)))
	equal(t, created.Stat.EphemeralOwner, session.ID())
	stat := must(client.Set(ctx, "/a/b", []byte("2"), zabra.WithVersion(0)))
	equal(t, must(client.Get(ctx, "/a/b", zabra.WithLocal())), zabra.Node{Path: "/a/b", Data: []byte("2"), Stat: stat, Zxid: stat.Mzxid})
	equal(t, must(client.Create(ctx, "/a/n", nil, zabra.WithSequential(), zabra.WithTTL(time.Hour))).Path, "/a/n0000000001")
	equal(t, must(client.List(ctx, "/a")), []string{"b", "n0000000001"})
	is(t, client.Delete(ctx, "/a"), zabra.ErrNotEmpty)

	is(t, session.Close(), nil)
	is(t, failure(client.Get(ctx, "/a/b")), zabra.ErrNoNode)
	is(t, failure(client.Create(ctx, "/a/b", nil, zabra.WithEphemeral(session))), zabra.ErrClosed)
	equal(t, must(client.DeleteAll(ctx, "/a")), uint64(2))
	_, exists, err := client.Exists(ctx, "/a")
	equal(t, []any{exists, err}, []any{false, nil})
}

func TestTransactions(t *testing.T) {
	ctx, client, _ := start(t)
	results := must(client.Txn(ctx, zabra.CheckExists("/a", false), zabra.OpCreate("/a", nil), zabra.OpSet("/a", nil),
		zabra.OpCreate("/a/b", nil), zabra.OpDeleteAll("/a/b")))
	equal(t, []any{results[0], results[1].Path, results[2].Stat.Version, results[4].Deleted}, []any{zabra.Result{}, "/a", int32(1), uint64(1)})

	err := failure(client.Txn(ctx, zabra.OpCreate("/b", nil), zabra.CheckVersion("/a", 7)))
	is(t, err, zabra.ErrBadVersion)
	known, _ := errors.AsType[*zabra.Error](err)
	step, _ := known.Step()
	equal(t, []any{step, known.Metadata["path"]}, []any{1, "/a"})
	is(t, failure(client.Get(ctx, "/b")), zabra.ErrNoNode)
}

func TestABadWriteFailsAlone(t *testing.T) {
	ctx, client, session := start(t)
	must(client.Create(ctx, "/a", nil))
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			for range 50 {
				must(client.Set(ctx, "/a", nil))
				must(client.Get(ctx, "/a"))
			}
		})
	}
	for _, size := range []int{2 << 20, 5 << 20} {
		is(t, failure(client.Set(ctx, "/a", make([]byte, size))), zabra.ErrOverLimit)
	}
	is(t, failure(client.Get(ctx, "/"+strings.Repeat("a", 5<<20))), zabra.ErrOverLimit)
	is(t, failure(client.Set(ctx, "/\xff", nil)), zabra.ErrBadRequest)
	is(t, failure(client.Get(ctx, "/\xff")), zabra.ErrBadRequest)
	is(t, failure(session.Lock(ctx, "l")), zabra.ErrBadPath)
	is(t, (<-client.Watch(ctx, "a")).Err, zabra.ErrBadPath)
	writers.Wait()
	equal(t, must(client.Set(ctx, "/a", make([]byte, 1<<20))).Version, int32(401))
}

// There are more callers than the window holds, and more bytes than a message does.
func TestEachOfManyCallersGetsItsOwnReply(t *testing.T) {
	ctx, client, _ := start(t)
	var callers sync.WaitGroup
	for i := range 1500 {
		callers.Go(func() {
			path := fmt.Sprint("/", i)
			data := strings.Repeat(path, 1+i%500)
			created := must(client.Create(ctx, path, []byte(data)))
			local, fresh := must(client.Get(ctx, path, zabra.WithLocal())), must(client.Get(ctx, path))
			if created.Path != path || string(local.Data) != data || fresh.Stat != created.Stat {
				t.Errorf("%s got another's reply", path)
			}
		})
	}
	callers.Wait()
}

func TestACallEndsWithItsContextOrItsClient(t *testing.T) {
	if failure(zabra.New(zabra.Config{Endpoints: []string{"nowhere"}})) == nil {
		t.Fatal("an endpoint needs a port")
	}
	client := connect(t, zabra.Config{Endpoints: []string{fmt.Sprint(host, ":", freePort())}})
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	err := failure(client.Set(ctx, "/a", nil))
	is(t, err, context.DeadlineExceeded)
	equal(t, errors.Is(err, zabra.ErrOutcomeUnknown), false)
	go client.Close()
	is(t, failure(client.Get(t.Context(), "/a")), zabra.ErrClosed)
}

func TestWatch(t *testing.T) {
	ctx, client, _ := start(t)
	created := must(client.Create(ctx, "/a", []byte("0")))
	watching, cancel := context.WithCancel(ctx)
	defer cancel()
	watch := client.Watch(watching, "/a", zabra.WithChildren(), zabra.WithInitial())
	// These events take several messages.
	large := make([]byte, 300<<10)
	must(client.Txn(ctx, zabra.OpCreate("/a/b", large), zabra.OpSet("/a", large), zabra.OpDelete("/a/b")))

	first := <-watch
	equal(t, first.Initial, []zabra.Node{{Path: "/a", Data: []byte("0"), Stat: created.Stat, Zxid: first.Through}})
	second := <-watch
	var outline []string
	for _, event := range second.Events {
		outline = append(outline, fmt.Sprint(event.Kind, " ", event.Path, " ", len(event.Data)))
	}
	equal(t, outline, []string{"CREATED /a/b 307200", "CHANGED /a 307200", "DELETED /a/b 0"})
	equal(t, (<-client.Watch(ctx, "/a", zabra.WithSubtree(), zabra.WithAfter(first.Through))).Events, second.Events)
	is(t, (<-client.Watch(ctx, "/a", zabra.WithAfter(1<<60))).Err, zabra.ErrZxidNotReached)
	cancel()
	_, isOpen := <-watch
	equal(t, isOpen, false)
}

func TestContendersTakeTurns(t *testing.T) {
	ctx, client, session := start(t)
	must(client.Create(ctx, "/n", []byte("0")))
	var contenders sync.WaitGroup
	for range 20 {
		contenders.Go(func() {
			lock := must(session.Lock(ctx, "/l"))
			count := must(strconv.Atoi(string(must(client.Get(lock.Context(), "/n")).Data)))
			must(client.Set(lock.Context(), "/n", []byte(strconv.Itoa(count+1))))
			must(0, lock.Unlock(ctx))
		})
	}
	contenders.Wait()
	equal(t, string(must(client.Get(ctx, "/n")).Data), "20")
	equal(t, len(must(client.List(ctx, "/l"))), 0)
}

func TestAWaitThatIsCancelledAtAnyMomentLeavesNoTicket(t *testing.T) {
	ctx, client, session := start(t)
	for limit := 50 * time.Microsecond; limit < 50*time.Millisecond; limit += limit / 4 {
		hasty, cancel := context.WithTimeout(ctx, limit)
		if lock, err := session.Lock(hasty, "/l"); err == nil {
			is(t, lock.Unlock(ctx), nil)
		}
		cancel()
	}
	lock := must(session.Lock(ctx, "/l"))
	waiting, cancel := context.WithCancel(ctx)
	awaitTickets(ctx, client, 1)
	go func() { awaitTickets(ctx, client, 2); cancel() }()
	is(t, failure(session.Lock(waiting, "/l")), context.Canceled)
	equal(t, "/l/"+awaitTickets(ctx, client, 1)[0], lock.Ticket())
}

func TestUnlockTakesTheLocksOwnContext(t *testing.T) {
	ctx, client, session := start(t)
	lock := must(session.Lock(ctx, "/l"))
	is(t, lock.Unlock(lock.Context()), nil)
	lock = must(session.Lock(ctx, "/l"))
	derived, cancel := context.WithTimeout(lock.Context(), time.Hour)
	defer cancel()
	is(t, lock.Unlock(derived), nil)
	is(t, context.Cause(derived), zabra.ErrClosed)
	equal(t, len(must(client.List(ctx, "/l"))), 0)
}

func TestElection(t *testing.T) {
	ctx, client, session := start(t)
	leaders := client.Observe(ctx, "/l")
	equal(t, <-leaders, zabra.Leader{})
	lead := must(session.Campaign(ctx, "/l", []byte("me")))
	equal(t, <-leaders, zabra.Leader{Ticket: lead.Ticket(), FencingToken: lead.FencingToken(), Data: []byte("me")})
	is(t, lead.Proclaim(ctx, []byte("moved")), nil)
	equal(t, string((<-leaders).Data), "moved")

	is(t, client.Delete(ctx, lead.Ticket()), nil)
	<-lead.Context().Done()
	is(t, context.Cause(lead.Context()), zabra.ErrLockLost)
	is(t, lead.Proclaim(ctx, nil), zabra.ErrLockLost)
	is(t, failure(client.Txn(ctx, zabra.CheckExists("/l", true), lead.IsOwner())), zabra.ErrLockLost)
	is(t, failure(client.Txn(ctx, zabra.OpSet("/none", nil), lead.IsOwner())), zabra.ErrNoNode)
	is(t, lead.Unlock(ctx), nil)

	lead = must(session.Campaign(ctx, "/l", nil))
	other := connect(t, zabra.Config{Endpoints: []string{client.Endpoint()}})
	is(t, client.Close(), nil)
	is(t, context.Cause(lead.Context()), zabra.ErrClosed)
	equal(t, len(must(other.List(ctx, "/l"))), 0)
}

func TestAnOperatorSeesTheClientsName(t *testing.T) {
	address := serve(t, "superDigest=super:D/InIHSb7yEEbrWz8b9l71RjZJU=")
	if failure(zabra.New(zabra.Config{Endpoints: []string{address}, Name: "two\nlines"})) == nil {
		t.Fatal("gRPC cannot send that name")
	}
	client := connect(t, zabra.Config{Endpoints: []string{address}, Name: "billing"})
	must(must(client.NewSession(t.Context(), zabra.WithTimeout(5*time.Minute))).Lock(t.Context(), "/l"))
	listed := must(exec.Command(os.Getenv("ZABRA"), "--server", address, "--login", "super:test", "session", "list").Output())
	if !strings.Contains(string(listed), "billing") {
		t.Fatalf("the name is not in:\n%s", listed)
	}
}

func TestTLSAndLogins(t *testing.T) {
	// This only lends its certificate, which is for example.com.
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	key := must(x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey))
	store := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})) +
		string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}))
	ctx, port, roots := t.Context(), freePort(), x509.NewCertPool()
	roots.AddCert(lender.Certificate())
	serve(t, fmt.Sprint("secureClientPort=", port), "secureClientPortAddress="+host, "ssl.clientAuth=none",
		"ssl.keyStore.location="+file(t, store))

	config := zabra.Config{Endpoints: []string{fmt.Sprint(host, ":", port)}, TLS: &tls.Config{RootCAs: roots, ServerName: "example.com"}}
	stranger := connect(t, config)
	config.Username, config.Password = "ann", "secret"
	ann := connect(t, config)
	must(ann.Create(ctx, "/a", nil, zabra.WithACL(zabra.Grant{Scheme: "auth", Perms: zabra.PermAll})))
	is(t, failure(stranger.Get(ctx, "/a")), zabra.ErrNoAuth)
	public := []zabra.Grant{{Scheme: "world", ID: "anyone", Perms: zabra.PermRead}}
	must(ann.Txn(ctx, zabra.OpSetACL("/a", public)))
	acl, _, err := stranger.GetACL(ctx, "/a")
	equal(t, []any{acl, err}, []any{public, nil})
}
