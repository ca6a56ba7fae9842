"""Whether the fitted carryover is borne out by the part of past contacts that was pure chance.

A policy contacts some customers more than others, so exposure can predict orders without causing them.
The gap between each action and its logged probabilities is free of that, and serves as an instrument.
"""

from typing import NamedTuple

import numpy as np

from engine.core.settings import DAY
from engine.models.arrays import Array
from engine.models.columns import combined
from engine.models.history import EXPOSURE_HALF_LIVES, LAGS
from engine.refine.sample import Fit, Sample

PRIOR_SPREAD = 0.5  # of the slope, about 1
# With few orders before the next decision, steps say little and the window is the better guide.
LEAST_STEP_SHARE = 0.2
MEMORY_OVER_DOUBT = 2.0
CLEAR = 2.0  # standard errors


class Evidence(NamedTuple):
    """`slope` is the real carryover as a share of the fitted one."""

    slope: float = 0.0
    error: float = np.inf

    @property
    def trust(self) -> float:
        weight = PRIOR_SPREAD**2 / (PRIOR_SPREAD**2 + self.error**2)
        # A slope within one standard error of 1 is no reason to doubt the fit.
        return float(np.clip(1 + weight * (self.slope + min(self.error, 1) - 1), 0, 1))

    @property
    def clear(self) -> bool:
        return bool(self.slope > CLEAR * self.error)


def steps_tell(sample: Sample) -> bool:
    """Whether customers come back, and enough of their orders fall between one decision and the next."""
    returned = (sample.previous >= 0).any()
    return bool(
        returned and sample.rows["step_orders"].sum() >= LEAST_STEP_SHARE * sample.rows["orders"].sum()
    )


def chance_is_logged(sample: Sample) -> bool:
    """Whether most choices came with every action's probability. A lone propensity gives no instrument."""
    filled = sample.rows["filled"][sample.weight > 0]
    return bool(2 * filled.sum() < len(filled))


def remembers(sample: Sample, fit: Fit) -> bool:
    """Whether the exposure terms, taken together, stand clear of the posterior's own doubt about them."""
    exposed, head = (
        np.flatnonzero(fit.model.basis.reads(sample.schema.layout.exposures).any(0)),
        fit.posterior.step,
    )
    grams = fit.statistics.counts.sum(0)[:, exposed][:, :, exposed]
    terms = np.concatenate([head.mean[None], head.draws - head.mean])[:, :, exposed]
    signal, *doubts = np.einsum("dai,aij,daj->d", terms, grams, terms, optimize=True)
    return bool(signal > MEMORY_OVER_DOUBT * np.mean(doubts))


def weigh_dynamics(sample: Sample, fit: Fit, *among: Array) -> list[Evidence]:
    """The evidence in each of these sets of rows."""
    exposures, basis, head = sample.schema.layout.exposures, fit.model.basis, fit.posterior.step
    expected, blank = sample.inputs.copy(), sample.inputs.copy()
    expected[exposures] -= chance_exposures(sample)
    blank[exposures] = 0
    # The row's own action depends on its history, so the instrument takes an average action in its place.
    average = (np.bincount(sample.action, minlength=len(head.mean)) / len(sample) @ head.mean)[None]
    by_luck = combined(basis, average, sample.inputs) - combined(basis, average, expected)
    predicted = sample.predicted(basis, head)
    carried, residual = (
        predicted - sample.predicted(basis, head, blank),
        sample.rows["step_orders"] - predicted,
    )

    def weigh(chosen: Array) -> Evidence:
        instrument = by_luck[0].astype(float) * (chosen & ~sample.rows["partial"])
        if (strength := float(instrument @ carried)) <= 0:
            return Evidence()
        moments = instrument * residual
        return Evidence(1 + float(moments.sum()) / strength, clustered_error(moments, sample.rows) / strength)

    return list(map(weigh, among))


def chance_exposures(sample: Sample) -> Array:
    """(exposures, rows): how much of each exposure came from luck in the customer's latest decisions."""
    layout, rows = sample.schema.layout, sample.rows
    luck = np.eye(len(layout.actions), dtype=np.float32)[sample.action] - rows["probabilities"]
    luck[rows["filled"]] = 0
    by_lag = np.zeros((len(layout.lag_weights), len(sample)), np.float32)
    by_time = np.zeros((len(layout.time_weights), len(sample)), np.float32)
    earlier = np.arange(len(sample))
    for lag in range(LAGS):
        earlier = np.where(earlier >= 0, sample.previous[earlier], -1)
        drawn = (luck[earlier] * (earlier >= 0)[:, None]).T
        by_lag += layout.lag_weights[:, lag] @ drawn
        days = ((rows["time"] - rows["time"][earlier]).clip(0) / DAY).astype(np.float32)
        for half_life in EXPOSURE_HALF_LIVES:
            places = [layout.x.index(f"exposure_{half_life}d:{name}") for name in layout.actions[1:]]
            by_time += layout.time_weights[:, places] @ drawn[1:] * 0.5 ** (days / half_life)
    return np.concatenate([by_lag, by_time])


def clustered_error(values: Array, rows: Array) -> float:
    """The standard error of a sum over rows, where a customer's rows may move together."""
    totals = np.bincount(np.unique(rows["customer"], return_inverse=True)[1], values)
    return float(totals.std() * np.sqrt(len(totals)))
