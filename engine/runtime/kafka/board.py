"""A compacted topic used as a notice board: the latest value under each name, seen by every worker."""

import threading
from collections.abc import Iterable, Mapping

from connectors.kafka.interface import EARLIEST, BrokerError, Fetched, Place, Record, Writer
from engine.runtime.kafka.chunks import Assembler, read_until, split, tombstones
from engine.runtime.kafka.cluster import Cluster


class Board:
    """One thread reads the topic. Any may post, or look at `values`, which is replaced and never changed.

    Posts are outside transactions, so that a killed worker cannot hold up a pause or a new model.
    """

    def __init__(self, cluster: Cluster, place: Place) -> None:
        self.values: Mapping[str, bytes] = {}
        self._cluster, self._place = cluster, place
        self._reader = cluster.client.reader({place: EARLIEST})
        self._assembler = Assembler(place)
        self._writer: Writer | None = None
        self._writing = threading.Lock()

    def catch_up(self) -> None:
        """Read everything posted before this call."""
        end = self._cluster.client.end_offsets([self._place])[self._place]
        self._take(read_until(self._reader, self._place, end, self._cluster.settings.timeout))

    def refresh(self) -> None:
        """Read what has arrived, without waiting."""
        self._take(self._reader.poll(0.0, 1000).values())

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
        self._reader.close()
        if self._writer:
            self._writer.close()

    def _take(self, runs: Iterable[Fetched]) -> None:
        for fetched in runs:
            values = dict(self.values)
            for value in self._assembler.add(fetched):
                if value.data is None:
                    values.pop(value.name, None)
                else:
                    values[value.name] = value.data
            self.values = values
