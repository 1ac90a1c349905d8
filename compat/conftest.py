import pytest

from servers import Ensemble, ZooKeeper, wait_for


@pytest.fixture
def start_ensemble(tmp_path):
    """Starts three zabra servers, with further lines for their zoo.cfg."""
    started = []

    def start(*settings):
        started.append(Ensemble(tmp_path / f"ensemble{len(started)}", settings))
        return started[-1].start()

    yield start
    for ensemble in started:
        ensemble.stop()


@pytest.fixture
def ensemble(start_ensemble):
    return start_ensemble()


@pytest.fixture
def zookeeper(tmp_path):
    """One real ZooKeeper server."""
    server = ZooKeeper(tmp_path / "zookeeper")
    try:
        server.start()
        wait_for("ZooKeeper to serve", server.mode)
        yield server
    finally:
        server.kill()
