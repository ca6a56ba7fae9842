"""Lets time pass in a quiet partition of a topic whose other partitions flow.

A partition borrows the time that its topic had reached `quiet_after` ago, if it has received nothing since
and the brokers confirm that nothing waits in it. A topic that is silent as a whole lends no new time, and a
partition with records that cannot be read borrows none, so in both cases windows stay open.
"""

import math
import time
from collections.abc import Iterable, Mapping

from connectors.kafka.interface import Place, Reader
from engine.core.partition import Partition
from engine.runtime.kafka.cluster import Cluster

# The time of a topic that carries only profiles, consents and the like, and so is not waited for.
UNTIMED = math.inf


def input_times(partition: Partition) -> list[float]:
    return [UNTIMED if moment < partition.watermark else moment for moment in partition.input_times]


def stand_ins(reached: float) -> list[dict[str, object]]:
    """Events that tell the loop what a quiet input has borrowed. As events, they are journalled too."""
    if reached == UNTIMED:
        return [{"type": "unsubscribe", "id": "quiet", "customer_id": "liftstream:nobody", "time": 0}]
    # One leap in time is distrusted.
    return [{"type": "heartbeat", "time": reached}] * 2


class QuietPlaces:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._marked_at = time.monotonic()
        self._marks: Mapping[str, float] = {}
        self._heard: set[Place] = set()

    def heard(self, places: Iterable[Place]) -> None:
        self._heard.update(places)

    @property
    def due(self) -> bool:
        return time.monotonic() - self._marked_at >= self._cluster.settings.quiet_after

    def borrow(
        self, reader: Reader, own: Mapping[Place, float], topics: Mapping[str, float]
    ) -> dict[Place, float]:
        """The times that places may move on to, given their `own` and the latest of each topic."""
        marks, heard = self._marks, self._heard
        self._marked_at, self._marks, self._heard = time.monotonic(), topics, set()
        behind = [
            place
            for place, reached in own.items()
            if place not in heard and reached < marks.get(place.topic, -math.inf)
        ]
        ends = self._cluster.client.end_offsets(behind) if behind else {}
        return {place: marks[place.topic] for place, end in ends.items() if reader.position(place) >= end}
