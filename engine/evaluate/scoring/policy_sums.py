"""One policy's running sums over a log, and the figures that follow from them."""

from typing import Any

import numpy as np

from engine.evaluate.interval import entry_of
from engine.evaluate.scoring.estimators import Estimate, Evidence, GainSums, Method
from engine.models.arrays import Array

FEWEST_EFFECTIVE_ROWS = 5
MAX_UNSUPPORTED = 0.02
# Rounded, clipped or estimated propensities can move the mean weight this far from 1.
WEIGHT_TOLERANCE = 0.1


class PolicySums:
    """`support_is_known` says that the log gives every action's probability, and so what it never did."""

    def __init__(self, support_is_known: bool, usual_outcome: float) -> None:
        self.sums = GainSums(usual_outcome)
        self._support_is_known = support_is_known
        self._unsupported = self._contacts = self._cost = 0.0
        self._controls = 0

    def add(self, evidence: Evidence, policy: Array | None, possible: Array, cost: Array) -> None:
        """None is the logged policy. A choice that the log could not have made counts as the control."""
        if policy is None:
            self.sums.add_logged(evidence)
            supported = np.eye(possible.shape[1])[evidence.action]
        else:
            supported = np.where(possible, policy, 0.0)
            lost = 1 - supported.sum(axis=1)
            supported[:, 0] += lost
            self._unsupported += float(lost.sum())
            self.sums.add(evidence, supported)
        self._contacts += float(supported[:, 1:].sum())
        self._cost += float(np.vdot(supported, cost))
        self._controls += int(np.sum(evidence.action == 0))

    @property
    def weight_gap(self) -> float:
        """How far the mean weight is from 1, or 0 where chance and rounding could explain it.

        Below 1, the log holds no rows like some of the policy's choices. Above 1, the policy saw the logged
        action coming. Wrong propensities can do either.
        """
        if not self.sums.rows:
            return 0.0
        weight = self.sums.mean_weight.interval()
        gap = weight.estimate - 1
        tolerance = WEIGHT_TOLERANCE if self._support_is_known or gap > 0 else MAX_UNSUPPORTED
        return gap if abs(gap) > tolerance + (weight.high - weight.low) else 0.0

    @property
    def unsupported(self) -> float:
        """The share of the policy's choices that the log could not have made."""
        known = self._unsupported / max(1, self.sums.rows)
        return round(min(1.0, known + max(0.0, -self.weight_gap)), 6)

    def gain(self, method: Method) -> Estimate | None:
        thin = min(self.sums.effective_rows, self._controls) < FEWEST_EFFECTIVE_ROWS
        if thin or self.weight_gap or self.unsupported > MAX_UNSUPPORTED:
            return None
        return self.sums.gain(method)

    def entry(self, method: Method) -> dict[str, Any]:
        gain = self.gain(method)
        return entry_of(gain.interval() if gain else None)

    def details(self, method: Method) -> dict[str, Any]:
        """`cost` is per decision, and `roi` is the gain after cost for each unit spent."""
        rows, gain = max(1, self.sums.rows), self.gain(method)
        return {
            "rows": self.sums.rows,
            "effective_rows": round(self.sums.effective_rows),
            "unsupported": self.unsupported,
            "contact_rate": self._contacts / rows,
            "cost": self._cost / rows,
            "roi": entry_of(gain.interval().scaled(rows / self._cost) if gain and self._cost > 0 else None),
            "estimators": {each.value: self.entry(each) for each in Method},
        }
