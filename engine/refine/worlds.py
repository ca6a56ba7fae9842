"""Fits the simulator's world from the log, and checks it against real decisions."""

from typing import Any

import numpy as np

from engine.core.config import Config
from engine.core.lessons import MOST_SURVIVAL
from engine.core.rules import cap_table, channel_table
from engine.core.schema import Reason
from engine.core.settings import DAY
from engine.models.arrays import Array
from engine.models.columns import combined
from engine.models.scorer import carryover
from engine.refine.evidence import clustered_error
from engine.refine.planning.world import DayCaps, World
from engine.refine.sample import Fit, Sample
from engine.refine.transitions import fit_spacing, fit_transitions

STARTING_CUSTOMERS = 8192
_SIMULATED = (Reason.ALLOWED, Reason.CAP, Reason.PAUSED, Reason.STALE)  # other masks stay as they were logged


def fit_world(sample: Sample, fit: Fit) -> World:
    """`sample` must have the inputs that the fit's model gives."""
    schema, layout, posterior = sample.schema, sample.schema.layout, fit.posterior
    basis, summed = carryover(layout, fit.model)
    orders = posterior.step.mean.copy()
    if schema.config.refine.adaptive_reward:
        orders[:, 0] += recent_gaps(sample, fit)
    straight = np.broadcast_to(orders[0] * summed.any((1, 2)), orders.shape)
    response = np.zeros((4, len(layout.actions), len(basis)))
    own = len(fit.model.basis)
    response[:, :, :own] = orders, posterior.value.mean, posterior.unsubscribed.mean, -straight
    response[3, :, own:] = np.tensordot(orders[0], summed, 1)
    used = np.flatnonzero(response.any((0, 1)))

    starts = np.flatnonzero(sample.weight > 0)[-STARTING_CUSTOMERS:]
    retired = channel_table(schema.config).retired
    return World(
        layout,
        schema.prices,
        basis.subset(used),
        response[:, :, used],
        fit_spacing(sample),
        fit_transitions(sample),
        day_caps(schema.config),
        schema.config.refine.discount_half_life / DAY,
        MOST_SURVIVAL,
        sample.rows["x"][starts],
        sample.inputs[layout.estimates, starts].T,
        np.isin(sample.rows["blocked"][starts], _SIMULATED) & ~retired,
    )


def day_caps(config: Config) -> DayCaps:
    caps = cap_table(config)
    return DayCaps(caps.covers, caps.limit, caps.per / DAY)


def recent_gaps(sample: Sample, fit: Fit) -> Array:
    """By action: observed less predicted orders in the latest rows, shrunk to zero if it could be noise."""
    recent, actions = sample.where(sample.recent & (sample.weight > 0)), len(sample.schema.actions)
    residual = recent.rows["step_orders"] - recent.predicted(fit.model.basis, fit.posterior.step)
    counts = np.bincount(recent.action, minlength=actions) + 1
    gaps, variance = np.bincount(recent.action, residual, actions) / counts, fit.posterior.step.noise / counts
    shrunk: Array = gaps * (1 - 4 * variance / np.maximum(gaps**2, 4 * variance))
    return shrunk


def calibration(world: World, test: Sample) -> dict[str, Any]:
    """Simulated and real orders a decision, by action and by whether the decision before was a contact."""
    test = test.where(test.weight > 0)
    real = test.rows["step_orders"]
    simulated = combined(world.basis, world.response[0], test.inputs)[test.action, np.arange(len(test))]
    contacted = test.rows["x"][:, world.layout.lags.start] > 0
    groups = {f"given {name}": test.action == place for place, name in enumerate(world.layout.actions)}
    groups |= {"after a contact": contacted, "after no contact": ~contacted}
    return {
        name: {
            "decisions": int(group.sum()),
            "simulated": float(simulated[group].mean()),
            "real": float(real[group].mean()),
            "error": clustered_error((real - simulated)[group], test.rows[group]) / int(group.sum()),
        }
        for name, group in groups.items()
        if group.any()
    }
