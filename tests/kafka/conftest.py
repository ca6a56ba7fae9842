import itertools
from contextlib import ExitStack, closing

import pytest

from connectors.kafka.clients import connect
from connectors.kafka.interface import Connection
from engine.runtime.kafka.cluster import open_cluster
from engine.runtime.kafka.deployment import KafkaDeployment
from engine.runtime.kafka.worker import Worker
from engine.runtime.metrics import Monitor
from tests.kafka.shop import TABLES
from tests.support.broker import missing_programs, running_broker
from tests.support.kafka_site import Site
from tests.support.services import require
from tests.support.waiting import wait_until

_numbers = itertools.count()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under `--dist loadgroup` one process runs them all, so one broker starts."""
    for item in items:
        if "broker" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("kafka"))


@pytest.fixture(scope="session")
def broker():
    require("Kafka", missing_programs())
    with running_broker() as broker:
        yield broker


@pytest.fixture(params=["kafka-python", "confluent-kafka"])
def library(request):
    return request.param


@pytest.fixture
def parts():
    with ExitStack() as parts:
        yield parts


@pytest.fixture
def client(broker, library, parts):
    connection = Connection(broker.servers, timeout=20, session_timeout=3)
    return parts.enter_context(closing(connect(library, connection)))


@pytest.fixture
def name():
    """A name that no other test's topics or group begin with."""
    return f"shop{next(_numbers)}"


@pytest.fixture
def new_site(broker, library, name, tmp_path, parts):
    def build(tables=None, **settings):
        site = Site(tmp_path, broker.servers, name, TABLES | (tables or {}), client=library, **settings)
        parts.callback(print_logs, site)
        return parts.enter_context(closing(site))

    return build


def print_logs(site):
    """pytest shows them only for a test that has failed."""
    for worker in site.workers:
        print(worker.log.name, worker.log.read_text()[-4000:], sep="\n")


class SteppedWorker:
    """A worker in the test's own process, which turns only when it is told to."""

    def __init__(self, config):
        self.monitor, self._parts = Monitor(config), ExitStack()
        cluster = self._parts.enter_context(open_cluster(config))
        cluster.prepare()
        self.turn = Worker(cluster, config, self.monitor, False, self._parts).turn

    def until(self, condition, *others):
        def turned():
            for worker in (self, *others):
                worker.turn()
            return condition()

        return wait_until(turned, pause=0)

    def metric(self, name):
        samples = (sample for family in self.monitor.registry.collect() for sample in family.samples)
        return sum(sample.value for sample in samples if sample.name == f"liftstream_{name}")

    @property
    def partitions(self):
        return {sample.labels["partition"] for sample in self.monitor.consumer_lag.collect()[0].samples}

    def close(self):
        self._parts.close()


@pytest.fixture
def start(parts):
    return lambda site: parts.enter_context(closing(SteppedWorker(site.config)))


@pytest.fixture
def operate(parts):
    return lambda site: parts.enter_context(closing(KafkaDeployment(site.config)))
