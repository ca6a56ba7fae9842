"""A compacted topic used as a notice board: the latest value under each name, seen by every worker."""

import threading
from collections.abc import Callable, Iterable, Mapping

from connectors.kafka.interface import EARLIEST, BrokerError, Fetched, Place, Reader, Record, Writer
from engine.runtime.kafka.chunks import Assembler, read_until, split, tombstones
from engine.runtime.kafka.cluster import Cluster


class Board:
    """One thread reads the topic. Any may post, or look at `values`, which is replaced and never changed.

    Posts are outside transactions, so that a killed worker cannot hold up a pause or a new model.
    """

    def __init__(self, cluster: Cluster, place: Place) -> None:
        self.values: Mapping[str, bytes] = {}
        self._cluster, self._place = cluster, place
        self._reader: Reader | None = None
        self._next_offset = EARLIEST
        self._assembler = Assembler(place)
        self._writer: Writer | None = None
        self._writing = threading.Lock()

    def catch_up(self) -> None:
        """Read everything posted before this call."""
        end = self._cluster.client.end_offsets([self._place])[self._place]
        self._read(lambda reader: read_until(reader, self._place, end, self._cluster.settings.timeout))

    def refresh(self) -> None:
        """Read what has arrived, without waiting."""
        self._read(lambda reader: reader.poll(0.0, 1000).values())

    def post(self, values: Mapping[str, bytes], remove: Iterable[str] = ()) -> None:
        """Write the values in their order, then delete the names in `remove`."""
        records: list[Record] = [record for name, value in values.items() for record in split(name, value)]
        records += [record for name in remove for record in tombstones(name, self.values.get(name, b""))]
        with self._writing:
            self._writer = self._writer or self._cluster.client.writer()
            try:
                self._writer.write({self._place: records})
            except BrokerError:
                self._writer.close()
                self._writer = None
                raise

    def close(self) -> None:
        for link in (self._reader, self._writer):
            if link:
                link.close()

    def _read(self, fetch: Callable[[Reader], Iterable[Fetched]]) -> None:
        self._reader = self._reader or self._cluster.client.reader({self._place: self._next_offset})
        try:
            self._take(fetch(self._reader))
        except BrokerError:
            self._reader.close()
            self._reader = None
            raise

    def _take(self, runs: Iterable[Fetched]) -> None:
        for fetched in runs:
            values = dict(self.values)
            for value in self._assembler.add(fetched):
                if value.data is None:
                    values.pop(value.name, None)
                else:
                    values[value.name] = value.data
            self.values, self._next_offset = values, fetched.offsets[-1] + 1
