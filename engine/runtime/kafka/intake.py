"""Records that have been read and not yet decided on. Several topics are merged by event time."""

import time
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from connectors.kafka.interface import Fetched, Place, Reader
from engine.core.mapping import EventMapping
from engine.runtime.merging import merge_order, time_of
from engine.runtime.records import Parsed, Reading, parse_records, read_record

BATCH_RECORDS = 10_000
# A place whose records do not come, as behind a hung transaction, holds up the others for this long.
PATIENCE_SECONDS = 5.0


def record_name(place: Place, offset: int, value: bytes) -> str:
    """Names a record for good, though a recreated topic repeats offsets. An event with no id gets this."""
    return f"{place.topic}:{place.partition}:{offset}:{zlib.crc32(value):08x}"


class Taken(NamedTuple):
    """Records in the order to decide them. `sources` index the intake's places."""

    sources: list[int]
    offsets: list[int]
    values: list[bytes]
    parsed: Parsed


NOTHING = Taken([], [], [], Parsed([], [], []))


@dataclass
class _Queue:
    place: Place
    records: list[tuple[int, bytes, Reading]] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    goal: int | None = None
    """The place's end when the records now held were read. Later records need not be waited for."""
    starved_at: float | None = None
    paused: bool = False


class Intake:
    """Without the merge, a backlog would let orders overtake the triggers that they belong to."""

    def __init__(
        self, places: Sequence[Place], mapping: EventMapping | None, patience: float = PATIENCE_SECONDS
    ) -> None:
        self.places, self._mapping, self._patience = places, mapping, patience
        self._queues = [_Queue(place) for place in places]

    @property
    def holds_records(self) -> bool:
        return any(queue.records for queue in self._queues)

    def held(self, source: int) -> int:
        return len(self._queues[source].records)

    def take(self, reader: Reader, fetched: Mapping[Place, Fetched]) -> Taken:
        """Add what a poll brought, and give what no unread record should come before."""
        if len(self.places) == 1:
            return self._all_of(fetched[self.places[0]]) if self.places[0] in fetched else NOTHING
        fresh = not self.holds_records
        for queue in self._queues:
            if fresh or queue.goal is None:
                queue.goal = reader.known_end(queue.place)
            if run := fetched.get(queue.place):
                readings = [
                    read_record(value, self._mapping, record_name(queue.place, offset, value))
                    for offset, value in zip(run.offsets, run.values, strict=True)
                ]
                queue.records += zip(run.offsets, run.values, readings, strict=True)
                queue.times += map(time_of, readings)
                queue.starved_at = None
        if not self.holds_records:
            return NOTHING
        awaited = [_awaited(queue, reader, self._patience) for queue in self._queues]
        taken = self._pop(merge_order([queue.times for queue in self._queues], awaited))
        for queue in self._queues:
            if queue.paused != (full := len(queue.records) >= BATCH_RECORDS):
                queue.paused = full
                reader.set_paused(queue.place, full)
        return taken

    def _all_of(self, run: Fetched) -> Taken:
        (place,) = self.places
        parsed = parse_records(
            run.values, self._mapping, lambda at: record_name(place, run.offsets[at], run.values[at])
        )
        return Taken([0] * len(run.offsets), run.offsets, run.values, parsed)

    def _pop(self, order: list[int]) -> Taken:
        if not order:
            return NOTHING
        waiting = [iter(queue.records) for queue in self._queues]
        offsets, values, readings = zip(*[next(waiting[at]) for at in order], strict=True)
        for source, queue in enumerate(self._queues):
            count = order.count(source)
            del queue.records[:count], queue.times[:count]
        return Taken(order, list(offsets), list(values), Parsed.of(readings))


def _awaited(queue: _Queue, reader: Reader, patience: float) -> bool:
    if queue.goal is not None and reader.position(queue.place) >= queue.goal:
        queue.starved_at = None
        return False
    # The merge keeps back an awaited input's last record, so one record is as good as none.
    if len(queue.records) > 1:
        return True
    queue.starved_at = queue.starved_at or time.monotonic()
    return time.monotonic() - queue.starved_at < patience
