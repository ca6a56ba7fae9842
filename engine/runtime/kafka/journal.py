"""A partition's durable state: a snapshot and the steps after it, in its partition of the state topic.

The commit order, and what a crash at each point costs:

1. Fence. Opening the partition's transactional writer aborts what the last owner left open, and makes
   every later write of that owner fail. Only then is the state read, so no step can follow unseen.
2. Commit. One transaction holds a batch's decisions, dead letters, journal step and input offsets. Before
   it commits, no reader sees any of them and the next owner decides the batch anew; after, it replays it.
3. Snapshot. Its chunks travel a few at a time among the later steps, so that decisions never wait for a
   whole one. The records before it are deleted once the last has committed; a crash only leaves more to read.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

from connectors.kafka.interface import EARLIEST, NO_TOPIC_ID, Place, Record
from engine.errors import StateError
from engine.runtime import logs
from engine.runtime.jobs import read_parts, write_parts
from engine.runtime.kafka.chunks import CHUNK_BYTES, Assembler, read_until, split
from engine.runtime.kafka.cluster import Cluster

# A snapshot is due when the steps outweigh the last one, so a restore reads a few times the state at most.
LEAST_BYTES_BETWEEN_SNAPSHOTS = 16 << 20
# However small a step is, replaying it costs about as much as reading this many bytes.
LEAST_STEP_BYTES = 16 << 10
CHUNKS_WITHOUT_A_STEP = 8


@dataclass(frozen=True)
class Entry:
    """A snapshot or a step. Its header counts the steps in `sequence`, and has each topic's next offset."""

    header: dict[str, Any]
    parts: list[bytes]


@dataclass
class Saved:
    snapshot: Entry
    steps: list[Entry]
    holds_erased: bool
    """Whether the topic has records from before an erasure, as it may if a crash came before the trim."""

    @property
    def last(self) -> Entry:
        return self.steps[-1] if self.steps else self.snapshot

    @property
    def whole(self) -> bool:
        return bool(self.last.header["sequence"] == self.snapshot.header["sequence"] + len(self.steps))


def read_saved(cluster: Cluster, index: int) -> Saved | None:
    """What the partition has committed, or None if it never has. Safe while its owner runs."""
    place = Place(cluster.state_topic, index)
    while True:
        first = cluster.client.first_offsets([place])[place]
        saved = _read_once(cluster, place)
        if saved and saved.whole:
            return saved
        # The owner may have trimmed the topic under this reader, in which case a newer snapshot awaits.
        if cluster.client.first_offsets([place])[place] != first:
            continue
        if saved is None and first == 0:
            return None
        lost = "a step" if saved else "its snapshot"
        raise StateError(f"{place.topic} partition {index} has lost {lost}; restore the topic")


def _read_once(cluster: Cluster, place: Place) -> Saved | None:
    end = cluster.client.end_offsets([place])[place]
    assembler, snapshot, steps = Assembler(place), None, list[Entry]()
    holds_erased = False
    with closing(cluster.client.reader({place: EARLIEST})) as reader:
        for fetched in read_until(reader, place, end, 2 * cluster.settings.timeout):
            for value in assembler.add(fetched):
                entry = Entry(*read_parts(io.BytesIO(value.data or b"")))
                if value.name == "snapshot":
                    snapshot = entry
                    steps = [step for step in steps if step.header["sequence"] > entry.header["sequence"]]
                else:
                    steps.append(entry)
                    holds_erased |= entry.header["erases"]
    return Saved(snapshot, steps, holds_erased) if snapshot else None


@dataclass(frozen=True)
class _Unwritten:
    """What is left of a snapshot, and the offsets before which it makes records needless."""

    chunks: Iterator[Record]
    replaces: dict[Place, int]


