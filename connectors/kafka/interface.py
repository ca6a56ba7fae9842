"""What the engine needs of a Kafka client. Commit order and recovery live above this."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

NO_TOPIC_ID = "00000000-0000-0000-0000-000000000000"
EARLIEST = -2


class BrokerError(Exception):
    """A request failed or timed out. Trying again with a new reader or writer may work."""


class RefusedError(Exception):
    """The settings or credentials are wrong, so trying again cannot help."""


class Place(NamedTuple):
    topic: str
    partition: int


class Fetched(NamedTuple):
    """Consecutive committed records of one place. A null value reads as no bytes."""

    offsets: list[int]
    keys: list[bytes | None]
    values: list[bytes]


Record = tuple[bytes | None, bytes | None]
"""A key and a value."""


@dataclass(frozen=True)
class Connection:
    servers: str
    settings: Mapping[str, object] = field(default_factory=dict, repr=False)
    """Passed to the library, in its own spelling. May hold secrets."""
    timeout: float = 30.0
    """Seconds that one request or transaction may take."""
    session_timeout: float = 20.0
    """Seconds of silence after which the group gives a member's partitions to others."""


class Reader(Protocol):
    """Reads committed records from a fixed set of places, outside any group.

    After any error, close the reader: it may have passed records that it did not return.
    """

    def poll(self, timeout: float, limit: int) -> dict[Place, Fetched]:
        """Return as soon as there are records, or with none after `timeout` seconds."""

    def position(self, place: Place) -> int:
        """The next offset to read. It passes transaction markers and aborted records too."""

    def known_end(self, place: Place) -> int | None:
        """The end offset at the latest fetch, open transactions included. Asks no broker."""

    def set_paused(self, place: Place, paused: bool) -> None: ...

    def close(self) -> None: ...


class Writer(Protocol):
    """After any error, close the writer: whether its last write took effect is unknown."""

    def write(
        self, records: Mapping[Place, Sequence[Record]], offsets: Mapping[Place, int] | None = None
    ) -> None:
        """Return once the brokers hold every record.

        A transactional writer commits the records and the group's `offsets` together or not at all.
        """

    def close(self) -> None: ...


class Member(Protocol):
    """A seat in a consumer group, which shares out a topic's partitions. It reads no records."""

    def poll(self) -> frozenset[int] | None:
        """This member's partitions, or None while the group is rebalancing. It does not wait."""

    def close(self) -> None:
        """Leave the group."""


class Client(Protocol):
    """A connection to one cluster. Threads may share it, but not its readers, writers or members."""

    def reader(self, starts: Mapping[Place, int]) -> Reader: ...

    def writer(self) -> Writer: ...

    def transactional_writer(self, name: str, group: str) -> Writer:
        """Fence every earlier writer of this name, and settle the transaction that it left open."""

    def member(self, group: str, topic: str) -> Member: ...

    def partition_counts(self) -> dict[str, int]: ...

    def broker_count(self) -> int: ...

    def topic_ids(self, names: Iterable[str]) -> dict[str, str]:
        """A topic that is deleted and created again gets another id. Both libraries spell ids alike.

        A broker that keeps no ids gives `NO_TOPIC_ID`.
        """

    def create_topic(self, name: str, partitions: int, replicas: int, settings: Mapping[str, str]) -> None:
        """Create it unless it exists."""

    def topic_settings(self, name: str) -> dict[str, str]: ...

    def first_offsets(self, places: Iterable[Place]) -> dict[Place, int]: ...

    def end_offsets(self, places: Iterable[Place]) -> dict[Place, int]:
        """The offsets after the last records, open transactions included."""

    def group_offsets(self, group: str, places: Iterable[Place]) -> dict[Place, int]:
        """The group's committed offsets, for those of the places that have one."""

    def delete_before(self, place: Place, offset: int) -> None: ...

    def close(self) -> None: ...
