"""Comparisons of randomised groups that stay valid however often they are read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from engine.evaluate.interval import Interval

ALPHA = 0.05
FEWEST_CUSTOMERS = 30
# The boundary is tightest near eight times this many customers, and widens very slowly beyond.
_PRIOR_CUSTOMERS = 1000


@dataclass(frozen=True)
class Moments:
    """Sums over one group's customers. `prior` is spend before enrolment, `product` is prior times profit."""

    customers: float
    profit: float
    profit_squared: float
    prior: float
    prior_squared: float
    product: float
    contacts: float
    cost: float

    @property
    def prior_scatter(self) -> float:
        return self.prior_squared - self.prior**2 / self.customers

    @property
    def joint_scatter(self) -> float:
        return self.product - self.prior * self.profit / self.customers

    def mean(self, slope: float) -> float:
        """Mean profit, less the part that earlier spend explains."""
        return (self.profit - slope * self.prior) / self.customers

    def scatter(self, slope: float) -> float:
        """The sum of squares around that mean."""
        own = self.profit_squared - self.profit**2 / self.customers
        return max(0.0, own - 2 * slope * self.joint_scatter + slope**2 * self.prior_scatter)


@dataclass(frozen=True)
class Lift:
    """`customers` counts the treated group, once for each phase that a customer took part in."""

    per_customer: Interval
    customers: int

    @property
    def total(self) -> Interval:
        return self.per_customer.scaled(self.customers)


def lift(phases: Sequence[tuple[Moments, Moments]]) -> Lift | None:
    """The treated group's profit over the control's, from a (treated, control) pair for each phase.

    Groups are compared within a phase only, as their shares differ between phases, and so do the seasons.
    """
    usable = [pair for pair in phases if min(group.customers for group in pair) >= FEWEST_CUSTOMERS]
    treated = sum(pair[0].customers for pair in usable)
    estimate = margin = 0.0
    for pair in usable:
        difference, error = _difference(*pair)
        estimate += difference * pair[0].customers / treated
        # Phases share customers, by an amount that sums cannot tell. Adding errors covers any amount.
        margin += error * pair[0].customers / treated
    if not margin:
        return None
    margin *= boundary(sum(group.customers for pair in usable for group in pair))
    return Lift(Interval.around(estimate, margin), round(treated))


def boundary(customers: float) -> float:
    """The standard errors that take the place of 1.96: Robbins's two-sided normal mixture boundary."""
    grown = customers / _PRIOR_CUSTOMERS
    return math.sqrt((1 + 1 / grown) * (math.log1p(grown) - 2 * math.log(ALPHA)))


def sample_ratio_p_value(counts: Sequence[float], shares: Sequence[float]) -> float:
    """An always-valid p-value for "customers fell into groups at these shares".

    It is one over the Bayes factor of a Dirichlet mixture around the shares.
    """
    if any(count and not share for count, share in zip(counts, shares, strict=True)):
        return 0.0
    evidence = math.lgamma(_PRIOR_CUSTOMERS) - math.lgamma(_PRIOR_CUSTOMERS + sum(counts))
    for count, share in zip(counts, shares, strict=True):
        if share:
            prior = _PRIOR_CUSTOMERS * share
            evidence += math.lgamma(prior + count) - math.lgamma(prior) - count * math.log(share)
    return math.exp(-max(0.0, evidence))


def _difference(treated: Moments, control: Moments) -> tuple[float, float]:
    """The difference in means, adjusted for earlier spend by regression, and its standard error."""
    groups = (treated, control)
    spread = sum(group.prior_scatter for group in groups)
    varies = spread > 1e-9 * sum(group.prior_squared for group in groups)
    slope = sum(group.joint_scatter for group in groups) / spread if varies else 0.0
    pooled = sum(group.scatter(slope) for group in groups) / (treated.customers + control.customers - 3)
    # A small holdout that has seen no large order yet looks both poor and certain. The pooled variance
    # is a floor against that.
    variance = sum(
        max(pooled, group.scatter(slope) / (group.customers - 1)) / group.customers for group in groups
    )
    return treated.mean(slope) - control.mean(slope), math.sqrt(variance)
