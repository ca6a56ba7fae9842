"""Off-policy estimates of a policy's gain per decision over the control, with 95% intervals.

Action 0 is the control. The doubly robust estimator is that of Dudík, Langford and Li (2011).
"""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from scipy.special import stdtrit

from engine.evaluate.interval import Interval
from engine.models.arrays import Array

# Customers are hashed into this many groups. Groups are independent when customers are, so their
# spread gives an error that is clustered by customer, in memory that does not grow with the log.
GROUPS = 16_384


class Method(StrEnum):
    DOUBLY_ROBUST = "doubly_robust"
    SELF_NORMALISED = "self_normalised"
    IPS = "ips"


@dataclass(frozen=True)
class Estimate:
    """A value and each group's part in its error. Subtracting two on the same rows pairs them.

    `unseen` is how far half of one more outcome would move the value. It is a continuity correction: where
    large weights have met no outcome yet, the spread of the groups says nothing of that risk.
    """

    value: float
    influence: Array
    unseen: float = 0.0

    def __sub__(self, other: "Estimate") -> "Estimate":
        influence = self.influence - other.influence
        return Estimate(self.value - other.value, influence, max(self.unseen, other.unseen) * influence.any())

    def interval(self) -> Interval:
        squares = np.square(np.append(self.influence, self.unseen))
        if not squares.any():
            return Interval.around(self.value, 0)
        # When a few large orders or weights make up the variance, it is itself poorly known.
        # Satterthwaite's degrees of freedom widen the interval to match.
        freedom = 2 / np.square(squares / squares.sum()).sum()
        return Interval.around(self.value, float(stdtrit(freedom, 0.975) * np.sqrt(squares.sum())))


@dataclass(frozen=True)
class Evidence:
    """Logged decisions. `predicted` is (rows, actions), from a model that has not seen the row's customer."""

    action: Array
    propensity: Array
    reward: Array
    predicted: Array
    customer: Array

    def __getitem__(self, rows: Array) -> "Evidence":
        return Evidence(**{name: column[rows] for name, column in vars(self).items()})

    @classmethod
    def joined(cls, parts: "list[Evidence]") -> "Evidence":
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})


def group_sums(customer: Array, values: Array) -> Array:
    """Sum the values by group. `customer` holds well-mixed 64-bit hashes."""
    return np.bincount((customer % GROUPS).astype(np.intp), weights=values, minlength=GROUPS)


def ratio(top: Array, bottom: Array) -> Estimate:
    """The ratio of two totals, from their sums by group."""
    total = bottom.sum() or np.nan
    value = top.sum() / total
    return Estimate(float(value), (top - value * bottom) / total)


def usual_outcome(rewards: Array) -> float:
    """How far from the mean the telling rewards lie. Where few customers buy, it is about half an order."""
    distance = np.abs(rewards - rewards.mean())
    return float(distance @ distance / (distance.sum() or 1))


class GainSums:
    """What one policy's estimates need from a log. Add the log in any number of pieces.

    `usual_outcome` is the whole log's, so that a slice in which nobody bought does not look certain.
    """

    def __init__(self, usual_outcome: float) -> None:
        self._usual_outcome = usual_outcome
        self._sums = np.zeros((6, GROUPS))
        self._squared_weights = self._squared_control_weights = 0.0

    def add(self, evidence: Evidence, policy: Array) -> None:
        """`policy` is (rows, actions): the probability with which it takes each action."""
        chance = policy[np.arange(len(evidence.action)), evidence.action]
        self._add(evidence, policy, chance / evidence.propensity)

    def add_logged(self, evidence: Evidence) -> None:
        """Add the rows for the policy that logged them, whose own rewards need no weights."""
        taken = one_hot(evidence.action, evidence.predicted.shape[1])
        self._add(evidence, taken, np.ones(len(taken)))

    def _add(self, evidence: Evidence, policy: Array, weight: Array) -> None:
        taken = np.arange(len(evidence.action)), evidence.action
        control_weight = (evidence.action == 0) / evidence.propensity
        modelled = np.einsum("ra,ra->r", policy, evidence.predicted - evidence.predicted[:, :1])
        reward, residual = evidence.reward, evidence.reward - evidence.predicted[taken]
        robust = modelled + (weight - control_weight) * residual
        columns = (
            np.ones(len(weight)),
            robust,
            weight * reward,
            weight,
            control_weight * reward,
            control_weight,
        )
        self._sums += [group_sums(evidence.customer, column) for column in columns]
        self._squared_weights += float(weight @ weight)
        self._squared_control_weights += float(control_weight @ control_weight)

    def gain(self, method: Method = Method.DOUBLY_ROBUST) -> Estimate:
        rows, robust, reward, weight, control_reward, control_weight = self._sums
        if method is Method.SELF_NORMALISED:
            gain = ratio(reward, weight) - ratio(control_reward, control_weight)
        else:
            gain = ratio(robust if method is Method.DOUBLY_ROBUST else reward - control_reward, rows)
        if np.array_equal(weight, control_weight):  # the policy is the control itself
            return gain
        usual_weight = max(self._squared_weights, self._squared_control_weights) / self.rows
        return replace(gain, unseen=0.5 * usual_weight * self._usual_outcome / self.rows)

    @property
    def rows(self) -> int:
        return int(self._sums[0].sum())

    @property
    def mean_weight(self) -> Estimate:
        """One in expectation, less the share of the policy's choices that the log could never have made."""
        return ratio(self._sums[3], self._sums[0])

    @property
    def effective_rows(self) -> float:
        """Kish's effective sample size: the unweighted rows that would be as informative."""
        return float(self._sums[3].sum() ** 2 / self._squared_weights) if self._squared_weights else 0.0


def one_hot(action: Array, actions: int) -> Array:
    """The policy that takes the given action in each row."""
    return np.eye(actions)[action]


def effect_among(evidence: Evidence, rows: Array, action: int) -> Interval | None:
    """The action's effect on these rows, or None where they lack it or the control."""
    sums, part = GainSums(usual_outcome(evidence.reward)), evidence[rows]
    if min(np.sum(part.action == 0), np.sum(part.action == action)) < 2:
        return None
    sums.add(part, one_hot(np.full(len(part.action), action), part.predicted.shape[1]))
    return sums.gain().interval()
