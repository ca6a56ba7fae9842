"""A partition's durable state: a snapshot and the steps after it, in its partition of the state topic.

The commit order, and what a crash at each point costs:

1. Fence. Opening the partition's transactional writer aborts what the last owner left open, and makes
   every later write of that owner fail. Only then is the state read, so no step can follow unseen.
2. Commit. One transaction holds a batch's decisions, dead letters, journal step and input offsets. Before
   it commits, no reader sees any of them and the next owner decides the batch anew; after, it replays it.
3. Snapshot, in a transaction of its own, then delete the records before it. A crash between the two only
   leaves more to read.
"""

import io
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from connectors.kafka.interface import EARLIEST, Place, Record
from engine.errors import StateError
from engine.runtime.jobs import read_parts, write_parts
from engine.runtime.kafka.chunks import Assembler, read_until, split
from engine.runtime.kafka.cluster import Cluster

# A snapshot is due when the steps outweigh the last one, so a restore reads at most about twice the state.
LEAST_BYTES_BETWEEN_SNAPSHOTS = 16 << 20
# However small a step is, replaying it costs about as much as reading this many bytes.
LEAST_STEP_BYTES = 16 << 10


@dataclass(frozen=True)
class Entry:
    """A snapshot or a step. Its header holds `sequence`, and the next offset of each topic as `offsets`."""

    header: dict[str, Any]
    parts: list[bytes]


@dataclass
class Saved:
    snapshot: Entry
    steps: list[Entry] = field(default_factory=list)

    @property
    def last(self) -> Entry:
        return self.steps[-1] if self.steps else self.snapshot


def read_saved(cluster: Cluster, index: int) -> Saved | None:
    """What the partition has committed, or None if it never has. Safe while its owner runs."""
    place = Place(cluster.state_topic, index)
    while True:
        first = cluster.client.first_offsets([place])[place]
        saved = _read_once(cluster, place)
        if saved is None and first == 0 == cluster.client.first_offsets([place])[place]:
            return None
        if saved is not None:
            return saved
        # The owner may have trimmed the topic under this reader, in which case a newer snapshot awaits.
        if cluster.client.first_offsets([place])[place] == first:
            raise StateError(f"{place.topic} partition {index} has lost its snapshot; restore the topic")


def _read_once(cluster: Cluster, place: Place) -> Saved | None:
    end = cluster.client.end_offsets([place])[place]
    assembler, saved = Assembler(place), None
    with closing(cluster.client.reader({place: EARLIEST})) as reader:
        for fetched in read_until(reader, place, end, 2 * cluster.settings.timeout):
            for value in assembler.add(fetched):
                entry = Entry(*read_parts(io.BytesIO(value.data or b"")))
                if value.name == "snapshot":
                    saved = Saved(entry)
                elif saved and entry.header["sequence"] == saved.last.header["sequence"] + 1:
                    saved.steps.append(entry)
                elif saved:
                    raise StateError(
                        f"{place.topic} partition {place.partition} lacks the step before offset "
                        f"{value.offset}; restore the topic"
                    )
    return saved


class Journal:
    """The owner's side. After any error, close it and discard the state that it was recording."""

    def __init__(self, cluster: Cluster, index: int) -> None:
        self._client, self._cluster, self.index = cluster.client, cluster, index
        self._place = Place(cluster.state_topic, index)
        group = cluster.settings.group
        self._writer = cluster.client.transactional_writer(f"{group}.{index}", group)
        self.offsets: dict[str, int] = {}
        self._sequence = self.snapshot_bytes = self._step_bytes = 0

    def restore(self) -> Saved | None:
        saved = read_saved(self._cluster, self.index)
        if saved is not None:
            self.offsets, self._sequence = saved.last.header["offsets"], saved.last.header["sequence"]
            self.snapshot_bytes = _weight(saved.snapshot.parts)
            self._step_bytes = sum(_weight(step.parts) for step in saved.steps)
            return saved
        group = self._cluster.settings.group
        if any(place.partition == self.index for place in self._client.group_offsets(group)):
            raise StateError(
                f"the group {group} has read events, but {self._place.topic} holds no state: starting would "
                "decide them again; restore the topic, or use a new kafka.group"
            )
        return None

    @property
    def snapshot_due(self) -> bool:
        return self._step_bytes > max(self.snapshot_bytes, LEAST_BYTES_BETWEEN_SNAPSHOTS)

    def commit(
        self,
        header: dict[str, Any],
        block: bytes,
        records: Mapping[Place, Sequence[Record]],
        offsets: Mapping[str, int],
    ) -> None:
        moved = {
            Place(topic, self.index): offset
            for topic, offset in offsets.items()
            if offset != self.offsets.get(topic)
        }
        self.offsets = {**self.offsets, **offsets}
        # The journal's offsets are the ones resumed from. The group's are there for lag monitors.
        self._writer.write({**records, self._place: self._records("step", header, [block])}, moved)
        self._step_bytes += _weight([block])

    def snapshot(self, header: dict[str, Any], parts: list[bytes]) -> None:
        start = self._client.end_offsets([self._place])[self._place]
        self._writer.write({self._place: self._records("snapshot", header, parts)})
        self.snapshot_bytes, self._step_bytes = _weight(parts), 0
        if start:
            self._client.delete_before(self._place, start)
        # The inbox holds raw ids, so it is not left to its retention. `erase` waits for this step.
        inbox = self._cluster.inbox(self.index)
        if taken := self.offsets.get(inbox.topic):
            self._client.delete_before(inbox, taken)

    def close(self) -> None:
        self._writer.close()

    def _records(self, name: str, header: dict[str, Any], parts: list[bytes]) -> list[Record]:
        self._sequence += 1
        packed = io.BytesIO()
        write_parts(packed, {**header, "sequence": self._sequence, "offsets": self.offsets}, *parts)
        return split(name, packed.getvalue())


def _weight(parts: list[bytes]) -> int:
    return max(sum(map(len, parts)), LEAST_STEP_BYTES)
