"""Throughput and latency on Apache Kafka, exactly once, beside Quix Streams and a bare transactional echo."""

import argparse
import gc
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import orjson
from confluent_kafka import Producer

from benchmarks.speed.bench import Result
from benchmarks.speed.workload import CUSTOMERS, STANDARD, WARM_UP_ROUNDS, capped_config, stream
from benchmarks.tables import print_table
from engine.demo.shop import Event
from engine.demo.world import World
from engine.runtime.kafka.deployment import KafkaDeployment
from tests.support.broker import running_broker
from tests.support.kafka_site import Site
from tests.support.waiting import wait_until

QUIX = [Path(sys.prefix, "quix/bin/python"), Path(__file__).with_name("quix_counter.py")]
ECHO = [sys.executable, "-m", "benchmarks.kafka.echo"]
THROUGHPUT_TARGETS = {"kafka-python": 1, "confluent-kafka": 2}
PARTITIONS, TIMED_EVENTS = 2, 300_000
TRIGGERS_PER_SECOND, WARM_UP_TRIGGERS, TIMED_TRIGGERS = 1000, 1000, 6000
HEARTBEAT = b'{"type": "heartbeat", "time": 0}'


class KafkaBench:
    """One deployment that has read the warm-up rounds and refined a model. Each row reads on from there."""

    def __init__(self, site: Site, events: Iterator[Event], scale: float) -> None:
        self.site, self.events, self.scale = site, events, scale

    def take(self, count: float) -> list[Event]:
        return list(itertools.islice(self.events, round(count)))

    def twin(self, name: str, library: str = "confluent-kafka") -> Site:
        """Empty topics like the deployment's, for a peer."""
        settings = self.site.cluster.settings
        tables, servers = {"actions": {"email": {}}}, settings.bootstrap_servers
        return Site(self.site.folder, servers, name, tables, partitions=PARTITIONS, client=library)

    def start_worker(self, library: str) -> subprocess.Popen[bytes]:
        self.site.configure(kafka=self.site.config.source["kafka"] | {"client": library})
        process: subprocess.Popen[bytes] = self.site.start_worker("--no-refine").process
        return process


@contextmanager
def running(process: subprocess.Popen[bytes]) -> Iterator[subprocess.Popen[bytes]]:
    with process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGCONT)
            process.terminate()


def cpu_when_drained(site: Site, process: subprocess.Popen[bytes]) -> float:
    """The process's CPU-seconds so far, once it has committed every event."""
    wait_until(lambda: process.poll() is not None or site.drained(), patience=900, pause=0.2)
    if process.returncode is not None:
        raise RuntimeError(f"{process.args} ended with status {process.returncode}")
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def events_per_cpu_second(site: Site, events: list[Event], process: subprocess.Popen[bytes]) -> float:
    """The first tenth pays for starting and restoring. The process is frozen while the rest piles up."""
    first = len(events) // 10
    with running(process):
        site.send(events[:first])
        before = cpu_when_drained(site, process)
        process.send_signal(signal.SIGSTOP)
        site.send(events[first:])
        process.send_signal(signal.SIGCONT)
        return (len(events) - first) / (cpu_when_drained(site, process) - before)


def throughput(bench: KafkaBench, model: str) -> Iterator[Result]:
    runs = {library: bench.take(bench.scale * TIMED_EVENTS) for library in THROUGHPUT_TARGETS}
    with closing(bench.twin("quix")) as twin:
        names = [twin.cluster.settings.bootstrap_servers, "quix", "quix.events", "quix.decisions"]
        command = [*QUIX, *names, twin.folder / "quix"]
        peer = events_per_cpu_second(twin, runs["kafka-python"], subprocess.Popen(command))
    for library, target in THROUGHPUT_TARGETS.items():
        ours = events_per_cpu_second(bench.site, runs[library], bench.start_worker(library))
        path = f"Kafka with {library}, events per worker CPU-second, {model}"
        yield Result(path, f"{ours:,.0f}", f"Quix Streams counter: {peer:,.0f}", ours / peer, at_least=target)


