"""`zabra lock` on one path with each recipe of Curator, kazoo and ZooKeeper, in both orders."""

import json
import os
import re
import select
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from servers import PATIENCE_S, Ensemble, Server, classpath, wait_for

CLIENTS = Path(__file__).parent / "clients"
JARS = ["curator-client", "curator-framework", "curator-recipes", "guava"]
JARS += ["zookeeper-recipes-election", "zookeeper-recipes-lock"]
LOCK = "/lock"

# These lists are the table of recipes in docs/zookeeper.md.
KAZOO = ["kazoo Lock", "kazoo ReadLock", "kazoo WriteLock", "kazoo Election"]
SEE_OUR_TICKETS = ["curator InterProcessMutex", "curator LeaderSelector", "zookeeper WriteLock"]
MISS_OUR_TICKETS = ["curator readLock", "curator writeLock", "curator LeaderLatch", *KAZOO]
FAILS_ON_OUR_TICKETS = "zookeeper LeaderElectionSupport"

Contender = subprocess.Popen[str]


class Queue:
    """The contenders for one lock. Each prints `held` in its turn, and lets go when its input ends."""

    def __init__(self, server: Server, java_classpath: str) -> None:
        self.server, self.java_classpath = server, java_classpath
        self.zabra = [os.environ["ZABRA"], "--server", server.address, "--session-timeout", "40s"]
        self.contenders: list[Contender] = []

    def join(self, recipe: str, stderr: int | None = None) -> Contender:
        """Starts a contender, which is `zabra`, or a library followed by its recipe and settings."""
        library, *arguments = recipe.split()
        arguments = [self.server.address, LOCK, *arguments]
        if library == "zabra":
            command = [*self.zabra, "lock", LOCK, "--", "sh", "-c", "echo held; cat"]
        elif library == "kazoo":
            command = [sys.executable, str(CLIENTS / "contender.py"), *arguments]
        else:
            command = ["java", "-cp", self.java_classpath, "Contender", *arguments]
        pipe = subprocess.PIPE
        self.contenders.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=stderr, text=True))
        return self.contenders[-1]

    def ask(self, *arguments: str) -> str:
        return subprocess.check_output([*self.zabra, *arguments], text=True)

    def holder(self) -> str:
        """The path of the ticket that zabra takes to hold the lock."""
        return str(json.loads(self.ask("--json", "leader", LOCK))["ticket"])

    def watchers(self, ticket: str) -> int:
        found = re.search(rf"^{re.escape(ticket)}\n((?:\t.*\n)*)", self.server.word("wchp"), re.MULTILINE)
        return len(found[1].splitlines()) if found else 0


def has_printed(contender: Contender, patience_s: float) -> bool:
    assert contender.stdout
    return bool(select.select([contender.stdout], [], [], patience_s)[0])


def holding(contender: Contender) -> Contender:
    assert contender.stdout and has_printed(contender, PATIENCE_S), "its turn never came"
    assert contender.stdout.readline() == "held\n"
    return contender


def release(contender: Contender) -> None:
    contender.communicate(timeout=PATIENCE_S)
    assert contender.returncode == 0


@pytest.fixture(scope="module")
def java_classpath(tmp_path_factory: pytest.TempPathFactory) -> str:
    classes, jars = str(tmp_path_factory.mktemp("classes")), classpath(*JARS)
    # Debian's jars refer to optional jars and annotations that are not installed.
    lint = ["-Xlint:all,-path,-classfile", "-Werror"]
    subprocess.run(["javac", *lint, "-cp", jars, "-d", classes, CLIENTS / "Contender.java"], check=True)
    return f"{classes}:{jars}"


@pytest.fixture
def queue(ensemble: Ensemble, java_classpath: str) -> Iterator[Queue]:
    queue = Queue(ensemble.follower(), java_classpath)
    queue.ask("create", LOCK)
    yield queue
    for contender in queue.contenders:
        contender.kill()
        contender.wait()


@pytest.mark.parametrize("recipe", [*SEE_OUR_TICKETS, *MISS_OUR_TICKETS, FAILS_ON_OUR_TICKETS])
def test_zabra_waits_behind(queue: Queue, recipe: str) -> None:
    theirs = holding(queue.join(recipe))
    their_ticket = queue.holder()
    impatient = subprocess.run([*queue.zabra, "lock", "--wait", "500ms", LOCK, "--", "true"], check=False)
    assert impatient.returncode == 124

    ours = queue.join("zabra")
    wait_for("zabra to queue", lambda: len(queue.ask("ls", LOCK).split()) == 2)
    assert queue.holder() == their_ticket and not has_printed(ours, 0)
    release(theirs)
    release(holding(ours))


@pytest.mark.parametrize("recipe", [*SEE_OUR_TICKETS, *(f"{recipe} lock-" for recipe in KAZOO)])
def test_waits_between_two_of_zabra(queue: Queue, recipe: str) -> None:
    first = holding(queue.join("zabra"))
    ticket, theirs = queue.holder(), queue.join(recipe)
    wait_for("it to watch the ticket, as the holder does", lambda: queue.watchers(ticket) == 2)
    last = queue.join("zabra")
    wait_for("zabra to queue", lambda: len(queue.ask("ls", LOCK).split()) == 3)
    assert not has_printed(theirs, 0)

    release(first)
    holding(theirs)
    assert not has_printed(last, 0)
    release(theirs)
    release(holding(last))


@pytest.mark.parametrize("recipe", MISS_OUR_TICKETS)
def test_does_not_wait_behind_zabra(queue: Queue, recipe: str) -> None:
    holding(queue.join("zabra"))
    holding(queue.join(recipe))


def test_zookeepers_election_fails_behind_zabra(queue: Queue) -> None:
    holding(queue.join("zabra"))
    theirs = queue.join(FAILS_ON_OUR_TICKETS, stderr=subprocess.PIPE)
    output, errors = theirs.communicate(timeout=PATIENCE_S)
    assert output == "" and "NumberFormatException" in errors
