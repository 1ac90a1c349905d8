"""Servers of zabra, ZooKeeper and etcd, on loopback with their default settings."""

import http.client
import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rows import DRIVERS

sys.path.append(str(Path(__file__).resolve().parent.parent / "compat"))
from jvm import CACHE, resolve
from servers import REFERENCE, zookeeper_jars

CLIENT_PORT, PEER_PORT, ELECTION_PORT, SECURE_PORT = 21810, 21820, 21830, 21840
# Ensembles that run at the same time have ports this far apart.
PORT_STEP = 100
PATIENCE_S = 300
ETCD_MODULE, ETCD_VERSION = "go.etcd.io/etcd/server/v3", "v3.7.4"


class Failure(Exception):
    """A row has no figure. The others are still measured."""


def execute(command, timeout=PATIENCE_S):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout)
    if done.returncode != 0:
        raise Failure(f"{' '.join(map(str, command))}: {done.stderr.strip()}")
    return done.stdout


def milliseconds(action):
    start = time.monotonic()
    action()
    return {"value": (time.monotonic() - start) * 1000}


class Ensemble:
    """The servers of one system. They live for a `with` block."""

    warm_up_s = 3

    def __init__(self, options, directory, size=3, port_offset=0):
        self.options, self.directory, self.ids, self.processes = options, directory, range(1, size + 1), {}
        self.port_offset = port_offset
        self.settings = lambda server: {}

    def __enter__(self):
        for server in self.ids:
            # Otherwise the load could go to somebody else's server.
            socket.create_server((self.options.host, self.port(server))).close()
        return self

    def __exit__(self, *_):
        self.kill(*self.processes)

    def data(self, server):
        return self.directory / f"data-{server}"

    def port(self, server, base=CLIENT_PORT):
        return base + self.port_offset + server

    def addresses(self, servers=None, port=CLIENT_PORT):
        return ",".join(f"{self.options.host}:{self.port(server, port)}" for server in servers or self.ids)

    def start(self, *servers, nodes=0):
        """Starts them, and waits until all the servers serve at least this many nodes."""
        for server in servers:
            self.data(server).mkdir(parents=True, exist_ok=True)
            with open(self.directory / f"{self.name}-{server}.log", "a") as log:
                self.processes[server] = subprocess.Popen(self.command(server), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.wait_until("the servers to serve", lambda: all(self.serves(server, nodes) for server in self.ids))

    def kill(self, *servers):
        processes = [self.processes.pop(server) for server in servers]
        for process in processes:
            process.kill()
        for process in processes:
            process.wait()

    def wait_until(self, what, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            if time.monotonic() > deadline or any(process.poll() is not None for process in self.processes.values()):
                raise Failure(f"gave up waiting for {what}")
            time.sleep(0.01)

    def bench_command(self, column, arguments, servers=None):
        # ZooKeeper's protocol has only local reads, and the Rust client is compared with that.
        local = ["--local"] if column == "stream" else []
        return [self.options.zabra, "--server", servers or self.addresses(), "--json", *local, "bench", "-d", DRIVERS[column], *arguments]

    def bench(self, column, arguments, servers=None, timeout=PATIENCE_S):
        return json.loads(execute(self.bench_command(column, arguments, servers), timeout))

    def warm_up(self, more=(), servers=None, only=None):
        """With every kind of work, or for half as long with only one."""
        works, seconds = ([only], self.warm_up_s / 2) if only else (self.warming, self.warm_up_s)
        each_ms = 50 if self.options.quick else int(seconds * 1000 / len(works))
        execute(self.bench_command(self.name, [*works, *more, "-t", f"{each_ms}ms", "-w", "0s", "-k", "1000", "-s", "10"], servers))

    def roles(self):
        """The leader, and the others."""
        leaders = [server for server in self.ids if self.leads(server)]
        if len(leaders) != 1:
            raise Failure("no one server leads")
        return leaders[0], [server for server in self.ids if server not in leaders]


class Zab(Ensemble):
    """zabra and ZooKeeper take the same configuration, and answer the same `srvr`."""

    warming = "create-delete transactions multi-reads recursive-watch lock sessions acl list reads mixed writes".split()

    def config(self, server):
        host, data = self.options.host, self.data(server)
        (data / "myid").write_text(f"{server}\n")
        settings = {
            "dataDir": data, "clientPort": self.port(server), "clientPortAddress": host, "maxClientCnxns": 0,
            "tickTime": 2000, "initLimit": 10, "syncLimit": 5, "admin.enableServer": "false", "extendedTypesEnabled": "true",
            **{f"server.{member}": f"{self.addresses([member], PEER_PORT)}:{self.port(member, ELECTION_PORT)}" for member in self.ids},
            **self.settings(server),
        }
        file = self.directory / f"zoo-{server}.cfg"
        file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return file

    def lines_through(self, relays):
        """The `server.N` lines that send peers to these addresses."""
        return {f"server.{member}": f"{relay}:{self.port(member, ELECTION_PORT)}" for member, relay in relays.items()}

    def word(self, server, word):
        try:
            with socket.create_connection((self.options.host, self.port(server)), timeout=5) as connection:
                connection.sendall(word)
                return dict(re.findall(r"^(.+?)(?:: |\t)(.*)$", connection.makefile().read(), re.MULTILINE))
        except OSError:
            return {}

    def srvr(self, server):
        return self.word(server, b"srvr")

    def serves(self, server, nodes):
        answer = self.srvr(server)
        return answer.get("Mode") in ("leader", "follower") and int(answer["Node count"]) >= nodes

    def leads(self, server):
        return self.srvr(server).get("Mode") == "leader"

    def zxid(self, server):
        return int(self.srvr(server).get("Zxid", "0"), 16)

    def resident_megabytes(self):
        """Of the largest server."""
        statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in self.processes.values())
        return max(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) for status in statuses) * 1024 / 1e6


