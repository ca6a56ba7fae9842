"""The engine in memory: events in, decisions out. It writes no files and knows event time only."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from engine.core.config import Config, load_config
from engine.core.events import Decoder
from engine.core.learner import Learner
from engine.core.loop import advance, settle
from engine.core.partition import Partition
from engine.core.schema import Schema


class Engine:
    """`config` is a mapping shaped like the TOML file. A bad one raises `ConfigError`."""

    def __init__(self, config: Config | Mapping[str, Any]) -> None:
        self.schema = Schema(load_config(config))
        self.partition, self.learner = Partition(self.schema), Learner(self.schema)
        self.rejected: list[tuple[int, str]] = []
        self._decoder, self._refinements = Decoder(self.schema), 0

    def process(self, events: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """One decision for each new trigger, in order.

        A bad event is set aside: until the next call, `rejected` holds its index and the reason.
        """
        if isinstance(events, Mapping):
            raise TypeError("process takes a list of events; put a single event in a list")
        batch = self._decoder.decode(list(events))
        self.rejected = batch.rejected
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
        """Settle every open decision with the outcomes seen so far. For the end of a complete history only."""
        settle(self.partition, self.learner, math.inf)