def p99_seconds(site: Site, events: list[Event], halfway: Callable[[], object] = lambda: None) -> float:
    """From when each trigger was due to be sent until a `read_committed` consumer has its answer."""
    settings = site.cluster.settings
    # A request for each event would load the broker more than either contender does.
    producer = Producer({"bootstrap.servers": settings.bootstrap_servers, "linger.ms": 2})
    # Neither the sender's first connection nor a sweep of this process's heap is the contender's delay.
    producer.produce(settings.input_topics[0], HEARTBEAT, partition=0)
    producer.flush()
    gc.freeze()
    triggers = [event["id"] for event in events if event["type"] == "trigger"]
    number_of, answered = {name: number for number, name in enumerate(triggers)}, np.zeros(len(triggers))
    due = time.perf_counter() + 0.5 + np.arange(len(triggers)) / TRIGGERS_PER_SECOND

    def send() -> None:
        for event in events:
            if event["type"] == "trigger":
                time.sleep(max(0.0, due[number_of[event["id"]]] - time.perf_counter()))
            customer = event["customer_id"]
            producer.produce(settings.input_topics[0], orjson.dumps(event), customer, site.home(customer))
        producer.flush()

    def receive() -> bool:
        answers, now = site.new_decisions(), time.perf_counter()
        names = (answer.get("id") or answer.get("trigger_id") for answer in answers)
        answered[[number_of[name] for name in names if name in number_of]] = now
        return bool(answered.all())

    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        threading.Timer(due[len(due) // 2] - time.perf_counter(), halfway).start()
        wait_until(receive, pause=0)
        sending.result()
    return float(np.quantile(answered - due, 0.99))


def latency(bench: KafkaBench, deployment: KafkaDeployment, library: str) -> Iterator[Result]:
    warm_up, steady, swapping = (bench.take(n) for n in (WARM_UP_TRIGGERS, TIMED_TRIGGERS, TIMED_TRIGGERS))
    twin = bench.twin(f"echo-{library}", library)
    with closing(twin), running(subprocess.Popen([*ECHO, twin.config_path])):
        p99_seconds(twin, warm_up)
        floor = p99_seconds(twin, steady)
    bench.site.skip_decisions()
    process, worker = bench.start_worker(library), bench.site.workers[-1]
    bench.site.wait_for_group([worker])
    p99_seconds(bench.site, warm_up)
    ours = {"": p99_seconds(bench.site, steady)}
    if deployment.models().wanted:
        deployment.pin(0)
        wait_until(lambda: worker.metric("liftstream_model_version") == 0)
        ours[", during a model swap"] = p99_seconds(bench.site, swapping, lambda: deployment.pin(None))
    process.terminate()
    process.wait()
    for case, seconds in ours.items():
        path = f"Trigger to committed decision with {library}, p99 at 1,000 a second{case}"
        beside = f"bare transactional echo: {1000 * floor:.0f} ms"
        yield Result(path, f"{1000 * seconds:.0f} ms", beside, seconds / floor, at_most=2)


def results(folder: Path, servers: str, scale: float) -> Iterator[Result]:
    customers = round(scale * CUSTOMERS)
    needed = 2 * (scale * TIMED_EVENTS + WARM_UP_TRIGGERS + 2 * TIMED_TRIGGERS)
    market = replace(STANDARD, customers=customers, rounds=WARM_UP_ROUNDS + 1 + int(needed // customers))
    world = World(market, seed=0)
    # The warm-up is a log of other actions, so the engine watches it in shadow.
    tables = capped_config(world) | {"refine": {"sample_rows": 100_000}, "rollout": {"shadow": True}}
    with closing(
        Site(folder, servers, "standard", tables, partitions=PARTITIONS, client="confluent-kafka")
    ) as site:
        bench = KafkaBench(site, stream(world, WARM_UP_ROUNDS), scale)
        warm_up = bench.take(WARM_UP_ROUNDS * customers * (1 + market.base_rate))
        site.send(warm_up)
        with running(bench.start_worker("confluent-kafka")) as process:
            cpu_when_drained(site, process)
        del warm_up
        site.configure(rollout=site.config.source["rollout"] | {"shadow": False})
        with closing(KafkaDeployment(site.config)) as deployment:
            promoted = deployment.refine().result == "promoted"
            yield from throughput(bench, "refined model live" if promoted else "WITHOUT a refined model")
            for library in THROUGHPUT_TARGETS:
                yield from latency(bench, deployment, library)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kafka.speed", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the customers and the backlog")
    scale = parser.parse_args().scale
    with tempfile.TemporaryDirectory(prefix="liftstream-bench-") as folder, running_broker() as broker:
        rows = (result.cells() for result in results(Path(folder), broker.servers, scale))
        print_table(["Path", "Liftstream", "Beside", "Ratio", "Target"], rows)


if __name__ == "__main__":
    main()
