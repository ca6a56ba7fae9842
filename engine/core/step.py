"""What one batch led to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import orjson

from engine.core.encoding import encode_decisions
from engine.core.events import ERASE, EventBatch
from engine.core.schema import Reason, Schema
from engine.models.arrays import Array


class Grounds(NamedTuple):
    """The engine's own decisions and their grounds, a row for each trigger. It begins as `Choices` does."""

    score: Array
    probabilities: Array
    action: Array
    explored: Array
    uplift: Array
    long_run: Array
    uncertainty: Array
    version: Array

    @classmethod
    def blank(cls, count: int, actions: int) -> Self:
        score, uplift, long_run, uncertainty = np.zeros((4, count, actions), np.float32)
        action, version = np.zeros((2, count), np.int64)
        chances, explored = np.zeros((count, actions)), np.zeros(count, bool)
        return cls(score, chances, action, explored, uplift, long_run, uncertainty, version)


class Summary(NamedTuple):
    decisions: dict[tuple[str, str], int]  # by action and reason
    blocked: dict[tuple[str, str], int]
    explored: int
    spend: dict[str, float]


CHOICE_REASONS = ("best", "explored")
MASK_REASONS = tuple(reason.name.lower() for reason in Reason if reason != Reason.ALLOWED)
DECISION_REASONS = (*CHOICE_REASONS, "shadow", *MASK_REASONS)


@dataclass
class Step:
    schema: Schema
    batch: EventBatch
    paused: bool
    places: Array  # of the decided triggers in the batch
    rows: Array
    grounds: Grounds
    settled: Array
    counts: dict[str, int]

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def customer_ids(self) -> list[str]:
        return list(map(self.batch.customer_ids.__getitem__, self.places.tolist()))

    @property
    def erased(self) -> list[str]:
        return [
            self.batch.customer_ids[place] for place in np.flatnonzero(self.batch.events["kind"] == ERASE)
        ]

    def lines(self) -> bytes:
        """The decisions as JSON Lines."""
        if not len(self):
            return b""
        ids = list(map(self.batch.ids.__getitem__, self.places.tolist()))
        grounds = self.grounds
        return encode_decisions(
            self.schema, ids, self.customer_ids, self.rows, grounds.probabilities, grounds.uncertainty
        )

    def decisions(self) -> list[dict[str, Any]]:
        return list(map(orjson.loads, self.lines().splitlines()))

    def summary(self) -> Summary:
        """A `none` that the rules forced has, as its reason, the first that masked an action."""
        rows, names, reasons = self.rows, self.schema.actions, len(DECISION_REASONS)
        blocked, shadow = rows["blocked"].astype(np.int64), rows["shadow"]
        sent = np.where(shadow, 0, rows["chosen"]).astype(np.int64)
        contacts = blocked[:, 1:]
        why = np.where(contacts.all(1), 2 + contacts.min(1), np.where(shadow, 2, rows["explored"]))

        def counted(action: Array, reason: Array) -> dict[tuple[str, str], int]:
            counts = np.bincount((action * reasons + reason).ravel()).tolist()
            return {
                (names[at // reasons], DECISION_REASONS[at % reasons]): n for at, n in enumerate(counts) if n
            }

        masked = np.nonzero(blocked)
        spend = np.bincount(sent, minlength=len(names)) * self.schema.costs
        return Summary(
            counted(sent, why),
            counted(masked[1], 2 + blocked[masked]),
            int(np.count_nonzero(rows["explored"] & ~shadow)),
            dict(zip(names[1:], spend[1:].tolist(), strict=True)),
        )
