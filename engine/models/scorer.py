"""One score for each action: the profit that it adds within the window, plus its long-run term."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from engine.models.arrays import Array
from engine.models.basis import COLUMN, Basis
from engine.models.bundle import Model
from engine.models.columns import expand, project
from engine.models.layout import Layout
from engine.models.posterior import DRAWS, Posterior
from engine.models.prices import Prices


class Scores(NamedTuple):
    """Money over `none`, as (actions, rows)."""

    uplift: Array
    long_run: Array
    doubts: Array  # (DRAWS, actions, rows): how far each posterior draw's score lies from the mean

    @property
    def total(self) -> Array:
        """(rows, actions)."""
        total: Array = (self.uplift + self.long_run).T
        return total

    @property
    def uncertainty(self) -> Array:
        """The score's standard deviation."""
        squares = np.square(self.doubts).reshape(DRAWS, -1)
        return np.sqrt(project(_MEAN_OF_DRAWS, squares)).reshape(self.uplift.shape)


_MEAN_OF_DRAWS = np.full((1, DRAWS), 1 / DRAWS, np.float32)


def carryover(layout: Layout, model: Model) -> tuple[Basis, Array]:
    """The basis with some more columns, and the map from baseline coefficients to the orders carried over.

    A baseline term that is straight in an exposure says what a contact does to every later decision. Summed
    over those, it is the term's other atom times the exposure's reach. The map is (terms, actions, columns).
    """
    basis, reach = model.basis, layout.reach(model.rhythm.survival, model.rhythm.decay)
    sides, reads = np.stack([basis.columns["left"], basis.columns["right"]]), basis.reads(layout.exposures)
    exposure, other = np.where(reads[0], sides, sides[::-1])
    unbounded = (basis.atoms["ramp"] != 0) & (basis.atoms["high"] == np.inf)
    straight = (reads.sum(0) == 1) & unbounded[exposure]
    factors = np.unique(other[straight])
    extra = np.array([(factor, 0, 0, 0) for factor in factors], COLUMN)
    summed = np.zeros((len(basis), len(layout.actions), len(factors)))
    atoms = basis.atoms[exposure[straight]]
    totals = atoms["gain"][:, None] * reach[atoms["input"] - layout.exposures.start]
    summed[np.flatnonzero(straight), :, factors.searchsorted(other[straight])] = totals
    return replace(basis, columns=np.concatenate([basis.columns, extra])), summed


class Scorer:
    """A posterior made ready to serve. It reads only the columns that some draw uses."""

    def __init__(
        self,
        layout: Layout,
        prices: Prices,
        model: Model,
        posterior: Posterior,
        long_term_weight: float,
        device: str,
    ) -> None:
        self._layout, self._prices, self._model = layout, prices, model
        self._long_term_weight = np.float32(long_term_weight)
        self._advantage = model.q_scorer.on(device) if model.q_scorer else None
        basis, summed = carryover(layout, model)
        step, tail = (
            np.concatenate([head.mean[None], head.draws]) for head in (posterior.step, posterior.tail)
        )

        def padded(weights: Array) -> Array:
            return np.concatenate([weights, np.zeros((*weights.shape[:-1], summed.shape[2]))], -1)

        carried = np.concatenate([np.zeros_like(step), np.tensordot(step[:, 0], summed, 1)], -1)
        window, tail = padded(step + tail), padded(tail - tail[:, :1])
        # The window already holds the tail, so only the carryover beyond it is added.
        beyond = model.trust * (carried - tail)
        # Carryover that no refinement has vouched for moves no score, but is still worth exploring.
        unvouched = 0 if model.trust else carried
        drawn = window - window[:, :1] + long_term_weight * (beyond + unvouched)
        # One block of (actions, columns) for each output of `score`: four means, then each draw's doubt.
        means = [window[0], padded(posterior.value.mean), padded(posterior.unsubscribed.mean), beyond[0]]
        weights = np.concatenate([*means, *(drawn[1:] - drawn[1:].mean(0))])
        used = np.flatnonzero(np.abs(weights).max(0) > 1e-12)
        self.basis = basis.subset(used)
        self._weights = np.ascontiguousarray(
            np.where(np.abs(weights) > 1e-12, weights, 0)[:, used], np.float32
        )

    def score(self, inputs: Array, policy: str, expected: Array | None = None) -> Scores:
        """`expected` is another learner's (actions, rows) orders, to be used in place of the posterior's."""
        prices, actions = self._prices, len(self._layout.actions)
        outputs = project(self._weights, expand(self.basis, inputs)).reshape(4 + DRAWS, actions, -1)
        orders, value, unsubscribed, beyond = outputs[:4]
        orders = orders if expected is None else expected
        if policy == "forest" and self._model.forest is not None:
            orders[1:] = orders[0] + np.nan_to_num(inputs[self._layout.forest][: actions - 1])
        profit, worth = prices.profit(orders, value, unsubscribed), prices.of_order(value)
        long_run = np.zeros_like(profit)
        if policy in ("combined", "dqn"):
            long_run = beyond * worth[0]
            if self._advantage is not None:
                long_run += self._advantage(inputs)
        outputs[4:] *= worth
        return Scores(profit - profit[0], self._long_term_weight * long_run, outputs[4:])

    def orders(self, inputs: Array) -> Array:
        """(actions, rows): expected orders in the window."""
        return project(self._weights[: len(self._layout.actions)], expand(self.basis, inputs))

    def drivers(self, inputs: Array, action: int) -> Array:
        """For one row: what each column of `self.basis` adds to an action's effect on orders."""
        drivers: Array = (self._weights[action] - self._weights[0]) * expand(self.basis, inputs)[:, 0]
        return drivers
