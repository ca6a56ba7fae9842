"""A Kafka deployment as its users meet it: a config file, topics to write and read, and worker processes."""

import subprocess
import sys
import urllib.error
import urllib.request
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

import orjson
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.speed.workload import write_config
from connectors.kafka.interface import EARLIEST, BrokerError, Place
from engine.runtime.config_file import read_config
from engine.runtime.kafka.chunks import read_until
from engine.runtime.kafka.cluster import open_cluster
from engine.runtime.kafka.placement import home
from tests.support.waiting import wait_until

LIFTSTREAM = Path(sys.executable).with_name("liftstream")


class WorkerProcess:
    def __init__(self, config_path, log, *flags):
        self.log = log
        with log.open("w") as file:
            self.process = subprocess.Popen([LIFTSTREAM, "run", "--config", config_path, *flags], stderr=file)

    def logged(self, event):
        """The entries of this name in its log so far. Fails if the worker has died of an error."""
        text = self.log.read_text()
        assert (self.process.poll() or 0) <= 0, text[-3000:]
        lines = (line for line in text.splitlines(keepends=True) if line[0] == "{" and line[-1] == "\n")
        return [entry for entry in map(orjson.loads, lines) if entry["event"] == event]

    @property
    def port(self):
        return wait_until(lambda: self.logged("serving_metrics"))[0]["port"]

    @property
    def partitions(self):
        """Those that the group last gave it."""
        return next((entry["partitions"] for entry in reversed(self.logged("partitions_assigned"))), [])

    def get(self, path):
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=30) as response:
            return response.read().decode()

    def ready(self):
        try:
            return bool(self.get("/readyz"))
        except urllib.error.HTTPError:
            return False

    def metric(self, name):
        """The sum over a metric's labels."""
        families = text_string_to_metric_families(self.get("/metrics"))
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Site:
    """Every topic's name starts with `name`. `kafka` overrides keys of the [kafka] table."""

    def __init__(self, folder, servers, name, tables, inputs=("events",), **kafka):
        self.folder, self.name, self.workers = folder, name, []
        self._tables = {"metrics": {"port": 0}, **tables}
        self._tables["rollout"] = {"max_trigger_age": "3650d", **tables.get("rollout", {})}
        self._tables["kafka"] = {
            "bootstrap_servers": servers,
            "group": name,
            "input_topics": [f"{name}.{topic}" for topic in inputs],
            "decisions_topic": f"{name}.decisions",
            **kafka,
        }
        self.configure()
        self._parts = ExitStack()
        self.cluster = self._parts.enter_context(open_cluster(self.config))
        self.cluster.prepare()
        self.client = self.cluster.client
        self._writer = self._decision_reader = None

    def configure(self, **tables):
        self._tables |= tables
        self.config_path = write_config(self.folder / f"{self.name}.toml", self._tables)
        self.config = read_config(self.config_path)

    def start_worker(self, *flags):
        log = self.folder / f"{self.name}-worker{len(self.workers)}.log"
        self.workers.append(WorkerProcess(self.config_path, log, *flags))
        return self.workers[-1]

    def wait_for_group(self, workers):
        """Until these workers have shared out every partition, and restored them."""

        def formed():
            shares = [worker.partitions for worker in workers]
            held = sorted(index for share in shares for index in share)
            return all(shares) and held == [*range(self.cluster.count)] and all(w.ready() for w in workers)

        wait_until(formed)

    def command(self, *arguments):
        command = [LIFTSTREAM, *arguments, "--config", self.config_path]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def home(self, customer_id):
        return home(customer_id, self.cluster.count)

    def send(self, events, topic="events", partition=None):
        """Write events to their customers' partitions, or all to one. Bytes and None go as they are."""
        records = defaultdict(list)
        for event in events:
            customer = event.get("customer_id") if isinstance(event, dict) else None
            place = Place(f"{self.name}.{topic}", self.home(customer) if partition is None else partition)
            value = orjson.dumps(event) if isinstance(event, dict) else event
            records[place].append(((customer or "").encode(), value))
        self._writer = self._writer or self.client.writer()
        try:
            self._writer.write(records)
        except BrokerError:
            self._writer.close()
            self._writer = None
            raise

    def beat(self, time, topic="events", partitions=None):
        """Move a topic's event time on. Heartbeats come in pairs, as a lone jump is distrusted."""
        for partition in range(self.cluster.count) if partitions is None else partitions:
            self.send([{"type": "heartbeat", "time": time}] * 2, topic, partition)

    def places(self, topic):
        return [Place(f"{self.name}.{topic}", index) for index in range(self.cluster.count)]

    def records(self, topic):
        """Every committed record, as (partition, key, value)."""
        found = []
        firsts = self.client.first_offsets(self.places(topic))
        for place, end in self.client.end_offsets(self.places(topic)).items():
            if end > firsts[place]:
                with closing(self.client.reader({place: EARLIEST})) as reader:
                    for run in read_until(reader, place, end, 120):
                        found += [(place.partition, *pair) for pair in zip(run.keys, run.values, strict=True)]
        return found

    def read(self, topic):
        return [orjson.loads(value) for _, _, value in self.records(topic)]

    def new_decisions(self, timeout=0.1):
        """Those committed since the last call."""
        if self._decision_reader is None:
            self._follow(dict.fromkeys(self.places("decisions"), 0))
        runs = self._decision_reader.poll(timeout, 50_000).values()
        return [orjson.loads(value) for run in runs for value in run.values]

    def skip_decisions(self):
        self._follow(self.client.end_offsets(self.places("decisions")))

    def _follow(self, starts):
        if self._decision_reader:
            self._decision_reader.close()
        self._decision_reader = self.client.reader(starts)

    def await_decisions(self, count):
        found = []
        wait_until(lambda: found.extend(self.new_decisions()) or len(found) >= count, pause=0)
        return found

    def drained(self):
        """Whether the group has committed the end of every input."""
        inputs = self.cluster.settings.input_topics
        try:
            ends = self.client.end_offsets([Place(t, n) for t in inputs for n in range(self.cluster.count)])
            committed = self.client.group_offsets(self.name, ends)
        except BrokerError:  # A broker that has just started is still loading its groups.
            return False
        return all(committed.get(place, 0) >= end for place, end in ends.items())

    def close(self):
        for worker in self.workers:
            worker.kill()
        for link in filter(None, (self._writer, self._decision_reader)):
            link.close()
        self._parts.close()
