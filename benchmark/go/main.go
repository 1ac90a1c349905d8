// This measures one Go client against one server, for benchmark/run. It prints the calls in a second,
// and the 99th percentile of their latency in milliseconds, as JSON.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"slices"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"zabra"
)

// calls are a client's calls on one node.
type calls struct{ create, get, set, remove func() error }

func main() {
	name := flag.String("client", "go", "go, which is zabra's module, or go-zookeeper")
	server := flag.String("server", "", "the server, as host:port")
	goroutines := flag.Int("goroutines", 1, "how many share the client")
	reads := flag.Bool("reads", false, "get the node locally, instead of setting it")
	length := flag.Duration("time", time.Second, "how long to measure, after a tenth as long of warm-up")
	flag.Parse()

	connect := map[string]func(string, string, []byte) calls{"go": ours, "go-zookeeper": theirs}[*name]
	if connect == nil {
		log.Fatalf("there is no client %q", *name)
	}
	value := make([]byte, 100)
	rand.Read(value)
	client := connect(*server, "/bench-"+rand.Text(), value)
	call := client.set
	if *reads {
		call = client.get
	}
	check(client.create())
	repeat(call, *goroutines, *length/10)
	latencies, elapsed := repeat(call, *goroutines, *length)
	check(client.remove())

	slices.Sort(latencies)
	rate, p99 := float64(len(latencies))/elapsed.Seconds(), latencies[len(latencies)*99/100]
	fmt.Printf(`{"value": %f, "p99": %f}`+"\n", rate, p99.Seconds()*1000)
}

func ours(server, path string, value []byte) calls {
	client, err := zabra.New(zabra.Config{Endpoints: []string{server}})
	check(err)
	ctx := context.Background()
	return calls{
		create: func() error { _, err := client.Create(ctx, path, value); return err },
		get:    func() error { _, err := client.Get(ctx, path, zabra.WithLocal()); return err },
		set:    func() error { _, err := client.Set(ctx, path, value); return err },
		remove: func() error { defer client.Close(); return client.Delete(ctx, path) },
	}
}

func theirs(server, path string, value []byte) calls {
	client, _, err := zk.Connect([]string{server}, 40*time.Second, zk.WithLogInfo(false))
	check(err)
	return calls{
		create: func() error { _, err := client.Create(path, value, 0, zk.WorldACL(zk.PermAll)); return err },
		get:    func() error { _, _, err := client.Get(path); return err },
		set:    func() error { _, err := client.Set(path, value, -1); return err },
		remove: func() error { defer client.Close(); return client.Delete(path, -1) },
	}
}

// repeat makes the call again and again in each goroutine. It returns every call's latency, and the time taken.
func repeat(call func() error, goroutines int, length time.Duration) ([]time.Duration, time.Duration) {
	latencies, start := make([][]time.Duration, goroutines), time.Now()
	var group sync.WaitGroup
	for i := range latencies {
		group.Go(func() {
			for sent := time.Now(); sent.Sub(start) < length; sent = time.Now() {
				check(call())
				latencies[i] = append(latencies[i], time.Since(sent))
			}
		})
	}
	group.Wait()
	elapsed := time.Since(start)
	return slices.Concat(latencies...), elapsed
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