class Journal:
    """The owner's side. After any error, close it and discard the state that it was recording."""

    def __init__(self, cluster: Cluster, index: int) -> None:
        self._client, self._cluster, self.index = cluster.client, cluster, index
        self._place = Place(cluster.state_topic, index)
        group = cluster.settings.group
        self._writer = cluster.client.transactional_writer(f"{group}.{index}", group)
        self.consumed = [Place(topic, index) for topic in cluster.consumed]
        self.topic_ids = cluster.topic_ids
        self.offsets: dict[str, int] = {}
        self._former_ids: dict[str, str] = {}
        self._group_offsets: dict[Place, int] = {}
        self._sequence = self.snapshot_bytes = self._step_bytes = 0
        self._unwritten: _Unwritten | None = None

    def restore(self) -> Saved | None:
        # Read first, so that a later owner's commits cannot put them ahead of the state that is read.
        self._group_offsets = self._client.group_offsets(self._cluster.settings.group, self.consumed)
        saved = read_saved(self._cluster, self.index)
        if saved is not None:
            self.offsets, self._sequence = saved.last.header["offsets"], saved.last.header["sequence"]
            self.snapshot_bytes = _weight(saved.snapshot.parts)
            self._step_bytes = sum(_weight(step.parts) for step in saved.steps)
            self._former_ids = saved.last.header["topic_ids"]
        for place in self.consumed:
            former, current = self._former_ids.get(place.topic, NO_TOPIC_ID), self.topic_ids[place.topic]
            # A broker's upgrade can give a topic its first id, and must not have it read again.
            if former != current and NO_TOPIC_ID not in (former, current):
                # An offset means nothing in another topic of the same name. Copied events are known by id.
                logs.warning("input_topic_replaced", **place._asdict())
                self.offsets.pop(place.topic, None)
            else:
                self._refuse_if_behind(place)
        return saved

    @property
    def saving(self) -> bool:
        return self._unwritten is not None

    @property
    def snapshot_due(self) -> bool:
        return self._step_bytes > max(self.snapshot_bytes, LEAST_BYTES_BETWEEN_SNAPSHOTS)

    def commit(
        self,
        block: bytes,
        erases: bool,
        records: Mapping[Place, Sequence[Record]],
        offsets: Mapping[str, int],
    ) -> None:
        self.offsets = {**self.offsets, **offsets}
        reached = {place: self.offsets.get(place.topic, 0) for place in self.consumed}
        moved = {place: at for place, at in reached.items() if at != self._group_offsets.get(place, 0)}
        self._group_offsets = reached
        self._sequence += 1
        self._step_bytes += _weight([block])
        # A snapshot goes out faster than steps do, so it ends before the next is due.
        room = 1 + 2 * len(block) // CHUNK_BYTES
        self._write([*self._chunks("step", {"erases": erases}, [block])], room, records, moved)

    def start_snapshot(self, header: dict[str, Any], parts: list[bytes]) -> None:
        """`parts` is the state after the last step. Later commits carry it, as does `continue_snapshot`."""
        # The inbox holds raw ids, so it is not left to its retention. `erase` waits for it to be trimmed.
        inbox = self._cluster.inbox(self.index)
        replaces = self._client.end_offsets([self._place]) | {inbox: self.offsets.get(inbox.topic, 0)}
        self._unwritten = _Unwritten(self._chunks("snapshot", header, parts), replaces)
        self.snapshot_bytes, self._step_bytes = _weight(parts), 0

    def continue_snapshot(self) -> None:
        self._write([], CHUNKS_WITHOUT_A_STEP, {}, {})

    def finish_snapshot(self) -> None:
        while self.saving:
            self.continue_snapshot()

    def close(self) -> None:
        self._writer.close()

    def _refuse_if_behind(self, place: Place) -> None:
        """The group's offsets commit with the steps, so they tell if the topic has lost its latest ones."""
        read, recorded = self._group_offsets.get(place, 0), self.offsets.get(place.topic, 0)
        if read > recorded:
            raise StateError(
                f"the group {self._cluster.settings.group} has read {place.topic} partition {self.index} up "
                f"to offset {read}, but {self._place.topic} knows events only up to {recorded}: starting "
                "would decide them again and repeat sends; restore the topic or, if the group's offsets were "
                "moved by hand, reset them to the earliest"
            )

    def _write(
        self,
        step: list[Record],
        room: int,
        records: Mapping[Place, Sequence[Record]],
        moved: dict[Place, int],
    ) -> None:
        chunks = [*islice(self._unwritten.chunks, room)] if self._unwritten else []
        if step or chunks:
            self._writer.write({**records, self._place: step + chunks}, moved)
        if self._unwritten and len(chunks) < room:
            for place, offset in self._unwritten.replaces.items():
                if offset:
                    self._client.delete_before(place, offset)
            self._unwritten = None

    def _chunks(self, name: str, header: dict[str, Any], parts: list[bytes]) -> Iterator[Record]:
        packed = io.BytesIO()
        reached = {"offsets": self.offsets, "topic_ids": self._former_ids | self.topic_ids}
        write_parts(packed, {**header, "sequence": self._sequence, **reached}, *parts)
        return split(name, packed.getvalue())


def _weight(parts: list[bytes]) -> int:
    return max(sum(map(len, parts)), LEAST_STEP_BYTES)
