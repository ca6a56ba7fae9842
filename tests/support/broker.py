"""Apache Kafka on loopback, for tests, benchmarks and demos. Run this module for one in the foreground."""

import hashlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.services import missing

POM = Path(__file__).with_name("kafka-pom.xml")
# A small heap and the quick compiler only: the broker shares its cores with the workers under test.
JAVA = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
USER, PASSWORD = "shop", "loopback-only"
SETTINGS = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller_port}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:{port},SASL_SSL://127.0.0.1:{secure_port},CONTROLLER://127.0.0.1:{controller_port}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_ssl.plain.sasl.jaas.config=\
org.apache.kafka.common.security.plain.PlainLoginModule required user_{user}="{password}";
ssl.keystore.location={folder}/keys.p12
ssl.keystore.type=PKCS12
ssl.keystore.password={password}
log.dirs={folder}/data
log.cleaner.dedupe.buffer.size=8388608
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
"""


def missing_programs() -> list[str]:
    return missing("java", "keytool", "mvn")


def fetch_jars() -> Path:
    """The folder of Kafka's jars, which Maven fills on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "liftstream"
    jars = cache / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if not jars.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            fetched = Path(scratch, "jars")
            goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={fetched}"]
            subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", POM, *goal], check=True)
            if not jars.exists():  # Another test process may have been quicker.
                fetched.rename(jars)
    return jars


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Broker:
    """One KRaft node with a plain listener and a TLS and SASL one. Its data outlives `stop`."""

    def __init__(self, folder: Path, port: int | None = None) -> None:
        self.port, secure_port = port or free_port(), free_port()
        self.servers, self.secure_servers = f"127.0.0.1:{self.port}", f"127.0.0.1:{secure_port}"
        self.certificate = folder / "broker.pem"
        self._log = folder / "broker.log"
        self._settings = folder / "broker.properties"
        self._settings.write_text(
            SETTINGS.format(
                port=self.port,
                secure_port=secure_port,
                controller_port=free_port(),
                folder=folder,
                user=USER,
                password=PASSWORD,
            )
        )
        self._java = [*JAVA, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{fetch_jars()}/*"]
        keytool = ["keytool", "-keystore", folder / "keys.p12", "-storepass", PASSWORD]
        storage = [*self._java, "kafka.tools.StorageTool"]
        for command in (
            [*keytool, "-genkeypair", "-keyalg", "EC", "-dname", "CN=broker", "-ext", "san=ip:127.0.0.1"],
            [*keytool, "-exportcert", "-rfc", "-file", self.certificate],
            [*storage, "format", "--cluster-id", "liftstreamDevelopmentA", "--config", self._settings],
        ):
            subprocess.run(command, check=True, capture_output=True)

    def start(self) -> None:
        with self._log.open("a") as log:
            command = [*self._java, "kafka.Kafka", self._settings]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.2)
        raise RuntimeError(f"Kafka did not start:\n{self._log.read_text()[-2000:]}")

    def stop(self) -> None:
        """Kill the broker, as a crash would."""
        self.process.kill()
        self.process.wait()


@contextmanager
def running_broker(port: int | None = None) -> Iterator[Broker]:
    if absent := missing_programs():
        sys.exit(f"Kafka needs Java 17 and Maven; not found: {', '.join(absent)}")
    with tempfile.TemporaryDirectory(prefix="liftstream-kafka-") as folder:
        broker = Broker(Path(folder), port)
        try:
            broker.start()
            yield broker
        finally:
            broker.stop()


def main(port: int = 9092) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        sys.exit(f"Kafka cannot listen on port {port}: {error.strerror}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with running_broker(port) as broker:
            print(f"Kafka listens on {broker.servers}. Ctrl-C stops it and deletes its data.", flush=True)
            sys.exit(broker.process.wait())
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
