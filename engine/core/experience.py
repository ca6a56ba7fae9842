"""The latest settled decisions, with their raw features, so that any model can be rebuilt from them."""

from typing import Any

import numpy as np

from engine.core.rows import carried_over, joined, opaque, selected
from engine.core.schema import Schema
from engine.models.arrays import Array

_SWEEPS_A_RETENTION = 256


class Experience:
    """A ring of rows. One that is erased or too old is zeroed in place; no customer's key is zero."""

    def __init__(self, schema: Schema, tree: dict[str, Any] | None = None) -> None:
        self._schema, self._settings = schema, schema.config.experience
        self._ring = np.zeros(self._settings.max_rows, schema.row)
        self.written, self._swept = 0, -np.inf
        if tree is not None:
            self.add(carried_over(schema, tree["stamp"], tree["rows"]))
            self._swept = tree["swept"]

    def rows(self, after: float = -np.inf) -> Array:
        """A copy, in the order of settling, of the rows later than an event time."""
        parts = [selected(part, (part["time"] > after) & (part["customer"] != 0)) for part in self.pieces()]
        return joined(parts, self._schema.row)

    def following(self, place: int, count: int) -> tuple[Array, int]:
        """The rows in `count` places from `place` or the oldest, and the next place. `written` is the end."""
        start = max(place, self.written - len(self._ring))
        stop = min(start + count, self.written)
        rows = selected(self._ring, np.arange(start, stop) % len(self._ring))
        return selected(rows, rows["customer"] != 0), stop

    def pieces(self) -> list[Array]:
        """Views of the ring, oldest first, blank rows included."""
        head = self.written % len(self._ring)
        return [self._ring[head : self.written], self._ring[:head]]

    def expire(self, time: float) -> None:
        if time - self._swept > self._settings.retention / _SWEEPS_A_RETENTION:
            self._swept = time
            self._blank(self._used["time"] < time - self._settings.retention)

    def erase(self, customers: Array) -> None:
        self._blank(np.isin(self._used["customer"], customers))

    def drop_partition(self, index: int) -> None:
        self._blank(self._used["partition"] == index)

    def to_tree(self) -> dict[str, Any]:
        return {
            "stamp": self._schema.stamp(),
            "rows": joined(self.pieces(), self._schema.row),
            "swept": self._swept,
        }

    @property
    def _used(self) -> Array:
        return self._ring[: self.written]

    def add(self, rows: Array) -> None:
        rows = rows[-len(self._ring) :]
        opaque(self._ring)[(self.written + np.arange(len(rows))) % len(self._ring)] = opaque(rows)
        self.written += len(rows)

    def _blank(self, which: Array) -> None:
        opaque(self._used)[which] = opaque(np.zeros(1, self._schema.row))
