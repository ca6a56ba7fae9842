"""Values of any size as runs of Kafka records, and reading a place up to its end."""

import os
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from connectors.kafka.interface import BrokerError, Fetched, Place, Reader, Record
from engine.errors import StateError

# Well under the default record limit of brokers and clients, which is 1 MB.
CHUNK_BYTES = 900_000
FORMAT_VERSION = 1
_HEADER = struct.Struct("<B8sII")  # format version, the value's own mark, this chunk's index, chunk count


def split(name: str, value: bytes) -> Iterator[Record]:
    """Each chunk has a key of its own, so that compaction keeps all of a name's latest value."""
    mark, starts = os.urandom(8), range(0, len(value) or 1, CHUNK_BYTES)
    for index, start in enumerate(starts):
        header = _HEADER.pack(FORMAT_VERSION, mark, index, len(starts))
        yield f"{name}#{index}".encode(), header + value[start : start + CHUNK_BYTES]


def tombstones(name: str, value: bytes) -> list[Record]:
    return [(key, None) for key, _ in split(name, value)]


@dataclass
class Value:
    """`data` is None where the name was deleted. `offset` is that of the first chunk."""

    name: str
    offset: int
    data: bytes | None


@dataclass
class _Partial:
    mark: bytes
    offset: int
    chunks: list[bytes] = field(default_factory=list)


class Assembler:
    """Joins chunks into values. A value whose writer died half-way is never returned."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._partial: dict[str, _Partial] = {}

    def add(self, fetched: Fetched) -> Iterator[Value]:
        for offset, key, record in zip(fetched.offsets, fetched.keys, fetched.values, strict=True):
            name = (key or b"").decode(errors="replace").rpartition("#")[0]
            if not record:
                yield Value(name, offset, None)
                continue
            if len(record) < _HEADER.size or record[0] != FORMAT_VERSION:
                raise StateError(
                    f"{self._place.topic} partition {self._place.partition} offset {offset} was written by "
                    "another program or a newer liftstream; upgrade, or give a new deployment another group"
                )
            _, mark, index, count = _HEADER.unpack_from(record)
            if index == 0:
                self._partial[name] = _Partial(mark, offset)
            partial = self._partial.get(name)
            if partial and (partial.mark, len(partial.chunks)) == (mark, index):
                partial.chunks.append(record[_HEADER.size :])
                if index + 1 == count:
                    del self._partial[name]
                    yield Value(name, partial.offset, b"".join(partial.chunks))


def read_until(reader: Reader, place: Place, end: int, patience: float) -> Iterator[Fetched]:
    """Read every committed record before `end`. Give up after `patience` seconds without progress."""
    position, deadline = 0, time.monotonic() + patience
    while position < end:
        yield from reader.poll(0.05, 1000).values()
        if (reached := reader.position(place)) > position:
            position, deadline = reached, time.monotonic() + patience
        elif time.monotonic() > deadline:
            raise BrokerError(
                f"{place.topic} partition {place.partition} stays unreadable at {position}; "
                "a broker is down, or a transaction hangs there"
            )
