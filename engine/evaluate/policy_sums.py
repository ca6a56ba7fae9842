"""One policy's running sums over a log, and the figures that follow from them."""

from typing import Any

import numpy as np

from engine.evaluate.estimators import Array, Estimate, Evidence, GainSums, Method
from engine.evaluate.interval import entry_of
from engine.evaluate.overlap import MAX_UNSUPPORTED, weight_mismatch

FEWEST_EFFECTIVE_ROWS = 5


class PolicySums:
    """`support_is_known` says that the log gives every action's probability, and so what it never did."""

    def __init__(self, support_is_known: bool) -> None:
        self.sums = GainSums()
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
    def unsupported(self) -> float:
        """The share of the policy's choices that the log could not have made."""
        if not self.sums.rows:
            return 0.0
        hidden = 0.0 if self._support_is_known else max(0.0, -weight_mismatch(self.sums))
        return round(min(1.0, self._unsupported / self.sums.rows + hidden), 6)

    def gain(self, method: Method) -> Estimate | None:
        thin = min(self.sums.effective_rows, self._controls) < FEWEST_EFFECTIVE_ROWS
        return None if thin or self.unsupported > MAX_UNSUPPORTED else self.sums.gain(method)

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
