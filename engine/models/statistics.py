"""What each action's rows add up to. Sums from different partitions, on one basis, simply add."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from engine.models.arrays import Array
from engine.models.storage import picked

# The targets follow the basis columns, so one matrix of products holds all that a regression needs.
STEP, TAIL, UNSUBSCRIBED = range(3)
COUNT_TARGETS = 3
PAST, PRESENT = range(2)
PAST_KEPT = 0.7  # of an earlier period, when another change follows


class Lesson(NamedTuple):
    """Settled decisions, as the models see them."""

    columns: Array  # (columns, rows)
    action: Array
    weight: Array
    counts: Array  # (COUNT_TARGETS, rows)
    value: Array  # of an average order in the row's window
    time: Array
    precision: Array  # (2, rows): of the counts and of the value


@dataclass
class Statistics:
    """Weighted sums of products, by period and action: before and since the last change in response."""

    counts: Array  # (period, action, columns + COUNT_TARGETS, the same)
    values: Array  # (period, action, columns + 1, the same), over rows with orders
    time: float = -np.inf  # when the weights were last brought up to date

    @classmethod
    def empty(cls, actions: int, columns: int) -> Self:
        counts, values = (np.zeros((2, actions, columns + n, columns + n)) for n in (COUNT_TARGETS, 1))
        return cls(counts, values)

    @property
    def rows(self) -> Array:
        """(period, action): the weight learned."""
        return self.counts[:, :, 0, 0]

    @property
    def orders(self) -> Array:
        return self.values[:, :, 0, 0]

    @property
    def repeats(self) -> float:
        """How many windows hold each order. Rows that share orders say less than their number suggests."""
        step, tail = self.counts[:, :, 0, -COUNT_TARGETS:].sum((0, 1))[[STEP, TAIL]].clip(0)
        return float(1 + tail / (step + 1))

    def learn(self, lesson: Lesson, changed_at: float, half_life: float) -> None:
        # Ageing every sum is dear, so it waits until it would show.
        if (latest := float(lesson.time.max())) - self.time > half_life / 256:
            self._age(latest, half_life)
        weight = lesson.weight * 0.5 ** ((self.time - lesson.time) / half_life)
        cell = (lesson.time >= changed_at) * self.counts.shape[1] + lesson.action
        orders = (lesson.counts[STEP] + lesson.counts[TAIL]) * lesson.precision[1]
        _add_products(self.counts, cell, weight * lesson.precision[0], lesson.columns, lesson.counts)
        _add_products(self.values, cell, weight * orders, lesson.columns, lesson.value[None])

    def add(self, other: "Statistics", half_life: float) -> None:
        if other.time > -np.inf:
            self._age(max(self.time, other.time), half_life)
            left = 0.5 ** ((self.time - other.time) / half_life)
            self.counts += left * other.counts
            self.values += left * other.values

    def close_period(self, recent: "Statistics | None" = None, half_life: float = np.inf) -> None:
        """Move the present into the past, all but the `recent` part of it."""
        if recent is not None and recent.time > -np.inf:
            self._age(max(self.time, recent.time), half_life)
            recent._age(self.time, half_life)
        for name in ("counts", "values"):
            sums = getattr(self, name)
            kept = 0 if recent is None else getattr(recent, name)[PRESENT]
            sums[PAST] = PAST_KEPT * sums[PAST] + sums[PRESENT] - kept
            sums[PRESENT] = kept

    def to_tree(self) -> dict[str, Any]:
        """The matrices are symmetric, so only their upper halves are stored."""
        whole = {"counts": self.counts, "values": self.values}
        halves = {name: sums[(..., *np.triu_indices(sums.shape[-1]))] for name, sums in whole.items()}
        return {**halves, "time": self.time, "columns": self.values.shape[-1] - 1}

    @classmethod
    def from_tree(cls, tree: dict[str, Any], action_sources: Array) -> Self:
        statistics = cls.empty(len(action_sources), tree["columns"])
        statistics.time = tree["time"]
        for name in ("counts", "values"):
            sums = getattr(statistics, name)
            left, right = np.triu_indices(sums.shape[-1])
            sums[..., left, right] = sums[..., right, left] = picked(tree[name], action_sources, axis=1)
        return statistics

    def _age(self, time: float, half_life: float) -> None:
        if self.time > -np.inf and time > self.time:
            left = 0.5 ** ((time - self.time) / half_life)
            self.counts *= left
            self.values *= left
        self.time = time


def _add_products(sums: Array, cell: Array, weight: Array, columns: Array, targets: Array) -> None:
    used = np.flatnonzero(weight > 0)
    used = used[np.argsort(cell[used], kind="stable")]
    table = np.empty((sums.shape[-1], len(used)), np.float32)
    np.take(columns, used, axis=1, out=table[: len(columns)], mode="clip")
    table[len(columns) :] = targets[:, used]
    table *= np.sqrt(weight[used], dtype=np.float32)
    cells, starts = np.unique(cell[used], return_index=True)
    for place, part in zip(cells, np.split(table, starts[1:], axis=1), strict=False):
        sums[divmod(place, sums.shape[1])] += part @ part.T
