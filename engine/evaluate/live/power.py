"""How many customers, and how long, the live report needs to prove a given lift."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

from engine.errors import LiftstreamError
from engine.evaluate.live.sequential import ALPHA, FEWEST_CUSTOMERS, boundary

_TINY, _HUGE = 1e-12, 1e12


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """`baseline` is a holdout customer's mean outcome, and `lift` is a share of it.

    Without a `deviation`, the outcome is yes or no. `correlation` is that of earlier spend with the outcome.
    """

    baseline: float
    lift: float
    deviation: float | None = None
    holdout: float = 0.05
    ramp: float = 1.0
    correlation: float = 0.0
    power: float = 0.8
    customers_per_day: float | None = None

    def __post_init__(self) -> None:
        rules = {
            "--baseline must be above 0": _TINY < self.baseline < _HUGE,
            "--lift is a share of the baseline, such as 0.1 for 10%": _TINY < self.lift <= 100,
            "--holdout must lie between 0 and 1": _TINY < self.holdout < 1,
            "--ramp must be above 0 and at most 1": _TINY < self.ramp <= 1,
            "--correlation must lie between -1 and 1": abs(self.correlation) < 1,
            "--power must be at least 0.5 and below 1": 0.5 <= self.power < 1,
            "--customers-per-day must be above 0": self.customers_per_day is None
            or 0.001 < self.customers_per_day < _HUGE,
            "give a --deviation above 0, unless the baseline is a rate that stays below 1 with the lift": (
                self.baseline * (1 + self.lift) < 1 if self.deviation is None else 0 < self.deviation < _HUGE
            ),
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise LiftstreamError(broken[0])


def plan(experiment: Experiment) -> dict[str, Any]:
    """The customers to enrol, in all groups together, for the report and for a test that is read once."""
    gain = experiment.baseline * experiment.lift
    shares = (experiment.holdout, (1 - experiment.holdout) * experiment.ramp)
    variance = _variance(experiment) * sum(1 / share for share in shares)
    normal = NormalDist()

    def needed(errors: float) -> float:
        enough = variance * ((errors + normal.inv_cdf(experiment.power)) / gain) ** 2
        return max(enough, FEWEST_CUSTOMERS / min(shares))

    def size(customers: float) -> dict[str, int | None]:
        daily = experiment.customers_per_day
        return {"customers": math.ceil(customers), "days": math.ceil(customers / daily) if daily else None}

    customers = once = needed(normal.inv_cdf(1 - ALPHA / 2))
    # The boundary depends on the count. Half steps settle even where it falls steeply, at small counts.
    for _ in range(60):
        customers = (customers + needed(boundary(customers * sum(shares)))) / 2
    if customers > _HUGE:
        raise LiftstreamError("no experiment could prove so small a lift; check --lift and --deviation")
    return {**vars(experiment), "gain": gain, **size(customers), "read_once": size(once)}


def _variance(experiment: Experiment) -> float:
    """Per customer, after the adjustment. Like the report, it takes the larger group's for both."""
    rates = (experiment.baseline, experiment.baseline * (1 + experiment.lift))
    plain = experiment.deviation**2 if experiment.deviation else max(rate * (1 - rate) for rate in rates)
    return plain * (1 - experiment.correlation**2)
