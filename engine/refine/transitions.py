"""How triggers are spaced, and how features move, between one customer's successive decisions."""

import numpy as np

from engine.core.lessons import gaps_in_days
from engine.models.arrays import Array
from engine.models.dictionary import is_category
from engine.models.history import NEVER
from engine.refine.planning.world import Spacing, Transitions
from engine.refine.sample import Sample

GAP_BUCKETS, GAP_QUANTILES = 6, 64
FITTED_STEPS, REPLAYED_STEPS = 40_000, 1024
CLEAR_EFFECT = 3.5  # standard errors; there are many features and actions to find a chance effect among
# The simulator makes no opens, clicks or visits, so their tallies move as features do.
_ACTIVITY = ("days_since_activity", "recent_opens", "recent_clicks", "recent_visits")


def fit_spacing(sample: Sample) -> Spacing:
    gaps, later = gaps_in_days(sample.schema, sample.rows), _latest_steps(sample)
    returns = float((gaps[sample.recent] < NEVER).mean())
    if not len(later):
        return Spacing(np.zeros(0), np.ones((1, 1)), 0.0)
    last, following = gaps[sample.previous[later]], gaps[later]
    edges = np.unique(np.quantile(last, np.arange(1, GAP_BUCKETS) / GAP_BUCKETS, method="lower"))
    buckets = [following[edges.searchsorted(last) == bucket] for bucket in range(len(edges) + 1)]
    shares = (np.arange(GAP_QUANTILES) + 0.5) / GAP_QUANTILES
    return Spacing(
        edges, np.array([np.quantile(b if len(b) else following, shares) for b in buckets]), returns
    )


def fit_transitions(sample: Sample) -> Transitions:
    layout, rows, later = sample.schema.layout, sample.rows, _latest_steps(sample)
    earlier = sample.previous[later]
    last, now = rows["x"][earlier].astype(float), rows["x"][later].astype(float)
    changed = (last != now) & np.isfinite(last) & np.isfinite(now)
    places = [*range(layout.declared.stop), *map(layout.x.index, _ACTIVITY)]
    moving = [place for place in places if changed[:, place].any()]
    categories = np.array([place for place in moving if is_category(layout, place)], np.int64)
    numbers = np.setdiff1d(np.array(moving, np.int64), categories)

    actions, bought = np.eye(len(layout.actions))[sample.action[earlier]], rows["step_orders"][earlier] > 0
    causes = np.column_stack([actions[:, 1:], bought, gaps_in_days(sample.schema, rows)[later]])
    weights, residuals = (
        np.zeros((len(layout.actions) + 4, len(numbers))),
        np.zeros((len(later), len(numbers))),
    )
    for column, place in enumerate(numbers):
        design = np.column_stack([last[:, place], last[:, place] * bought, np.ones(len(later)), causes])
        seen = np.isfinite(last[:, place] + now[:, place])
        weights[:, column] = _regress(design[seen], now[seen, place], slice(3, len(layout.actions) + 2))
        residuals[seen, column] = now[seen, place] - design[seen] @ weights[:, column]
    weights[3:-2] += weights[2]

    changes = np.where(changed, now, np.nan)[:, categories]
    replayed = slice(None, None, len(later) // REPLAYED_STEPS + 1)
    residuals, changes = (
        table[replayed] if len(later) else np.zeros((1, 0)) for table in (residuals, changes)
    )
    low, high = np.nanmin(now[:, numbers], 0, initial=np.inf), np.nanmax(now[:, numbers], 0, initial=-np.inf)
    return Transitions(numbers, weights[:2], weights[2:], residuals, low, high, categories, changes)


def _latest_steps(sample: Sample) -> Array:
    """The places of rows that follow another of the same customer."""
    return np.flatnonzero(sample.previous >= 0)[-FITTED_STEPS:]


def _regress(design: Array, target: Array, doubted: slice) -> Array:
    """Least squares, in which the `doubted` columns stay only if their effects are clear."""
    scale = np.sqrt((design**2).mean(0)) + 1e-30
    design = design / scale
    inverse = np.linalg.inv(design.T @ design + 1e-6 * np.eye(design.shape[1]))
    weights = inverse @ (design.T @ target)
    errors = np.sqrt(inverse.diagonal() * np.mean((target - design @ weights) ** 2))
    design[:, doubted] *= (np.abs(weights) > CLEAR_EFFECT * errors)[doubted]
    fitted: Array = np.linalg.lstsq(design, target, rcond=1e-9)[0] / scale
    return np.where(design.any(0), fitted, 0)
