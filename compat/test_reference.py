"""Suites that are kept outside this repository, and run only where it has them as neighbours."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

REFERENCE = Path(__file__).resolve().parents[2] / "shared/zookeeper"
pytestmark = pytest.mark.skipif(not REFERENCE.is_dir(), reason="the reference suites are not here")


def without_quirks(lines):
    return [line for line in lines.splitlines() if not line.startswith("quirk.")]


@pytest.mark.parametrize("role", ["leader", "follower"])
def test_the_probe_sees_what_it_saw_of_zookeeper(ensemble, role):
    server = getattr(ensemble, role)()
    seen = subprocess.check_output([sys.executable, REFERENCE / "probe.py", server.address], text=True)
    assert without_quirks(seen) == without_quirks((REFERENCE / "probe.expected").read_text())


def test_kazoos_own_suite_passes():
    subprocess.run([REFERENCE / "run-kazoo", os.environ["ZABRA"]], check=True)
