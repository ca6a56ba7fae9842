"""Which comparisons a log can support."""

from typing import Any

import numpy as np

from engine.evaluate.errors import LogError
from engine.evaluate.scoring.log import Log
from engine.models.arrays import Array

SMALLEST_PROPENSITY = 0.001
FEWEST_CUSTOMERS = 10
FEWEST_OUTCOMES_PER_ACTION = 5
THIN_OUTCOMES = 30


def offers_contrast(rows: Array) -> Array:
    """Whether the row's action was drawn by chance, with the control among the chances."""
    propensity = rows["propensity"]
    return np.asarray((propensity > 0) & (propensity < 1 - 1e-7) & (rows["probabilities"][:, 0] != 0))


class Overlap:
    """Audits a log in one pass, refuses one that supports no figure, and keeps its `sample`."""

    def __init__(self, log: Log) -> None:
        self._log = log
        actions = len(log.actions)
        self.counts, self._outcomes = np.zeros((2, actions), int)
        self._smallest = np.ones(actions)
        self.clipped = 0
        self.has_full_probabilities = True
        samples = []
        for every, sampled in log.pieces():
            kept = offers_contrast(every)
            rows = every[kept]
            self.counts += np.bincount(rows["action"], minlength=actions)
            self._outcomes += np.bincount(rows["action"][rows["outcome"] != 0], minlength=actions)
            np.minimum.at(self._smallest, rows["action"], rows["propensity"])
            self.clipped += int(np.sum(rows["propensity"] < SMALLEST_PROPENSITY))
            self.has_full_probabilities &= not np.isnan(rows["probabilities"]).any()
            samples.append(every[kept & sampled])
        self.rows = int(self.counts.sum())
        self.sample: Array = np.concatenate(samples)
        self._refuse()

    def possible(self, rows: Array) -> Array:
        """(rows, actions): the actions that the log could have taken, as far as it tells."""
        return np.asarray((rows["probabilities"] != 0) & (self.counts > 0))

    def summary(self) -> dict[str, Any]:
        by_action = zip(self.counts.tolist(), self._outcomes.tolist(), self._smallest.tolist(), strict=True)
        return {
            "compared_rows": self.rows,
            "rows_without_contrast": self._log.rows - self.rows,
            "clipped_rows": self.clipped,
            "actions": {
                name: {"rows": rows, "outcomes": outcomes, "smallest_propensity": smallest if rows else None}
                for name, (rows, outcomes, smallest) in zip(self._log.actions, by_action, strict=True)
            },
        }

    def warnings(self) -> list[str]:
        warnings = []
        if forced := self._log.rows - self.rows:
            warnings.append(
                f"{forced:,} of {self._log.rows:,} rows offer no contrast, as their action was forced or the "
                f"control was not possible. The figures are for the other {self.rows:,}."
            )
        if self.clipped:
            warnings.append(
                f"{self.clipped:,} rows with a propensity below {SMALLEST_PROPENSITY} were clipped to it."
            )
        thin = (self.counts > 0) & (self._outcomes < THIN_OUTCOMES)
        if thin.any():
            names = ", ".join(repr(self._log.actions[place]) for place in np.flatnonzero(thin)[:5])
            warnings.append(
                f"Fewer than {THIN_OUTCOMES} rows have an outcome under {names}, so intervals are rough."
            )
        return warnings

    def _refuse(self) -> None:
        logged, outcomes = np.count_nonzero(self.counts), self._outcomes.sum()
        if not self.rows:
            raise LogError(
                "no overlap: no row's action was drawn by chance with the control among the chances, "
                "so there is nothing to compare. Randomise some decisions"
            )
        if not self.counts[0]:
            raise LogError(f"no control: no row that offers a contrast got {self._log.actions[0]!r}")
        if logged == 1:
            raise LogError("no overlap: every row that offers a contrast got the control")
        if outcomes < FEWEST_OUTCOMES_PER_ACTION * logged:
            raise LogError(
                f"too thin: {outcomes} rows have an outcome, over {logged} actions. "
                f"Any figure takes {FEWEST_OUTCOMES_PER_ACTION} an action; log more, or group actions"
            )
        if (customers := len(np.unique(self.sample["customer"]))) < FEWEST_CUSTOMERS:
            raise LogError(
                f"too thin: an interval takes {FEWEST_CUSTOMERS} customers, and the log has {customers}; "
                "check the column or field that names them"
            )
