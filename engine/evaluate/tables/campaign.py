"""A table together with its design: which features may be used, and each row's propensities."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from engine.core.settings import DAY
from engine.evaluate.errors import LogError
from engine.evaluate.scoring.crossfit import CrossFit, assignment_model
from engine.evaluate.scoring.log import MAX_LEVELS
from engine.evaluate.scoring.overlap import SMALLEST_PROPENSITY
from engine.evaluate.tables import audit
from engine.evaluate.tables.spec import TableSpec
from engine.evaluate.tables.table import Table
from engine.models.arrays import Array

CERTAIN = 0.98


@dataclass(frozen=True)
class Piece:
    """Rows of the table. `x` holds the features, then any time.

    `probabilities` is None where only the logged action's propensity is known.
    """

    frame: pl.DataFrame
    x: Array
    customer: Array
    propensity: Array
    probabilities: Array | None

    def __getitem__(self, rows: slice) -> "Piece":
        probabilities = None if self.probabilities is None else self.probabilities[rows]
        return Piece(
            self.frame[rows], self.x[rows], self.customer[rows], self.propensity[rows], probabilities
        )


class Campaign:
    """Audits the table on a sample, and refuses one whose actions cannot be compared."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.warnings = list(table.warnings)
        spec = table.spec
        self.design = "randomized" if spec.randomized else "logged" if spec.propensity else "observational"
        self.columns = {name: f"x{place}" for place, name in enumerate(table.features)}
        self.fits_design = True
        self._assignment: CrossFit | None = None
        sample = table.sample()
        self._levels = {
            column: commonest(sample[column], MAX_LEVELS)
            for column in self.columns.values()
            if sample[column].dtype == pl.String
        }
        self._leave_out_ids(sample)
        suspects = self._unbalanced(sample)
        suspects = self._leave_out_outcomes(sample, suspects)
        if self.design == "observational":
            self._estimate_propensities(sample, suspects)
        elif suspects:
            self._doubt_design(sample, suspects)
        if table.timed and "customer" in sample.columns:
            self._shuffle_if_assigned_by_customer(sample.sort("who", "order"))

    @property
    def categorical(self) -> list[int]:
        return [place for place, column in enumerate(self.columns.values()) if column in self._levels]

    def pieces(self) -> Iterator[Piece]:
        return map(self._piece, self.table.pieces())

    @property
    def _inputs(self) -> dict[str, str]:
        """The columns of `x`. Time is one, as the shares of actions may have changed with the season."""
        time = self.table.spec.time
        return self.columns if time is None else {**self.columns, time: "time"}

    def _piece(self, frame: pl.DataFrame) -> Piece:
        x, customer, action = self._matrix(frame), frame["who"].to_numpy(), frame["action"].to_numpy()
        if self.design == "logged":
            propensity = frame["propensity"].to_numpy()
            if len(self.table.actions) > 2:
                return Piece(frame, x, customer, propensity, None)
            both = np.where(action[:, None] == (0, 1), propensity[:, None], 1 - propensity[:, None])
            return Piece(frame, x, customer, propensity, both)
        shares = self.table.counts / self.table.rows
        probabilities = np.tile(shares, (len(frame), 1))
        if self._assignment:
            probabilities = self._assignment.predict(x, customer)
            # An action that customers like this one hardly ever got is not measured for them.
            probabilities[probabilities < np.minimum(1 - CERTAIN, shares / 5)] = 0
            probabilities /= np.maximum(probabilities.sum(axis=1, keepdims=True), 1e-12)
        return Piece(frame, x, customer, probabilities[np.arange(len(frame)), action], probabilities)

    def _matrix(self, frame: pl.DataFrame) -> Array:
        x = np.zeros((len(frame), max(1, len(self._inputs))), np.float32)
        for place, column in enumerate(self._inputs.values()):
            values = frame[column] / DAY if column == "time" else frame[column]
            if column in self._levels:
                values = values.replace_strict(self._levels[column], default=None, return_dtype=pl.Float32)
            x[:, place] = values.clip(-1e30, 1e30).to_numpy()
        return x

    def _leave_out_ids(self, sample: pl.DataFrame) -> None:
        for name, column in list(self.columns.items()):
            if audit.looks_like_id(name, sample[column]):
                del self.columns[name]
                repeats = sample[column].n_unique() < len(sample) and "customer" not in sample.columns
                advice = " If it names customers, pass it as --customer, or the intervals are too narrow."
                self.warnings.append(
                    f"Column {name!r} looks like an id, and was left out." + advice * repeats
                )
            elif not sample[column].count():
                del self.columns[name]

    def _unbalanced(self, sample: pl.DataFrame) -> list[str]:
        if "customer" in sample.columns:
            sample = sample.sort("draw").unique("customer", keep="first", maintain_order=True)
        if self.design == "logged":
            sample = sample.filter(pl.col("propensity").is_between(SMALLEST_PROPENSITY, 1, closed="left"))
        if sample.is_empty() or not self._inputs:
            return []
        piece = self._piece(sample)
        places = audit.unbalanced(piece.x, self.categorical, sample["action"].to_numpy(), piece.propensity)
        return [list(self._inputs)[place] for place in places]

    def _leave_out_outcomes(self, sample: pl.DataFrame, unbalanced: list[str]) -> list[str]:
        x, outcome = self._matrix(sample), sample["outcome"].to_numpy()
        for place, name in enumerate(list(self.columns)):
            if name in self.table.kept or not (likeness := audit.outcome_likeness(x[:, place], outcome)):
                continue
            # Under a known design, only something that happens after the action can differ by action.
            if likeness == "certain" or (name in unbalanced and self.design != "observational"):
                del self.columns[name]
                result = "and was left out. If it was known before the action, pass it to --keep."
            else:
                result = "and was kept. Unless it was known before the action, pass it to --ignore."
            self.warnings.append(f"Column {name!r} looks like a second outcome {result}")
        return [name for name in unbalanced if name in self._inputs]

    def _fit_assignment(self, piece: Piece) -> CrossFit:
        action = piece.frame["action"].to_numpy()
        return assignment_model(piece.x, self.categorical, action, piece.customer, len(self.table.actions))

    def _estimate_propensities(self, sample: pl.DataFrame, suspects: list[str]) -> None:
        self._assignment = self._fit_assignment(self._piece(sample))
        probabilities = self._piece(sample).probabilities
        assert probabilities is not None
        certain = np.mean(np.isin(probabilities[:, 0], (0, 1)))
        if certain > 0.5:
            raise _no_overlap(float(certain), suspects)
        self.warnings.append(
            "This result is observational: propensities were estimated from the table's columns, "
            "so anything else that drove both the action and the outcome biases it."
        )

    def _doubt_design(self, sample: pl.DataFrame, suspects: list[str]) -> None:
        piece = self._piece(sample)
        fitted = self._fit_assignment(piece).predict(piece.x, piece.customer)
        foreseen = fitted[np.arange(len(sample)), sample["action"].to_numpy()] > CERTAIN
        certain = np.mean(foreseen & (piece.propensity < 0.9))
        if certain > 0.25:
            raise _no_overlap(float(certain), suspects)
        claim = "were randomised" if self.design == "randomized" else "have the right propensities"
        self.warnings.append(
            f"The assignment is predicted by {audit.listed(suspects)}, which should not be so if actions "
            f"{claim}. Pass columns recorded after the action to --ignore, or use --estimate-propensities."
        )
        self.fits_design = False
        controls = sample.filter(pl.col("action") == 0)
        for name in suspects:
            if name in self.columns and controls[self.columns[name]].n_unique() == 1:
                del self.columns[name]
                self.warnings.append(
                    f"Column {name!r} was left out: like opens and clicks, it never varies without a contact."
                )

    def _shuffle_if_assigned_by_customer(self, sample: pl.DataFrame) -> None:
        piece = self._piece(sample)
        propensity = np.maximum(piece.propensity, SMALLEST_PROPENSITY)
        if audit.assigned_by_customer(piece.customer, sample["action"].to_numpy(), propensity):
            self.table.timed = False
            self.warnings.append(
                "Customers keep their action from row to row, so their earlier rows would give the later "
                "ones away. They were replayed one customer after another, not in order of time."
            )


@contextmanager
def open_campaign(source: Any, spec: TableSpec) -> Iterator[Campaign]:
    """Read and audit a file or a data frame. Its typed copy lasts, in a temporary folder, until the exit."""
    with TemporaryDirectory(prefix="liftstream-") as folder:
        yield Campaign(Table(source, spec, Path(folder)))


def commonest(column: pl.Series, limit: int) -> dict[str, int]:
    """The most frequent values, each with its rank."""
    counts = column.drop_nulls().value_counts().sort("count", column.name, descending=True).head(limit)
    return {value: code for code, value in enumerate(counts[column.name])}


def _no_overlap(share: float, suspects: list[str]) -> LogError:
    return LogError(
        f"no overlap: in {share:.0%} of rows the action follows from {audit.listed(suspects)}, so no like "
        "customers got another action to compare with. Randomise some decisions, or pass columns recorded "
        "after the action to --ignore"
    )
