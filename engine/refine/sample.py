"""The settled decisions that one refinement works on, and models fitted to them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from engine.core.lessons import inputs_of, statistics_of, training_weights
from engine.core.rows import selected
from engine.core.schema import Schema
from engine.models.arrays import Array
from engine.models.basis import Basis, Term
from engine.models.bundle import Model
from engine.models.columns import combined, derive_inputs
from engine.models.dictionary import spread_sample
from engine.models.posterior import Head, Posterior, fit_posterior
from engine.models.statistics import Statistics

MOST_CELLS = 60_000_000  # rows times inputs; bounds the job's memory however many features there are
LATEST_SHARE = 0.2


@dataclass(frozen=True)
class Sample:
    """Rows in order of time, with their (inputs, rows)."""

    schema: Schema
    rows: Array
    inputs: Array
    changed_at: float

    @classmethod
    def latest(cls, schema: Schema, rows: Array, changed_at: float) -> Self:
        """An unbroken stretch, as dynamics show only between a customer's successive decisions."""
        most = min(schema.config.refine.sample_rows, MOST_CELLS // len(schema.layout.inputs))
        rows = selected(rows, np.argsort(rows["time"], kind="stable")[-most:])
        return cls(schema, rows, derive_inputs(schema.layout, rows["x"]), changed_at)

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, which: Array) -> "Sample":
        return Sample(
            self.schema, selected(self.rows, which), self.inputs.compress(which, 1), self.changed_at
        )

    def seen_by(self, model: Model) -> "Sample":
        """The same rows, with the inputs that this model's forest gives."""
        inputs = inputs_of(self.schema, model, self.rows)
        return Sample(self.schema, self.rows, inputs, self.changed_at)

    @cached_property
    def action(self) -> Array:
        return self.rows["action"].astype(np.int64)

    @cached_property
    def present(self) -> Array:
        present: Array = self.rows["time"] >= self.changed_at
        return present

    @cached_property
    def recent(self) -> Array:
        return np.arange(len(self)) >= (1 - LATEST_SHARE) * len(self)

    @cached_property
    def weight(self) -> Array:
        age = self.rows["time"].max(initial=0) - self.rows["time"]
        fading = 0.5 ** (age / self.schema.config.learning.half_life)
        weight: Array = (training_weights(self.schema, self.rows) * fading).astype(np.float32)
        return weight

    @cached_property
    def spread(self) -> Array:
        """The inputs of a few thousand rows, enough to place and centre terms."""
        return self.inputs.take(spread_sample(len(self)), 1)

    @cached_property
    def previous(self) -> Array:
        """For each row, the place of the same customer's row before it; -1 if there is none."""
        order, previous = np.argsort(self.rows["customer"], kind="stable"), np.full(len(self), -1)
        same = np.diff(self.rows["customer"][order]) == 0
        previous[order[1:][same]] = order[:-1][same]
        return previous

    def statistics(self, model: Model) -> Statistics:
        return statistics_of(self.schema, model, self.rows, self.changed_at, self.inputs)

    def fit(self, model: Model, chains: list[Array] | None = None) -> "Fit":
        statistics = self.statistics(model)
        seed = [self.schema.config.seed, int(statistics.rows.sum())]
        return Fit(
            model, statistics, fit_posterior(self.schema.layout, model.basis, statistics, chains, seed)
        )

    def predicted(self, basis: Basis, head: Head, inputs: Array | None = None) -> Array:
        """Each row's expected target under the action that it had."""
        both = combined(
            basis, np.concatenate([head.past, head.mean]), self.inputs if inputs is None else inputs
        )
        own: Array = both[self.present * len(head.mean) + self.action, np.arange(len(self))]
        return own


@dataclass(frozen=True)
class Fit:
    model: Model
    statistics: Statistics
    posterior: Posterior

    @cached_property
    def inclusion(self) -> Array:
        """By column: the largest share of draws that hold it, in any block of any head."""
        inclusion: Array = np.concatenate([head.inclusion for head in self.posterior]).max(0)
        return inclusion

    def chains_on(self, basis: Basis, became: Mapping[Term, Term] | None = None) -> list[Array]:
        """Where the sampler ended, in the places of another basis, in which some terms `became` others."""
        old = self.model.basis
        at: dict[Term, int] = {basis.term(column): column for column in range(len(basis))}
        terms = (old.term(column) for column in range(len(old)))
        places = np.array([at.get((became or {}).get(term, term), -1) for term in terms])
        moved = [(chain // len(old), places[chain % len(old)]) for chain in self.posterior.chains]
        return [np.unique((block * len(basis) + column)[column >= 0]) for block, column in moved]
