"""Open decisions, and the outcomes that may still count for them.

A decision is labelled once, when its window has closed, from every outcome of its customer in that window.
The window includes both of its ends.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from engine.core.events import OUTCOME
from engine.core.key_table import KeyTable
from engine.core.rows import carried_over, copied, joined, selected
from engine.core.schema import Schema
from engine.models.arrays import Array

REACTION = np.dtype(
    [
        ("customer", "u8"),
        ("time", "f8"),
        ("value", "f8"),
        ("trigger", "u8"),
        ("position", "i8"),
        ("is_order", "i8"),
    ]
)
_SIEVE_BITS = 18


class _Chunk(NamedTuple):
    rows: Array
    first: float
    last: float


class Ledger:
    def __init__(self, schema: Schema, tree: dict[str, Any] | None = None) -> None:
        self._schema, self._window = schema, schema.config.outcomes.window
        self._wait = self._window + schema.config.lateness
        self._chunks: list[_Chunk] = []
        self._fresh: list[Array] = []  # rows since the last tick, in pieces
        self._reactions = [np.zeros(0, REACTION) if tree is None else tree["reactions"]]
        self._settled_to = -np.inf if tree is None else tree["settled_to"]
        self.followers = KeyTable(tree["followers"] if tree else None)
        if tree is not None:
            rows = carried_over(schema, tree["stamp"], tree["rows"])
            self._chunks = [_chunk(copied(rows[start : start + 4096])) for start in range(0, len(rows), 4096)]

    def __len__(self) -> int:
        return sum(map(len, self.pieces()))

    @property
    def next_close(self) -> float | None:
        """The watermark past which the oldest open decision settles."""
        times = [*(chunk.first for chunk in self._chunks), *(rows["time"].min() for rows in self._fresh)]
        return float(min(times) + self._wait) if times else None

    def pieces(self) -> Iterator[Array]:
        yield from (chunk.rows for chunk in self._chunks)
        yield from self._fresh

    def reserve(self, triggers: int) -> None:
        self.followers.reserve(triggers, self._settled_to)

    def open(self, rows: Array) -> None:
        if len(rows):
            self._fresh.append(rows)

    def react(self, events: Array, positions: Array) -> None:
        """Hold outcomes and unsubscribes until every window that covers them has closed."""
        reactions = np.zeros(len(events), REACTION)
        for name in ("customer", "time", "value"):
            reactions[name] = events[name]
        reactions["is_order"] = events["kind"] == OUTCOME
        reactions["trigger"], reactions["position"] = events["subject"], positions
        self._reactions.append(reactions)

    def settle(self, watermark: float) -> Array:
        """Label and hand over the decisions whose windows, and the lateness allowed, ended before then."""
        if self._fresh:
            self._chunks.append(_chunk(joined(self._fresh, self._schema.row)))
            self._fresh = []
        before, due, kept = watermark - self._wait, [], []
        for chunk in self._chunks:
            if chunk.last < before:
                due.append(chunk.rows)
            elif chunk.first < before:
                closed = chunk.rows["time"] < before
                due.append(selected(chunk.rows, closed))
                kept.append(_chunk(selected(chunk.rows, ~closed)))
            else:
                kept.append(chunk)
        self._chunks, rows = kept, joined(due, self._schema.row)
        if len(rows) or before - self._settled_to > self._window:
            reactions = joined(self._reactions, REACTION)
            self._label(rows, reactions)
            self._reactions = [selected(reactions, reactions["time"] >= before)]
            self._settled_to = before if np.isfinite(before) else self._settled_to
        return rows

    def erase(self, customers: Array, positions: Array) -> None:
        """Drop what these customers, sorted by key, left before these positions."""

        def spared(rows: Array) -> Array:
            place = customers.searchsorted(rows["customer"]).clip(max=len(customers) - 1)
            erased = (customers[place] == rows["customer"]) & (rows["position"] < positions[place])
            return selected(rows, ~erased) if erased.any() else rows

        self._chunks = [_chunk(rows) for chunk in self._chunks if len(rows := spared(chunk.rows))]
        self._fresh = [rows for rows in map(spared, self._fresh) if len(rows)]
        self._reactions = [spared(joined(self._reactions, REACTION))]

    def to_tree(self) -> dict[str, Any]:
        return {
            "stamp": self._schema.stamp(),
            "rows": joined(list(self.pieces()), self._schema.row),
            "reactions": joined(self._reactions, REACTION),
            "followers": self.followers.held(self._settled_to),
            "settled_to": self._settled_to,
        }

    def _label(self, rows: Array, reactions: Array) -> None:
        outcomes = self._schema.config.outcomes
        sieve = np.zeros(1 << _SIEVE_BITS, bool)
        sieve[_bucket(rows["customer"])] = True
        reactions = selected(reactions, sieve[_bucket(reactions["customer"])])
        if not len(reactions):
            return
        orders, time = selected(reactions, reactions["is_order"] > 0), rows["time"]
        end, by = time + self._window, "trigger" if outcomes.attribution == "named" else "customer"
        bought = _Totals(orders[by], orders["time"], orders["value"], orders["value"] > 0)
        rows["revenue"], count = bought.between(rows[by], time, end)
        # A refund with no order in its window still has to be learned, so it counts as one order.
        rows["orders"] = rows["step_orders"] = np.maximum(count, rows["revenue"] != 0)
        if by == "customer" and self.followers.used[0]:
            following = self.followers.get(rows["trigger"], np.inf)
            rows["step_orders"] -= bought.between(rows[by], following, end)[1]
        if outcomes.unsubscribe_penalty:
            left = selected(reactions, reactions["is_order"] == 0)
            rows["unsubscribed"] = (
                _Totals(left["customer"], left["time"], np.ones(len(left)))
                .between(rows["customer"], time, end)[0]
                .clip(max=1)
            )


class _Totals:
    """Sums of amounts by key over spans of time. Complex numbers sort by key first, then time."""

    def __init__(self, key: Array, time: Array, *amounts: Array) -> None:
        place = _places(key, time)
        order = np.argsort(place, kind="stable")
        self._places = place[order]
        self._amounts = np.pad(np.array(amounts, float)[:, order], ((0, 0), (0, 1)))

    def between(self, key: Array, start: Array, end: Array) -> Array:
        first = self._places.searchsorted(_places(key, start), "left")
        stop = self._places.searchsorted(_places(key, end), "right")
        totals, some = np.zeros((len(self._amounts), len(key))), np.flatnonzero(stop > first)
        # Each span is summed on its own, so that one huge value cannot round away anybody else's.
        some = some[np.argsort(first[some], kind="stable")]
        bounds = np.column_stack([first[some], stop[some]]).ravel()
        totals[:, some] = np.add.reduceat(self._amounts, bounds, axis=1)[:, ::2]
        return totals


def _places(key: Array, time: Array) -> Array:
    places = np.empty(len(key), complex)
    # With these top bits, every key reads as an ordinary float: never NaN, and never flushed to zero.
    places.real, places.imag = (key >> np.uint64(3) | np.uint64(1 << 61)).view(np.float64), time
    return places


def _bucket(key: Array) -> Array:
    bucket: Array = (key >> np.uint64(8)).view(np.int64) & ((1 << _SIEVE_BITS) - 1)
    return bucket


def _chunk(rows: Array) -> _Chunk:
    return _Chunk(rows, float(rows["time"].min()), float(rows["time"].max()))
