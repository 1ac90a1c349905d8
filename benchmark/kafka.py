"""A Kafka broker in ZooKeeper mode, and a client that times how long it takes to create partitions."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ensembles import CLIENT_PORT, Ensemble, execute

from jvm import compiled, java, resolve

VERSION = "3.9.2"
BROKER_PORT = CLIENT_PORT + 9


def client() -> str:
    """The class path of CreatePartitions."""
    jars = resolve(f"org.apache.kafka:kafka-clients:{VERSION}")
    return compiled(jars, Path(__file__).with_name("CreatePartitions.java"))


def programs() -> tuple[str, str]:
    """The class paths of the broker and of the client. It fetches and compiles them if need be."""
    return resolve(f"org.apache.kafka:kafka_2.13:{VERSION}", "org.slf4j:slf4j-simple:1.7.36"), client()


@contextmanager
def broker(ensemble: Ensemble) -> Iterator[str]:
    """Starts one that keeps its metadata in the ensemble, and gives its address."""
    address, file = ensemble.addresses([0], BROKER_PORT), ensemble.directory / "kafka.properties"
    settings = {
        "listeners": f"PLAINTEXT://{address}",
        "log.dirs": ensemble.directory / "kafka",
        "zookeeper.connect": ensemble.addresses(ensemble.roles()[1][:1]),
    }
    file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    command = ["java", "-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", programs()[0], "kafka.Kafka"]
    with (
        (ensemble.directory / "kafka.log").open("w") as log,
        subprocess.Popen([*command, file], stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            yield address
        finally:
            process.kill()


def create_partitions(address: str, count: int) -> float:
    """The milliseconds until they all serve."""
    return float(execute(java(client(), "CreatePartitions", address, count)))
