"""Compares a candidate with the live model on real decisions that neither was fitted on.

Judged on one step, a far-sighted policy always loses; judged in its own simulator, any policy wins. So the
value here is the doubly robust profit in the window, plus only the carryover that the data have borne out.
No Q-network takes part, as it would be marking its own work.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from engine.core.rows import propensity
from engine.models.arrays import Array
from engine.models.forest import half_of
from engine.models.scorer import Scorer, Scores
from engine.refine.evidence import CLEAR, clustered_error
from engine.refine.sample import Fit, Sample

LEAST_ROWS, LEAST_ORDERS, LEAST_HELD_OUT = 500, 30, 25
MOST_WEIGHT = 50.0


class Gain(NamedTuple):
    """The candidate's lead, per held-out decision."""

    estimate: float
    error: float

    @classmethod
    def over(cls, rows: Array, leads: Array) -> "Gain":
        return cls(float(leads.mean(dtype=float)), clustered_error(leads, rows) / len(rows))

    @property
    def is_loss(self) -> bool:
        return self.estimate < -CLEAR * self.error

    @property
    def is_gain(self) -> bool:
        return self.estimate > CLEAR * self.error


class Comparison(NamedTuple):
    loss_saved: Gain
    window_profit: Gain
    value: Gain

    @property
    def objection(self) -> str | None:
        if not np.isfinite(self).all():
            return "the candidate's scores are not finite"
        # Either test fails one good candidate in forty, so a clear gain in the other overrules it.
        if self.loss_saved.is_gain or self.value.is_gain:
            return None
        if self.loss_saved.is_loss:
            return "the candidate predicts held-out orders worse than the live model"
        return "the candidate's held-out value is below the live model's" if self.value.is_loss else None


def held_out(sample: Sample) -> Array:
    """The latest rows of half the customers. The other half's keep the candidate up to date."""
    held: Array = sample.recent & (sample.rows["customer"] >> np.uint64(2) & np.uint64(1) == 1)
    return held


def lack_of_data(sample: Sample, held: Array) -> str | None:
    usable = sample.weight > 0
    rows, orders = int(usable.sum()), int(sample.rows["orders"][usable].sum())
    if rows < LEAST_ROWS or orders < LEAST_ORDERS:
        return (
            f"too little data: {rows:,} settled decisions that had a choice, with {orders:,} orders; "
            f"it takes {LEAST_ROWS} and {LEAST_ORDERS}"
        )
    halves = np.bincount(half_of(sample.rows["customer"][usable & ~held]), minlength=2)
    if min((usable & held).sum(), halves.min()) < LEAST_HELD_OUT:
        return "too little data: the recent decisions that had a choice are for too few customers to test on"
    return None


def compare(test: Sample, candidate: Fit, live: Fit) -> Comparison:
    if not all(np.isfinite(head.mean).all() for head in candidate.posterior):
        return Comparison(*[Gain(np.nan, np.nan)] * 3)
    test = test.where(test.weight > 0)
    rows, each, prices = test.rows, np.arange(len(test)), test.schema.prices
    new_view, old_view = test.seen_by(candidate.model), test.seen_by(live.model)
    (new, new_orders), (old, old_orders) = _scored(new_view, candidate), _scored(old_view, live)
    errors = [(rows["orders"] - orders) ** 2 for orders in (new_orders, old_orders)]
    if candidate.model.trust:
        # The rest of the window depends on later decisions, and the candidate does not act on it.
        errors = [_step_errors(new_view, candidate), _step_errors(old_view, live)]

    # Orders are valued at their expected size, as the spread of real sizes would drown any difference.
    size = new_view.predicted(candidate.model.basis, candidate.posterior.value)
    worth = prices.of_order(size)[test.action, each]
    profit = (new.uplift + old.uplift) / 2
    surprise = (rows["orders"] - (new_orders + old_orders) / 2) * worth
    profit[test.action, each] += surprise * np.minimum(1 / propensity(rows), MOST_WEIGHT)

    picks = [np.where(rows["probabilities"] > 0, scores.total, -np.inf).argmax(1) for scores in (new, old)]
    window, later = (table[picks[0], each] - table[picks[1], each] for table in (profit, new.long_run))
    return Comparison(*(Gain.over(rows, leads) for leads in (errors[1] - errors[0], window, window + later)))


def _scored(test: Sample, fit: Fit) -> tuple[Scores, Array]:
    """Each action's score, and the orders expected under the action taken."""
    schema, inputs = test.schema, test.inputs
    weight = schema.config.refine.long_term_weight
    scorer = Scorer(
        schema.layout, schema.prices, replace(fit.model, q_scorer=None), fit.posterior, weight, "cpu"
    )
    return scorer.score(inputs, "combined"), scorer.orders(inputs)[test.action, np.arange(len(test))]


def _step_errors(test: Sample, fit: Fit) -> Array:
    errors: Array = (test.rows["step_orders"] - test.predicted(fit.model.basis, fit.posterior.step)) ** 2
    return errors
