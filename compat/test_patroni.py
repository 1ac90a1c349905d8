"""Patroni keeps a two-node PostgreSQL available, with zabra as its store."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import psycopg2
import pytest
from kazoo.client import KazooClient
from kazoo.retry import KazooRetry

from servers import HOST, free_port, wait_for

# The least that Patroni allows: it is how long a dead primary's session keeps the leader key.
TTL_S = 20


class Database:
    """One PostgreSQL, and the Patroni that runs it."""

    def __init__(self, directory, name, ensemble):
        self.name, self.port, self.data, self.patroni = name, free_port(), directory / name, None
        self.config = directory / f"{name}.yml"
        api, address = f"{HOST}:{free_port()}", f"{HOST}:{self.port}"
        settings = {
            "scope": "shop",
            "name": name,
            "zookeeper": {"hosts": ensemble.hosts.split(",")},
            "restapi": {"listen": api, "connect_address": api},
            "watchdog": {"mode": "off"},
            "bootstrap": {
                "dcs": {"ttl": TTL_S, "loop_wait": 1, "retry_timeout": 9},
                "initdb": ["no-sync", {"locale": "C"}],
            },
            "postgresql": {
                "listen": address,
                "connect_address": address,
                "data_dir": str(self.data),
                "bin_dir": str(max(Path("/usr/lib/postgresql").glob("*/bin"))),
                "pgpass": str(directory / f"{name}.pgpass"),
                "authentication": {"superuser": {"username": "postgres"}, "replication": {"username": "copy"}},
                "pg_hba": ["host all all 127.0.0.0/8 trust", "host replication all 127.0.0.0/8 trust"],
                "parameters": {"unix_socket_directories": "", "fsync": "off"},
                "basebackup": {"checkpoint": "fast"},
            },
        }
        self.config.write_text(json.dumps(settings))

    def start(self):
        user = "postgres" if os.geteuid() == 0 else None
        command = [Path(sys.executable).with_name("patroni"), self.config]
        self.patroni = subprocess.Popen(command, user=user, cwd=self.config.parent)

    def crash(self):
        """Ends both programs with no goodbye, as a power cut would."""
        if self.patroni:
            self.patroni.kill()
            self.patroni.wait()
            self.patroni = None
            with suppress(FileNotFoundError, ProcessLookupError):
                os.kill(int((self.data / "postmaster.pid").read_text().split()[0]), signal.SIGQUIT)

    def query(self, sql):
        """The first value of each row, or None if the database refuses."""
        with suppress(psycopg2.Error), closing(psycopg2.connect(host=HOST, port=self.port, user="postgres")) as db:
            db.autocommit = True
            cursor = db.cursor()
            cursor.execute(sql)
            return [row[0] for row in cursor]

    def is_primary(self):
        return self.query("select pg_is_in_recovery()") == [False]

    def orders(self):
        return self.query("select id from orders order by id")

    def order(self, number):
        assert self.query(f"insert into orders values ({number}) returning id") == [number]


@pytest.fixture
def databases(ensemble):
    directory = Path(tempfile.mkdtemp())
    if os.geteuid() == 0:
        shutil.chown(directory, "postgres")
    pair = [Database(directory, name, ensemble) for name in ("first", "second")]
    yield pair
    for database in pair:
        database.crash()
    shutil.rmtree(directory, ignore_errors=True)


@pytest.fixture
def leader_key(ensemble):
    """Reads who holds Patroni's leader key, and the zxid at which they took it."""
    client = KazooClient(ensemble.hosts, timeout=40)
    client.start(timeout=60)

    def read():
        name, stat = KazooRetry(max_tries=-1, deadline=60)(client.get, "/service/shop/leader")
        return name.decode(), stat.czxid

    yield read
    client.stop()


def test_patroni_fails_over(ensemble, databases, leader_key):
    first, second = databases
    first.start()
    wait_for("the first database to be the primary", first.is_primary)
    second.start()
    assert first.query("create table orders (id int); select 1")
    first.order(1)
    wait_for("the second to replicate", lambda: second.orders() == [1])

    # Our elections must not cost the primary its session.
    held = leader_key()
    assert held[0] == "first"
    for number in (2, 3):
        ensemble.leader().kill()
        ensemble.leader()
        ensemble.start()
        first.order(number)
    wait_for("the second to catch up", lambda: second.orders() == [1, 2, 3])
    assert leader_key() == held and not second.is_primary()

    # The primary dies, with our ensemble whole.
    first.crash()
    wait_for("the second to take over", second.is_primary)
    assert leader_key()[0] == "second"
    second.order(4)
    first.start()
    wait_for("the first to follow", lambda: first.orders() == [1, 2, 3, 4])

    # The primary and our leader die together.
    second.crash()
    ensemble.leader().kill()
    wait_for("the first to take over", first.is_primary)
    assert leader_key()[0] == "first"
    first.order(5)
    assert first.orders() == [1, 2, 3, 4, 5]
