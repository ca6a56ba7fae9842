"""A library call that never returns must cost one partition a restore, not the whole group its progress."""

from threading import Event
from unittest.mock import Mock

import pytest

from connectors.kafka.confluent import ConfluentWriter
from connectors.kafka.interface import BrokerError, Place
from connectors.kafka.kafka_python import KafkaPythonWriter


@pytest.mark.parametrize("kind", [ConfluentWriter, KafkaPythonWriter])
def test_a_transaction_that_hangs_in_the_library_ends_in_an_error(kind):
    released, producer = Event(), Mock()
    producer.send_offsets_to_transaction.side_effect = lambda *_: released.wait()
    with pytest.raises(BrokerError, match="no answer within"):
        kind(producer, 0.05, "group").write({}, {Place("events", 0): 1})
    released.set()
