"""What is measured, and how much better than ZooKeeper zabra should be at it."""

from dataclasses import dataclass

# A figure is in one of these columns: a rival, or zabra through one of its three interfaces.
DRIVERS = {"zookeeper": "zookeeper", "etcd": "etcd", "zabra": "zookeeper", "stream": "stream", "unary": "unary"}
OURS, USUAL, WITH_ETCD, WIDE = "zabra stream", "zookeeper zabra stream", " ".join(DRIVERS), "zookeeper zabra stream unary"
BOTH = "zookeeper zabra"
# These two are Go clients of zabra, which benchmark/go drives.
GO_CLIENTS = "go-zookeeper go"
LONE = "writes -c 1 -i 1 -k 10"


@dataclass
class Row:
    name: str
    group: str
    title: str
    target: float = 2  # How many times better than ZooKeeper zabra should be.
    work: str = ""  # The arguments of `zabra bench`, of `zabra` in the group `million`, or of benchmark/go in the group `go`.
    columns: str = WIDE
    unit: str = "/s"
    size: int = 0
    once: bool = False  # It takes too long to prepare to be repeated.
    lower_p99: bool = False
    round_trip_ms: int = 0  # Between the servers.


ROWS = {row.name: row for row in [
    Row("writes", "throughput", "Writes, 100 B, 30x32", 15, "writes", WITH_ETCD, lower_p99=True),
    Row("create-delete", "throughput", "Create, then delete, 30x32", 15, "create-delete", USUAL, lower_p99=True),
    Row("writes-150", "throughput", "Writes, 100 B, 150x1", 4, "writes -c 150 -i 1", WITH_ETCD),
    Row("writes-1k", "throughput", "Writes, 1 KiB, 30x32", 6, "writes -b 1024", USUAL),
    Row("writes-100k", "throughput", "Writes, 100 KiB, 6x4, 100 keys", 3, "writes -b 102400 -c 6 -i 4 -k 100", USUAL),
    Row("lone-leader", "lone", "One writer, 1x1, on the leader", 2, "writes -c 1 -i 1 -k 1000", WITH_ETCD, lower_p99=True),
    Row("lone-follower", "lone", "One writer, 1x1, on a follower", 2, "writes -c 1 -i 1 -k 1000", WITH_ETCD, lower_p99=True),
    Row("reads", "throughput", "Reads, 30x32", 15, "reads", WITH_ETCD),
    Row("mixed", "throughput", "90% reads, 30x32", 18, "mixed", USUAL),
    Row("reads-150", "throughput", "Reads, 150x1", 1.8, "reads -c 150 -i 1", WITH_ETCD),
    Row("kill", "failover", "Gap after kill -9 of the leader", 30, columns=USUAL, unit="ms"),
    Row("freeze", "failover", "Gap after the leader freezes", 20, columns=USUAL, unit="ms"),
    Row("memory", "million", "1M nodes: resident memory", 6, unit="MB", once=True),
    Row("restart", "million", "1M nodes: restart of all three", 10, unit="ms"),
    Row("worst", "million", "1M nodes: worst request while loading", 10, unit="ms", once=True),
    Row("transactions", "wide", "Transactions of 10 sets, 30x32", work="transactions -k 1000", size=10),
    Row("multi-reads", "wide", "Multi-reads of 10 nodes, 30x32", work="multi-reads -k 1000", size=10),
    Row("list", "wide", "Listing 100,000 children", work="list -b 0", size=100_000, once=True),
    Row("fan-out", "wide", "Changes, each to 10,000 watchers", 2.5, work="fan-out", size=10_000, once=True),
    Row("recursive-watch", "wide", "1,000 changes to 30 recursive watches", work="recursive-watch -k 1000", size=1000),
    Row("lock", "wide", "Lock hand-overs, 10 contenders", 2.5, work="lock", size=10),
    Row("sessions", "wide", "Sessions opened and closed, 10 at a time", work="sessions", size=10),
    Row("ephemerals", "wide", "Sessions with 1,000 ephemerals, 10 at a time", work="ephemerals -c 10 -k 100", size=1000),
    Row("acl", "wide", "90% reads under ACLs of 10 entries", work="acl -k 1000", size=10),
    Row("deep", "wide", "90% reads, 50 levels down", work="deep -k 1000", size=50),
    Row("ttl-sweep", "sweeps", "Sweeping 100,000 TTL nodes", work="ttl-sweep", columns=BOTH, unit="ms", size=100_000),
    Row("container-sweep", "sweeps", "Sweeping 100,000 containers", work="container-sweep", columns=BOTH, unit="ms", size=100_000),
    Row("paced-writes", "paced", "Latency of writes, at 200/s", work="writes --rate 200 -k 1000", columns=BOTH, unit="ms"),
    Row("paced-mixed", "paced", "Latency of 90% reads, at 2,000/s", work="mixed --rate 2000 -k 1000", columns=BOTH, unit="ms"),
    *(
        Row(f"apart-{ms}-{role}", "apart", f"Servers {ms} ms apart: one write, on {article} {role}", work=LONE, columns=BOTH, unit="ms", round_trip_ms=ms)
        for ms in (1, 5, 40) for article, role in (("the", "leader"), ("a", "follower"))
    ),
    Row("apart-5-writes", "apart", "Servers 5 ms apart: writes, 30x32", work="writes -k 1000", columns=BOTH, round_trip_ms=5),
    Row("partitions", "kafka", "Kafka creates 2,000 partitions", columns=BOTH, unit="ms", size=2000),
    Row("five", "other", "Writes, 30x32, five servers", work="writes"),
    Row("tls", "other", "Writes, 30x32, clients over TLS", work="writes"),
    Row("secret", "other", "Writes, 30x32, peers with a secret", work="writes", columns=OURS),
    Row("cli", "other", "A command that reads one node", columns=BOTH, unit="ms"),
    Row("load", "million", "1M nodes: creates while loading", once=True),
    Row("catch-up", "million", "1M nodes: catching up an empty follower", unit="ms", once=True),
    Row("backup", "million", "1M nodes: backup", columns="zabra", unit="ms"),
    Row("du", "million", "1M nodes: `du`", work="du", columns="zabra", unit="ms"),
    Row("top", "million", "1M nodes: `top`, measuring for 10 ms", work="top --once -i 10ms", columns="zabra", unit="ms"),
    Row("session-list", "million", "1M nodes: `session list`", work="session list", columns="zabra", unit="ms"),
    Row("history", "million", "1M nodes: `history -r /`", work="history -r /", columns="zabra", unit="ms"),
    Row("takeover", "million", "1M nodes: taking over ZooKeeper's files", unit="ms", once=True),
    Row("far-1k", "far", "From 40 ms away: writes, 1 KiB, 1x1,000", work="writes -b 1024 -c 1 -i 1000 -k 100", columns=OURS),
    Row("far-1m", "far", "From 40 ms away: one write of 1 MB", work="writes -b 1000000 -c 1 -i 1 -k 1", columns=OURS, unit="ms"),
    Row("go-write", "go", "One write at a time", columns=GO_CLIENTS),
    Row("go-read", "go", "One local read at a time", work="-reads", columns=GO_CLIENTS),
    Row("go-writes", "go", "Writes from 64 goroutines", work="-goroutines 64", columns=GO_CLIENTS),
    Row("go-reads", "go", "Local reads from 64 goroutines", work="-goroutines 64 -reads", columns=GO_CLIENTS),
]}
GO = [row for row in ROWS.values() if row.group == "go"]
FAR = [row for row in ROWS.values() if row.group == "far"]
TARGETED = list(ROWS.values())[: list(ROWS).index("transactions")]
