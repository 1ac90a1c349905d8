"""ZooKeeper's own shell and client libraries, Curator and zktop."""

import os
import pty
import re
import select
import subprocess
from pathlib import Path

from servers import classpath, wait_for
from wire import Client

CLIENTS = Path(__file__).parent / "clients"
BIN = "/usr/share/zookeeper/bin"


def shell(server, *commands, jvm_flags=""):
    """What zkCli.sh prints for these commands."""
    script = "".join(f"{command}\n" for command in (*commands, "quit"))
    environment = {**os.environ, "CLIENT_JVMFLAGS": jvm_flags}
    command = [f"{BIN}/zkCli.sh", "-server", server.address, "-waitforconnection"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, input=script, env=environment, text=True, check=False, **output).stdout


def assert_in_order(text, *parts):
    position = 0
    for part in parts:
        position = text.find(part, position)
        assert position >= 0, f"{part!r} is missing, or out of order, in:\n{text}"
        position += len(part)


def test_zkcli(start_ensemble):
    session = [
        ("create /app hello", "Created /app"),
        ("create -s -e /app/worker-", "Created /app/worker-0000000000"),
        ("create -c /app/box", "Created /app/box"),
        ("create -t 600000 /app/lease", "Created /app/lease"),
        ("set -s -v 0 /app world", "dataVersion = 1"),
        ("set -v 0 /app again", "version No is not valid : /app"),
        ("get /app", "world"),
        ("ls /app", "[box, lease, worker-0000000000]"),
        ("getEphemerals /app", "[/app/worker-0000000000]"),
        ("sync /app", "Sync is OK"),
        ("delete /app", "Node not empty: /app"),
        ("setquota -N 5 /app", ""),
        ("create /app/fifth", "Created /app/fifth"),
        ("create /app/sixth", "Quota has exceeded : /app"),
        ("listquota /app", "Output stat for /app count=5,bytes=5"),
        ("delquota /app", ""),
        ("create /app/sixth", "Created /app/sixth"),
        ("addauth digest ann:secret", ""),
        ("whoami", "digest: ann"),
        ("setAcl /app auth::cdrwa", ""),
        ("getAcl /app", "'digest,'ann:"),
        ("config", "version="),
        ("deleteall /app", ""),
        ("stat /app", "Node does not exist: /app"),
    ]
    commands, expected = zip(*session)
    assert_in_order(shell(start_ensemble("enforceQuota=true", "extendedTypesEnabled=true").follower(), *commands), *expected)


def test_the_java_client_logs_in_with_sasl(start_ensemble, tmp_path):
    module = "org.apache.zookeeper.server.auth.DigestLoginModule required"
    (tmp_path / "server.jaas").write_text(f'Server {{ {module} user_ann="secret"; }};')
    ensemble = start_ensemble(
        "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
        f"java.security.auth.login.config={tmp_path}/server.jaas",
    )

    def as_ann(password, *commands):
        (tmp_path / "client.jaas").write_text(f'Client {{ {module} username="ann" password="{password}"; }};')
        flags = f"-Djava.security.auth.login.config={tmp_path}/client.jaas"
        return shell(ensemble.leader(), *commands, jvm_flags=flags)

    output = as_ann("secret", "create /hers diary sasl:ann:cdrwa", "whoami", "get /hers")
    assert_in_order(output, "Created /hers", "sasl: ann", "diary")
    assert "Insufficient permission : /hers" in shell(ensemble.leader(), "get /hers")
    assert "diary" not in as_ann("wrong", "get /hers")


def test_zkserver_status(ensemble):
    status = subprocess.check_output([f"{BIN}/zkServer.sh", "status", ensemble.leader().config], text=True)
    assert "Mode: leader" in status


def run_killing_the_leader(ensemble, command):
    """Runs a client, which prints `kill` when it wants the leader dead and then waits for a line."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
        try:
            assert client.stdout.readline() == "kill\n"
            ensemble.leader().kill()
            assert client.communicate("\n")[0] == "ok\n"
            assert client.returncode == 0
        finally:
            client.kill()


def test_the_c_client(ensemble, tmp_path):
    program = tmp_path / "session"
    subprocess.run(["gcc", "-Wall", "-DTHREADED", "-o", program, CLIENTS / "session.c", "-lzookeeper_mt"], check=True)
    run_killing_the_leader(ensemble, [program, ensemble.follower().address])


def test_curator(ensemble):
    jars = classpath("curator-client", "curator-framework", "curator-recipes", "guava")
    run_killing_the_leader(ensemble, ["java", "-cp", jars, CLIENTS / "Recipes.java", ensemble.hosts])


def test_zktop(ensemble):
    client = Client(ensemble.follower())
    rows = [rf"{server.port} {server.mode()[0].upper()}" for server in ensemble.servers]
    wanted = [*rows, rf"127\.0\.0\.1\D.*{client.socket.getsockname()[1]}", r"nodecount:4"]
    terminal, device = pty.openpty()
    # This terminal type has no way to repeat a character, so the text arrives as it is shown.
    environment = {**os.environ, "TERM": "linux", "LINES": "24", "COLUMNS": "100"}
    command = ["zktop", "--servers", ensemble.hosts]
    zktop = subprocess.Popen(command, stdin=device, stdout=device, env=environment)
    screen = ""

    def shows_everything():
        nonlocal screen
        client.ping()
        assert zktop.poll() is None
        while select.select([terminal], [], [], 0)[0]:
            screen += os.read(terminal, 65536).decode()
        return all(re.search(pattern, screen) for pattern in wanted)

    try:
        wait_for(f"zktop to show {wanted}", shows_everything)
    finally:
        print(repr(screen))
        zktop.kill()
        zktop.wait()
