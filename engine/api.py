"""The engine in memory: events in, decisions out. It writes no files and knows event time only."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from engine.core.config import Config, load_config
from engine.core.events import Decoder, EventBatch
from engine.core.learner import Learner
from engine.core.loop import advance, settle
from engine.core.mapping import EventMapping
from engine.core.partition import Partition
from engine.core.schema import Schema


class Engine:
    """`config` is a mapping shaped like the TOML file. A bad one raises `ConfigError`."""

    def __init__(self, config: Config | Mapping[str, Any]) -> None:
        self.schema = Schema(load_config(config))
        self.partition, self.learner = Partition(self.schema), Learner(self.schema)
        self.rejected: list[tuple[int, str]] = []
        self._decoder, self._refinements = Decoder(self.schema), 0
        self._records_read = 0

    def process(self, events: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """One decision for each new trigger, in order.

        A bad event is set aside: until the next call, `rejected` holds its index and the reason.
        """
        if isinstance(events, Mapping):
            raise TypeError("process takes a list of events; put a single event in a list")
        records, mapping = list(events), self.schema.config.mapping
        batch = self._decode_mapped(mapping, records) if mapping else self._decoder.decode(records)
        self.rejected, self._records_read = batch.rejected, self._records_read + len(records)
        return advance(self.partition, self.learner, batch).decisions()

    def refine(self) -> dict[str, Any]:
        """Run the batch job now, and adopt its model if that passes the gate. Returns the gate's verdict."""
        from engine.refine.job import refine

        learner = self.learner
        self._refinements = max(self._refinements, learner.model_version) + 1
        rows = learner.experience.rows()
        result = refine(
            self.schema, rows, learner.bundle, changed_at=learner.changed_at, version=self._refinements
        )
        if result.bundle is not None:
            learner.adopt(result.bundle)
        return result.verdict

    def close_windows(self) -> None:
        """Settle every open decision with the outcomes seen so far. Only for the end of a history."""
        settle(self.partition, self.learner, math.inf)

    def _decode_mapped(self, mapping: EventMapping, records: list[Any]) -> EventBatch:
        """A record may hold several events, so each refusal is traced back to its record."""
        events, origins, rejected = [], [], []
        for index, record in enumerate(records):
            found, reasons = mapping.events_in(record, self._records_read + index)
            rejected += [(index, reason) for reason in reasons]
            events += found
            origins += [index] * len(found)
        batch = self._decoder.decode(events)
        batch.rejected = sorted([*rejected, *((origins[place], reason) for place, reason in batch.rejected)])
        return batch
