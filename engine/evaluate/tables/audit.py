"""Checks on a log's columns: ids, second outcomes, and anything that the assignment depends on."""

import re
from typing import Literal

import numpy as np
import polars as pl
from scipy.special import ndtri

from engine.evaluate.scoring.log import MAX_LEVELS
from engine.models.arrays import Array

FALSE_ALARM_RATE = 0.001
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index|key)$|^$|^unnamed)|[a-z]I[dD]$")
_CUSTOMER_NAME = re.compile(
    r"(?i)(cust(omer)?|user|client|member|account|contact|subscriber|household|person|visitor)"
    r"[\W_]?(id|uuid|key|no|nr|number)|customer|user|client|e-?mail[\W_]?(address)?|id|uuid"
)
_FEWEST, _FEWEST_IDS = 20, 50


def customer_column(table: pl.DataFrame) -> str | None:
    """The column whose name says that it identifies people. A bare "id" may number rows, so it comes last."""
    named = [name for name in table.columns if _CUSTOMER_NAME.fullmatch(name)]
    varied = [name for name in named if table[name].n_unique() >= _FEWEST_IDS]
    return min(varied, key=lambda name: name.lower() in ("id", "uuid"), default=None)


def looks_like_id(name: str, column: pl.Series) -> bool:
    values = column.drop_nulls()
    distinct = values.n_unique()
    if distinct < _FEWEST_IDS:
        return False
    if _ID_NAME.search(name) and distinct > len(values) / 100:
        return True
    if not values.dtype.is_numeric():
        usable = values.unique_counts().top_k(MAX_LEVELS).sum()
        return distinct > 0.9 * len(values) or usable < len(values) / 2
    numbers = values.to_numpy()
    counts_up = np.ptp(numbers) < 10 * len(numbers) or np.all(np.diff(numbers) > 0)
    return bool(distinct == len(numbers) and np.all(numbers % 1 == 0) and counts_up)


def outcome_likeness(x: Array, outcome: Array) -> Literal["certain", "possible"] | None:
    """Whether the feature is a second outcome.

    It is certain where the feature gives the outcome away, as a basket does a purchase. It is possible where
    the outcome needs the feature, as a purchase needs a visit, but also an account.
    """
    x = np.nan_to_num(x.astype(float), nan=np.nanmin(x, initial=0) - 1)
    values, counts = np.unique(x, return_counts=True)
    if len(values) < 2 or np.ptp(outcome) == 0:
        return None
    unusual, happened = x != values[counts.argmax()], outcome != 0
    correlation = abs(np.corrcoef(x, outcome)[0, 1])
    if _implies(unusual, happened) or correlation > 0.99:
        return "certain"
    return "possible" if _implies(happened, unusual) or correlation > 0.9 else None


def _implies(cause: Array, result: Array) -> bool:
    if min(cause.sum(), (~cause).sum()) < _FEWEST:
        return False
    return bool(result[cause].mean() > 0.99 and result[~cause].mean() < 0.6)


def assigned_by_customer(customer: Array, action: Array, propensity: Array) -> bool:
    """Whether customers keep their action more than fresh draws would. Rows are by customer, then time."""
    returns = customer[1:] == customer[:-1]
    if returns.sum() < _FEWEST:
        return False
    weight = ((action[1:] == action[:-1]) / propensity[1:])[returns]  # 1 on average for fresh draws
    return bool(weight.mean() > 1.05 - ndtri(FALSE_ALARM_RATE) * weight.std() / np.sqrt(len(weight)))


def unbalanced(x: Array, categorical: list[int], action: Array, propensity: Array) -> list[int]:
    """The features whose distribution, weighted by propensity, differs between an action and the control.

    Rows must be independent. A log whose stated design is true shows any with `FALSE_ALARM_RATE`.
    """
    # The test is a normal approximation, which an action of a few rows would break.
    common = (np.bincount(action) >= _FEWEST)[action]
    if not common.any():
        return []
    x, action, propensity = x[common], np.unique(action[common], return_inverse=True)[1], propensity[common]
    actions = action.max() + 1
    scores = []
    for place, column in enumerate(x.T):
        level = _levels(column, place in categorical)
        cell, shape = level * actions + action, (level.max() + 1, actions)
        weights, squares = (
            np.bincount(cell, propensity**-power, np.prod(shape)).reshape(shape) for power in (1.0, 2.0)
        )
        # A level that happens to lack an action's rows would otherwise seem to have no variance.
        squares = np.maximum(squares, np.outer(np.bincount(level) / len(level), squares.sum(axis=0)))
        shares = weights / np.maximum(weights.sum(axis=0), 1) * len(level)
        scores.append(abs(shares[:, 1:] - shares[:, :1]) / np.sqrt(squares[:, 1:] + squares[:, :1] + 1))
    tests = max(1, sum(score.size for score in scores))
    limit = -ndtri(FALSE_ALARM_RATE / 2 / tests)
    return [place for place, score in enumerate(scores) if score.max(initial=0) > limit]


def listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) or "the features"


def _levels(column: Array, is_category: bool) -> Array:
    known = ~np.isnan(column)
    if is_category or not known.any():
        return np.where(known, np.minimum(column, _FEWEST) + 1, 0).astype(int)
    edges = np.unique(np.quantile(column[known], np.arange(1, 8) / 8, method="lower"))
    level = np.searchsorted(edges, column, "left") + np.searchsorted(edges, column, "right")
    return np.where(known, level + 1, 0)