class Zabra(Zab):
    name, columns = "zabra", ["zabra", "stream", "unary"]
    password = os.urandom(16).hex()

    def __init__(self, options, directory, size=3, port_offset=0):
        super().__init__(options, directory, size, port_offset)
        self.digest = execute([options.zabra, "digest", f"admin:{self.password}"]).strip()

    def command(self, server):
        return [self.options.zabra, "serve", "--config", self.config(server), "--set", f"superDigest={self.digest}"]

    def relayed(self, server, relays):
        """A server tells its peers the address in its own line, so that must be its relay's too."""
        return {**self.lines_through(relays), "peer.listenAddress": self.addresses([server], PEER_PORT)}

    def read_one_node(self):
        execute([self.options.zabra, "--server", self.addresses(), "get", "/zookeeper"])


class ZooKeeper(Zab):
    name, columns = "zookeeper", ["zookeeper"]
    # The JVM compiles as it runs.
    warm_up_s = 30

    @staticmethod
    def program():
        """Fetches it if need be. Its command line needs one more jar than its server."""
        jars = f"{zookeeper_jars(REFERENCE)}:{resolve('commons-cli:commons-cli:1.5.0')}"
        return ["java", "-Xmx3g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", jars]

    def command(self, server):
        # It looks for due nodes as often as zabra does, and does not pause between their deletions.
        sweeps = ["-Dznode.container.checkIntervalMs=1000", "-Dznode.container.maxPerMinute=1000000000"]
        return [*self.program(), *sweeps, "org.apache.zookeeper.server.quorum.QuorumPeerMain", self.config(server)]

    def relayed(self, server, relays):
        """A server listens at the address in its own line."""
        return self.lines_through({member: relay for member, relay in relays.items() if member != server})

    def read_one_node(self):
        execute([*self.program(), "org.apache.zookeeper.ZooKeeperMain", "-server", self.addresses(), "get", "/zookeeper"])


class Etcd(Ensemble):
    name, columns, warming = "etcd", ["etcd"], ["mixed"]

    @staticmethod
    def program():
        """Builds it if need be. `go install` refuses a module that has `replace` lines, so an empty module requires it."""
        binary = CACHE / f"etcd-{ETCD_VERSION}"
        if not binary.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=CACHE) as module:
                for step in ("mod init scratch", f"get {ETCD_MODULE}@{ETCD_VERSION}", f"build -o etcd {ETCD_MODULE}"):
                    subprocess.run(["go", *step.split()], cwd=module, check=True)
                Path(module, "etcd").replace(binary)
        return [binary]

    def command(self, server):
        client, peer = (f"http://{self.addresses([server], port)}" for port in (CLIENT_PORT, PEER_PORT))
        cluster = ",".join(f"e{member}=http://{self.addresses([member], PEER_PORT)}" for member in self.ids)
        return [
            *self.program(), "--name", f"e{server}", "--data-dir", self.data(server) / "etcd", "--initial-cluster", cluster,
            "--listen-client-urls", client, "--advertise-client-urls", client,
            "--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--logger", "zap", "--log-level", "error",
        ]

    def serves(self, server, _nodes):
        return bool(self.page(server, "/health"))

    def leads(self, server):
        return b"\netcd_server_is_leader 1\n" in self.page(server, "/metrics")

    def page(self, server, path):
        """It is empty unless the server answers with success."""
        connection = http.client.HTTPConnection(self.options.host, self.port(server), timeout=5)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read() if response.status == 200 else b""
        except (OSError, http.client.HTTPException):
            return b""
        finally:
            connection.close()


SYSTEMS = {system.name: system for system in (Zabra, ZooKeeper, Etcd)}


def add_options(parser):
    """Those that every ensemble needs."""
    parser.add_argument("zabra", type=lambda path: Path(path).resolve(), help="the zabra binary")
    parser.add_argument("--quick", action="store_true", help="short, small, cold runs, which show only that it all works")
    parser.add_argument("--directory", default="/var/tmp", help="for the servers' data, on a real disk; by default %(default)s")
    parser.add_argument("--host", default="127.0.0.1", help=f"the loopback address, whose ports {CLIENT_PORT}-{SECURE_PORT + 2 * PORT_STEP + 5} are used")


def prepare(parser):
    """Gives the options, and readies this process to start servers."""
    options = parser.parse_args()
    if not options.zabra.is_file():
        parser.error(f"{options.zabra} does not exist; `cargo build --release` makes it")
    if not re.fullmatch(r"127(\.\d+){3}", options.host):
        parser.error("--host must be in 127.0.0.0/8")
    # Every system runs with its defaults.
    for name in [name for name in os.environ if name.startswith(("ZABRA_", "ETCD_"))]:
        del os.environ[name]
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # Leaving by an exception ends the servers.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    return options
