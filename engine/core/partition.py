"""A partition's state: customers, open decisions, seen ids, time and money. It holds no model."""

from typing import Any, Self

import numpy as np

from engine.core.budgets import Budgets
from engine.core.clock import Clock
from engine.core.consent import ENTRIES_AN_EVENT
from engine.core.customers import BLANK, Customers
from engine.core.key_table import KeyTable
from engine.core.ledger import Ledger
from engine.core.observe import SETTINGS, State, Terms
from engine.core.rules import cap_table, channel_table
from engine.core.schema import Schema
from engine.core.tally import Books, Tally
from engine.models.storage import pack, unpack

MOST_LABELS = 4096


class Partition:
    """Partition `index` of `count`, fed by `inputs` files or topics."""

    def __init__(
        self,
        schema: Schema,
        index: int = 0,
        count: int = 1,
        inputs: int = 1,
        stored: dict[str, Any] | None = None,
    ) -> None:
        config, tree = schema.config, stored or {}
        self.schema, self.index, self.count = schema, index, count
        self.clock = Clock(config, inputs, tree.get("clock"))
        self.customers = Customers(schema, tree.get("customers"))
        self.consents = KeyTable(tree.get("consents"))
        self.ledger = Ledger(schema, tree.get("ledger"))
        self.budgets = Budgets(schema, count, tree.get("budgets"))
        self.books = Books(**tree.get("books", {}))
        self.books.enter_phase(config, self.watermark, self.customers.table.customers[: len(self.customers)])
        self.zones: list[str] = [config.timezone, *tree.get("zones", [])]
        self.labels: dict[float, str] = dict(tree.get("labels", []))
        self._terms = _terms(schema)

    @property
    def watermark(self) -> float:
        return self.clock.watermark

    @property
    def input_times(self) -> list[float]:
        return self.clock.input_times

    @property
    def tally(self) -> Tally:
        return self.books.tally(self.labels)

    def terms(self, now: float | None, paused: bool) -> Terms:
        settings, wall = self._terms.settings, -np.inf if now is None else now
        settings["now"], settings["stale_before"] = wall, wall - self.schema.config.rollout.max_trigger_age
        settings["live"], settings["paused"] = now is not None, paused
        return self._terms

    def state(self, events: int) -> State:
        """The arrays, with room for this many more events."""
        self.customers.reserve(events)
        self.consents.reserve(ENTRIES_AN_EVENT * events)
        self.ledger.reserve(events)
        slots, consents, followers = self.customers.index, self.consents, self.ledger.followers
        tables = (
            slots.entries,
            slots.used,
            consents.entries,
            consents.used,
            followers.entries,
            followers.used,
        )
        return State(self.customers.table, *tables, self.books.sums, self.books.codes)

    def zone_places(self, names: list[str]) -> list[int]:
        """Place 0 is the config's zone, whatever that is later changed to."""
        self.zones += [name for name in names if name not in self.zones[1:]]
        return [self.zones.index(name, 1) for name in names]

    def learn_labels(self, labels: dict[float, str]) -> None:
        if len(self.labels) < MOST_LABELS:
            self.labels.update(labels)

    def to_bytes(self) -> bytes:
        parts = {name: getattr(self, name).to_tree() for name in ("clock", "customers", "ledger", "budgets")}
        plain = {"consents": self.consents.held(), "books": vars(self.books), "zones": self.zones[1:]}
        place = {"index": self.index, "count": self.count, "labels": list(self.labels.items())}
        return pack("partition", {"stamp": self.schema.stamp(), **parts, **plain, **place})

    @classmethod
    def from_bytes(cls, schema: Schema, data: bytes, inputs: int | None = None) -> Self:
        """Actions and features are matched by name. An added input starts at the watermark."""
        tree = unpack("partition", data)
        schema.check(tree["stamp"])
        return cls(schema, tree["index"], tree["count"], inputs or len(tree["clock"]["inputs"]), tree)


def _terms(schema: Schema) -> Terms:
    config, settings = schema.config, np.zeros(1, SETTINGS)
    settings["holdout"], settings["ramp"] = config.holdout.share, config.rollout.ramp
    settings["window"], settings["shadow"] = config.outcomes.window, config.rollout.shadow
    segment = config.holdout.segment_by or next(iter(config.categories), None)
    settings["segment_feature"] = schema.features.index(segment) if segment else -1
    money = (schema.costs.astype(float), schema.per_order.astype(float), schema.kept.astype(float))
    return Terms(settings, BLANK, *money, schema.layout.history, cap_table(config), channel_table(config))
