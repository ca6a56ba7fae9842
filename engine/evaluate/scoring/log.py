"""Logged decisions, whatever their source, with what the engine would have done. They are kept on disk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from engine.core.config import Config
from engine.models.arrays import Array

# These policies pick one action's column for a row: -1 for an action that the log lacks, or this.
NOT_SCORED = -2
PICKS = ("engine_frozen", "online_only", "forest_only", "dqn_only", "rule")
DOUBTFUL = "doubtful"  # the design of a log that does not fit the one declared
SAMPLE_CELLS = 6_000_000
PIECE_ROWS = 50_000
MAX_LEVELS = 200  # of a category feature; rarer values are taken as missing
MAX_SEGMENTS, OTHER_SEGMENT = 12, "other"


def blank_rows(count: int, actions: int, features: int) -> Array:
    """`probabilities` are the log's, and NaN where it gave only `propensity`. `engine` holds the engine's."""
    by_action = [(name, "f4", (actions,)) for name in ("probabilities", "engine", "uplift")]
    rows = np.zeros(
        count,
        [
            *((name, "f8") for name in ("time", "propensity", "outcome")),
            *((name, "i2") for name in ("action", "segment", *PICKS)),
            *by_action,
            ("customer", "u8"),
            ("orders", "f4"),
            ("x", "f4", (max(1, features),)),
        ],
    )
    for name, *_ in by_action:
        rows[name] = np.nan
    for name in PICKS:
        rows[name] = NOT_SCORED
    return rows


@dataclass(frozen=True)
class Prices:
    """What turns an outcome into profit. The arrays are by action."""

    margin: float
    fixed: Array
    per_order: Array
    discount: Array

    @classmethod
    def of(cls, config: Config) -> "Prices":
        contacts = [config.actions[name] for name in config.action_names[1:]]
        columns = [(0, 0, 0), *((each.cost, each.cost_per_order, each.discount) for each in contacts)]
        return cls(config.outcomes.margin, *np.array(columns, float).T)

    def cost(self, outcome: Array, orders: Array) -> Array:
        """(rows, actions): what each action costs, given the outcome and orders that follow it."""
        return np.asarray(self.fixed + self.per_order * orders + self.discount * outcome)


@dataclass(kw_only=True)
class Log:
    """`actions` start with the control. `categorical` lists columns of `x`; `segment` indexes `segments`."""

    folder: Path
    source: str
    design: str
    outcome: str
    actions: Sequence[str]
    prices: Prices
    categorical: list[int]
    timed: bool
    seed: int
    segment_by: str | None = None
    segments: Sequence[str] = ()
    picks: list[str] = field(default_factory=list)  # those of `PICKS` to report
    refinements: dict[str, int] | None = None
    warnings: list[str] = field(default_factory=list)
    rows: int = field(default=0, init=False)
    _row: np.dtype[Any] = field(init=False)

    def append(self, rows: Array) -> None:
        with (self.folder / "rows").open("ab") as file:
            file.write(rows.tobytes())
        self._row, self.rows = rows.dtype, self.rows + len(rows)

    def pieces(self) -> Iterator[tuple[Array, Array]]:
        """The rows in order, and which of them belong to a random sample that fits in memory."""
        random = np.random.default_rng(self.seed)
        for start in range(0, self.rows, PIECE_ROWS):
            count = min(PIECE_ROWS, self.rows - start)
            rows = np.fromfile(self.folder / "rows", self._row, count, offset=start * self._row.itemsize)
            share = SAMPLE_CELLS / (rows["x"].shape[1] + 4 * len(self.actions)) / self.rows
            yield rows, random.random(len(rows)) < share
