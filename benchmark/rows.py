"""What is measured, and how much better than ZooKeeper zabra should be at it."""

from dataclasses import dataclass

# A figure is in one of these columns: a rival, or zabra through one of its three interfaces.
DRIVERS = {"zookeeper": "zookeeper", "etcd": "etcd", "zabra": "zookeeper", "stream": "stream", "unary": "unary"}
USUAL, WITH_ETCD, WIDE = "zookeeper zabra stream", " ".join(DRIVERS), "zookeeper zabra stream unary"


@dataclass
class Row:
    name: str
    group: str
    title: str
    target: float = 2  # How many times better than ZooKeeper zabra should be.
    work: str = ""  # The arguments of `zabra bench`.
    columns: str = WIDE
    unit: str = "/s"
    size: int = 0
    once: bool = False  # It takes too long to prepare to be repeated.
    lower_p99: bool = False


ROWS = {row.name: row for row in [
    Row("writes", "throughput", "Writes, 100 B, 30x32", 10, "writes", WITH_ETCD, lower_p99=True),
    Row("create-delete", "throughput", "Create, then delete, 30x32", 10, "create-delete", USUAL, lower_p99=True),
    Row("writes-150", "throughput", "Writes, 100 B, 150x1", 3, "writes -c 150 -i 1", WITH_ETCD),
    Row("writes-1k", "throughput", "Writes, 1 KiB, 30x32", 3, "writes -b 1024", USUAL),
    Row("writes-100k", "throughput", "Writes, 100 KiB, 6x4, 100 keys", 2, "writes -b 102400 -c 6 -i 4 -k 100", USUAL),
    Row("one-writer", "throughput", "One writer, 1x1", 2, "writes -c 1 -i 1", USUAL),
    Row("reads", "throughput", "Reads, 30x32", 15, "reads", WITH_ETCD),
    Row("mixed", "throughput", "90% reads, 30x32", 15, "mixed", USUAL),
    Row("reads-150", "throughput", "Reads, 150x1", 1.6, "reads -c 150 -i 1", WITH_ETCD),
    Row("kill", "failover", "Gap after kill -9 of the leader", 10, columns=USUAL, unit="ms"),
    Row("freeze", "failover", "Gap after the leader freezes", 20, columns=USUAL, unit="ms"),
    Row("memory", "million", "1M nodes: resident memory, default JVM heap", 4, unit="MB", once=True),
    Row("restart", "million", "1M nodes: restart of all three", 5, unit="ms"),
    Row("worst", "million", "1M nodes: worst request while loading", 5, unit="ms", once=True),
    Row("transactions", "wide", "Transactions of 10 sets, 30x32", work="transactions -k 1000", size=10),
    Row("list", "wide", "Listing 100,000 children", work="list -b 0", size=100_000, once=True),
    Row("fan-out", "wide", "Changes, each to 10,000 watchers", work="fan-out", size=10_000, once=True),
    Row("recursive-watch", "wide", "1,000 changes to 30 recursive watches", work="recursive-watch -k 1000", size=1000),
    Row("lock", "wide", "Lock hand-overs, 10 contenders", work="lock", size=10),
    Row("sessions", "wide", "Sessions opened and closed, 10 at a time", work="sessions", size=10),
    Row("ephemerals", "wide", "Sessions with 1,000 ephemerals, 10 at a time", work="ephemerals -c 10 -k 100", size=1000),
    Row("acl", "wide", "90% reads under ACLs of 10 entries", work="acl -k 1000", size=10),
    Row("deep", "wide", "90% reads, 50 levels down", work="deep -k 1000", size=50),
    Row("five", "other", "Writes, 30x32, five servers", work="writes"),
    Row("tls", "other", "Writes, 30x32, clients over TLS", work="writes"),
    Row("cli", "other", "A command that reads one node", unit="ms"),
    Row("load", "million", "1M nodes: creates while loading", once=True),
    Row("catch-up", "million", "1M nodes: catching up an empty follower", unit="ms", once=True),
    Row("backup", "million", "1M nodes: backup", unit="ms"),
    Row("takeover", "million", "1M nodes: taking over ZooKeeper's files", unit="ms", once=True),
]}
TARGETED = list(ROWS.values())[: list(ROWS).index("transactions")]
