"""A real single-node Kafka broker on loopback, and Flink's connector, both fetched by Maven.

Both run on the Java of the `PATH`, since `JAVA_HOME` may be an old one for an old Flink.
"""

import contextlib
import fcntl
import itertools
import os
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path

from harness import free_ports, wait_until
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import NewPartitions, NewTopic
from pyflink.version import __version__ as flink_version

JARS = Path(__file__).parents[2] / "build/jars"
BROKER = "org.apache.kafka:kafka_2.13:4.1.1"
CONNECTOR = "org.apache.flink:flink-sql-connector-kafka:" + {"1.17": "3.0.0-1.17", "1.18": "3.0.1-1.18"}.get(
    flink_version[:4], "3.2.0-1.19" if flink_version.startswith("1.") else "5.0.0-2.2"
)
POM = """<project><modelVersion>4.0.0</modelVersion><groupId>tests</groupId><artifactId>jars</artifactId>
<version>1</version><dependencies><dependency><groupId>{}</groupId><artifactId>{}</artifactId>
<version>{}</version></dependency></dependencies></project>"""


def can_be_fetched():
    return bool(shutil.which("mvn"))


def fetched(coordinates, with_dependencies):
    """The folder of its jars."""
    folder = JARS / coordinates.replace(":", "-")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            (folder / "pom.xml").write_text(POM.format(*coordinates.split(":")))
            goal = (
                ["dependency:copy-dependencies"]
                if with_dependencies
                else ["dependency:copy", f"-Dartifact={coordinates}"]
            )
            variables = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"}
            command = ["mvn", "-q", "-B", *goal, "-DoutputDirectory=."]
            subprocess.run(command, cwd=folder, env=variables, check=True, timeout=280)
            (folder / "done").touch()
    return folder


def connector_jar():
    return next(fetched(CONNECTOR, with_dependencies=False).glob("*.jar"))


class Broker:
    def __init__(self, servers):
        self.servers = servers
        self.admin = KafkaAdminClient(bootstrap_servers=servers)
        self.producer = KafkaProducer(bootstrap_servers=servers, linger_ms=20)

    def create(self, topic, partitions):
        self.admin.create_topics([NewTopic(topic, partitions, 1)])

    def grow(self, topic, partitions):
        self.admin.create_partitions({topic: NewPartitions(partitions)})
        self.producer.close()  # It would not learn of them for minutes.
        self.producer = KafkaProducer(bootstrap_servers=self.servers, linger_ms=20)

    def read(self, topic, count):
        """The first texts of its first partition."""
        with contextlib.closing(KafkaConsumer(bootstrap_servers=self.servers)) as reader:
            reader.assign([TopicPartition(topic, 0)])
            reader.seek_to_beginning()
            return [record.value.decode() for record in itertools.islice(reader, count)]

    def close(self):
        self.admin.close()
        self.producer.close()

    def groups(self):
        return self.admin.list_groups()

    def send(self, topic, records):
        """Each record is a partition and a text."""
        sent = [self.producer.send(topic, text.encode(), partition=partition) for partition, text in records]
        self.producer.flush()
        assert all(each.succeeded() for each in sent)


@contextlib.contextmanager
def running_broker(folder):
    port, controller = free_ports(2)
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "log.dirs": folder / "data",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "log.cleaner.enable": "false",
    }
    (folder / "server.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    flags = os.environ.get("JVM_ARGS", "").split()
    java = ["java", "-Xmx512m", *flags, "-cp", fetched(BROKER, with_dependencies=True) / "*"]
    storage = ["kafka.tools.StorageTool", "format", "-t", "cGFuZGEtdGVzdHMtMDAwMQ", "-c", "server.properties"]
    subprocess.run([*java, *storage], cwd=folder, check=True, capture_output=True, timeout=120)

    def listens():
        assert server.poll() is None, (folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            [*java, "kafka.Kafka", "server.properties"], cwd=folder, stdout=log, stderr=log
        ) as server,
    ):
        try:
            wait_until(listens)
            with contextlib.closing(Broker(f"127.0.0.1:{port}")) as broker:
                yield broker
        finally:
            server.kill()


class Feed:
    """Sends `rate` records a second, which may change. `record` gives a number's partition and text."""

    def __init__(self, broker, topic, record, rate):
        self.rate, self.sent = rate, 0
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._send, args=(broker, topic, record))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def _send(self, broker, topic, record):
        then, due = time.monotonic(), 0
        while not self._stopped.wait(0.1):
            due += self.rate * (-then + (then := time.monotonic()))
            for number in range(self.sent, int(due)):
                partition, text = record(number)
                broker.producer.send(topic, text.encode(), partition=partition)
            self.sent = int(due)
        broker.producer.flush()
