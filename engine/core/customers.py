"""The customers of a partition, as parallel arrays with an index from key to slot."""

from typing import Any, NamedTuple

import numpy as np

from engine.core.key_table import ENTRY, KeyTable
from engine.core.rows import carried_x, opaque, selected
from engine.core.rules import cap_places
from engine.core.schema import Schema
from engine.models.arrays import Array
from engine.models.storage import picked

WAITING = 4  # reactions that can wait for a trigger with an earlier time than theirs
SWEEPS_AN_EXPIRY = 16

CUSTOMER = np.dtype(
    [
        ("key", "u8"),
        ("seen", "f8"),  # the time of the latest event
        ("as_of", "f8"),  # the time for which `history` holds
        ("decided", "f8"),  # the time of the latest decision
        ("last_trigger", "u8"),
        ("profiled", "f8"),
        ("offered", "f8"),  # the time of the latest contact with costs per order, which `offer` names
        ("enrolled", "f8"),
        ("profit", "f8"),
        ("prior", "f8"),
        ("untouched_spend", "f8"),  # before the engine could first contact them
        ("waiting_time", "f8", WAITING),
        ("waiting_value", "f4", WAITING),
        ("waiting_event", "u1", WAITING),
        ("phase", "u2"),  # 1 + the phase of the lift tally in which they are enrolled; 0 for none
        ("zone", "u2"),  # a place in `Partition.zones`
        *((name, "u1") for name in ("waiting", "offer", "group", "segment", "touched", "undecided")),
    ],
    align=True,
)
BLANK = np.zeros(1, CUSTOMER)
for _name in ("seen", "as_of", "decided", "profiled", "offered"):
    BLANK[_name] = -np.inf


class Table(NamedTuple):
    customers: Array
    profile: Array  # (slots, features)
    history: Array
    sends: Array  # (slots, places): the latest send times of each capped action; see `cap_places`


class Customers:
    table: Table
    index: KeyTable

    def __init__(self, schema: Schema, tree: dict[str, Any] | None = None) -> None:
        self._schema, self._places = schema, cap_places(schema.config)
        widths = (len(schema.features), len(schema.layout.history.fresh))
        profile, history = (np.zeros((0, width), np.float32) for width in widths)
        empty = Table(BLANK[:0], profile, history, np.zeros((0, self._places[-1])))
        self._swept = -np.inf if tree is None else tree["swept"]
        self._veterans = 0 if tree is None else tree["veterans"]  # the slots that were there at that sweep
        self._hold(empty if tree is None else self._carried_over(tree))

    def __len__(self) -> int:
        return int(self.index.used[0])

    def reserve(self, more: int) -> None:
        self.index.reserve(more)
        if (needed := len(self) + more) > len(self.table.customers):
            # Pages that are never written take no memory, so doubling wastes none.
            grown = Table(*(np.zeros((2 * needed, *part.shape[1:]), part.dtype) for part in self.table))
            opaque(grown.customers)[: len(self)] = opaque(self.table.customers)[: len(self)]
            for new, old in zip(grown[1:], self.table[1:], strict=True):
                new[: len(self)] = old[: len(self)]
            self.table = grown

    def expire(self, watermark: float) -> None:
        """Now and then, drop the idle customers on whom no cap is still running."""
        config = self._schema.config
        if not watermark - self._swept >= config.customers.idle_expiry / SWEEPS_AN_EXPIRY:
            return
        self._swept, table = watermark, self._used()
        # Idleness counts from arrival, as a load of profiles may bear times from years ago.
        newcomers = table.customers["seen"][self._veterans :]
        newcomers[np.isfinite(newcomers) & (newcomers < watermark)] = watermark
        longest_cap = max((max(cap.per or 0, cap.min_spacing or 0) for cap in config.caps), default=0)
        # A trigger may come as late as the id horizon, and must still meet its caps.
        capped = table.sends.max(1, initial=-np.inf) > watermark - longest_cap - config.id_horizon
        kept = capped | (table.customers["seen"] >= watermark - config.customers.idle_expiry)
        if not kept.all():
            self._hold(Table(selected(table.customers, kept), *(part[kept] for part in table[1:])))
        self._veterans = len(self)

    def to_tree(self) -> dict[str, Any]:
        sweep = {"swept": self._swept, "veterans": self._veterans}
        return {**self._used()._asdict(), **sweep, "places": self._places, "stamp": self._schema.stamp()}

    def _used(self) -> Table:
        return Table(*(part[: len(self)] for part in self.table))

    def _hold(self, table: Table) -> None:
        entries = np.zeros(len(table.customers), ENTRY)
        entries["key"], entries["value"] = table.customers["key"], np.arange(len(entries))
        self.table, self.index = table, KeyTable(entries)

    def _carried_over(self, tree: dict[str, Any]) -> Table:
        """Stored customers under today's actions, features and caps."""
        table, stamp, layout = (
            Table(*(tree[name] for name in Table._fields)),
            tree["stamp"],
            self._schema.layout,
        )
        table = table._replace(customers=table.customers.view(CUSTOMER))
        if self._schema.unchanged(stamp) and np.array_equal(tree["places"], self._places):
            return table
        clock = np.zeros((len(table.customers), len(layout.x) - layout.remembered.stop), np.float32)
        x = carried_x(layout, stamp, np.hstack([table.profile, table.history, clock]))
        table.customers["offer"] = layout.action_places(stamp["actions"]).clip(0)[table.customers["offer"]]
        sources = np.full(self._places[-1], -1)
        for action, source in enumerate(layout.action_sources(stamp["actions"])):
            ring = sources[self._places[action] : self._places[action + 1]]
            if source >= 0:
                stored = np.arange(*tree["places"][source : source + 2])[: len(ring)]
                ring[: len(stored)] = stored
        profile, history = (np.ascontiguousarray(x[:, part]) for part in (layout.declared, layout.remembered))
        return Table(table.customers, profile, history, picked(table.sends, sources, fill=-np.inf))
