import itertools
from contextlib import closing

import pytest

from connectors.kafka.clients import connect
from connectors.kafka.interface import Connection
from tests.support.broker import missing_programs, running_broker
from tests.support.services import require

_numbers = itertools.count()


@pytest.fixture(scope="session")
def broker():
    require("Kafka", missing_programs())
    with running_broker() as broker:
        yield broker


@pytest.fixture(params=["kafka-python", "confluent-kafka"])
def library(request):
    return request.param


@pytest.fixture
def client(broker, library):
    with closing(connect(library, Connection(broker.servers, timeout=20, session_timeout=3))) as client:
        yield client


@pytest.fixture
def name():
    """A name that no other test's topics or group begin with."""
    return f"shop{next(_numbers)}"
