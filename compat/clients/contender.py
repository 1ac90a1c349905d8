"""Takes a lock, prints "held", and keeps it until its input ends.

Usage: contender.py HOSTS PATH RECIPE [EXTRA_LOCK_PATTERN...]
"""

import sys

from kazoo.client import KazooClient


def hold() -> None:
    print("held", flush=True)
    sys.stdin.read()


def main(hosts: str, path: str, recipe: str, *patterns: str) -> None:
    client = KazooClient(hosts, timeout=40)
    client.start(timeout=120)
    if recipe == "Election":
        election = client.Election(path)
        election.lock = client.Lock(path, extra_lock_patterns=patterns)
        election.run(hold)
    else:
        with getattr(client, recipe)(path, extra_lock_patterns=patterns):
            hold()
    client.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
