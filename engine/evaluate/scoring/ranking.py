"""How well a score ranks customers by one action's effect. Rows hold that action or the control."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.evaluate.interval import entry_of
from engine.evaluate.scoring.estimators import Evidence, effect_among
from engine.models.arrays import Array

CURVE_POINTS = 50


@dataclass(frozen=True)
class Trial:
    """One action against the control. `weight` is one over the propensity of the logged action."""

    treated: Array
    outcome: Array
    weight: Array

    @property
    def has_ideal_curve(self) -> bool:
        """Only yes/no outcomes under constant propensities have a best possible curve to scale by."""
        constant = all(np.ptp(self.weight[self.treated == arm]) == 0 for arm in (True, False))
        return constant and bool(np.isin(self.outcome, (0, 1)).all())


def qini_curve(trial: Trial, score: Array) -> tuple[Array, Array]:
    """Radcliffe's (2007) curve, weighted by propensity: shares targeted, best first, and the outcome gained.

    The gain is per customer of the whole population, in the outcome's units. It is NaN until the
    targeted rows include a control. Tied scores enter together.
    """
    order = np.argsort(-score, kind="stable")
    ends = np.append(np.flatnonzero(np.diff(score[order])), len(order) - 1)

    def running(values: Array) -> Array:
        return np.take(np.cumsum((values * trial.weight)[order]), ends)

    treated, controls = running(trial.treated), running(~trial.treated)
    expected = running(trial.outcome * ~trial.treated) * treated / np.where(controls > 0, controls, np.nan)
    gain = (running(trial.outcome * trial.treated) - expected) / treated[-1]
    return np.append(0, (ends + 1) / len(order)), np.append(0, gain)


def qini_area(trial: Trial, score: Array) -> float:
    """The area between the curve and random targeting, bridging the stretch that has no controls."""
    share, gain = qini_curve(trial, score)
    known = np.isfinite(gain)
    return float(np.trapezoid(gain[known], share[known]) - gain[-1] / 2)


def qini_coefficient(trial: Trial, score: Array) -> float | None:
    """The area over the ideal curve's, as scikit-uplift's `qini_auc_score` defines it."""
    if not trial.has_ideal_curve:
        return None
    # The ideal order: treated buyers, then everyone who did not buy, then control buyers.
    treated, buyers = trial.treated, trial.outcome == 1
    won = buyers[treated].mean()
    share = [0, np.mean(buyers & treated), 1 - np.mean(buyers & ~treated), 1]
    effect = won - buyers[~treated].mean()
    ideal = np.trapezoid([0, won, won, effect], share) - effect / 2
    return float(qini_area(trial, score) / ideal) if ideal > 0 else None


def rank_quality(evidence: Evidence, action: int, score: Array) -> dict[str, Any]:
    """The Qini figures, and the action's effect among the top 10% and 30% by score."""
    pair = np.isin(evidence.action, (0, action))
    trial = Trial(evidence.action[pair] == action, evidence.reward[pair], 1 / evidence.propensity[pair])
    share, gain = qini_curve(trial, score[pair])
    grid = np.linspace(0, 1, CURVE_POINTS + 1)
    place = _places(score)
    return {
        "qini": qini_coefficient(trial, score[pair]),
        "qini_area": qini_area(trial, score[pair]),
        "curve": [None if np.isnan(value) else float(value) for value in np.interp(grid, share, gain)],
        "lift_at_10": entry_of(effect_among(evidence, place < 0.1, action)),
        "lift_at_30": entry_of(effect_among(evidence, place < 0.3, action)),
    }


def calibration(evidence: Evidence, action: int, score: Array) -> list[dict[str, Any]]:
    """Predicted against measured effect by decile of the score, best first."""
    decile = (_places(score) * 10).astype(int)
    return [
        {"predicted": float(score[rows].mean()), "measured": entry_of(effect_among(evidence, rows, action))}
        for rows in (decile == number for number in np.unique(decile))
    ]


def _places(score: Array) -> Array:
    """The share of rows ranked ahead of each row."""
    return np.argsort(np.argsort(-score, kind="stable")) / len(score)
