"""Reads past events back from the input topics, for backtests. It joins no group and writes nothing."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from connectors.kafka.interface import BrokerError, Fetched, Place, Reader
from engine.core.config import Config
from engine.core.fields import event_time
from engine.errors import LiftstreamError
from engine.runtime.kafka.cluster import Cluster, open_cluster
from engine.runtime.kafka.intake import BATCH_RECORDS, Intake


def read_range(config: Config, start: float | None, end: float | None) -> Iterator[list[Any]]:
    """Mapped events with `start <= time < end`, in batches, merged by time over topics and partitions.

    A record's timestamp says when it was written, not when its event happened, so every retained record is
    read. Those written after the call, and those with no readable time, are left out.
    """
    start, end = -math.inf if start is None else start, math.inf if end is None else end
    with open_cluster(config) as cluster:
        places = _input_places(cluster)
        intake, ends = Intake(places, config.mapping, patience=math.inf), cluster.client.end_offsets(places)
        with closing(cluster.client.reader(cluster.client.first_offsets(places))) as reader:
            for fetched in _polls(reader, ends, intake, 2 * cluster.settings.timeout):
                taken = intake.take(reader, fetched)
                events = [
                    event
                    for event, at in zip(taken.parsed.events, taken.parsed.origins, strict=True)
                    if taken.offsets[at] < ends[places[taken.sources[at]]]
                    and isinstance(event, dict)
                    and start <= event_time(event.get("time")) < end
                ]
                if events:
                    yield events


def _input_places(cluster: Cluster) -> list[Place]:
    counts = cluster.client.partition_counts()
    for topic in cluster.settings.input_topics:
        if topic not in counts:
            raise LiftstreamError(f"the topic {topic} does not exist; check kafka.input_topics")
    return [Place(topic, index) for topic in cluster.settings.input_topics for index in range(counts[topic])]


def _polls(
    reader: Reader, ends: dict[Place, int], intake: Intake, patience: float
) -> Iterator[dict[Place, Fetched]]:
    """Poll until every place is read to its end and the intake has let all of it go."""
    waiting_since = time.monotonic()
    while intake.holds_records or any(reader.position(place) < end for place, end in ends.items()):
        fetched = reader.poll(0.1, BATCH_RECORDS)
        yield fetched
        if fetched:
            waiting_since = time.monotonic()
        elif time.monotonic() - waiting_since > patience:
            raise BrokerError("an input partition stays unreadable, perhaps behind an open transaction")
