"""Everything that the simulator knows, as plain arrays fitted from the log."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from engine.models.arrays import Array
from engine.models.basis import Basis
from engine.models.layout import Layout
from engine.models.prices import Prices


class Spacing(NamedTuple):
    """Days to a customer's next trigger, given the days since their last."""

    edges: Any  # between buckets of the last gap
    gaps: Any  # (buckets, quantiles)
    returns: float  # the chance that there is a next one


class Transitions(NamedTuple):
    """A number's next value is linear in `causes`, plus the residual of a real step.

    A category takes the value that a real step changed to, if it changed.
    """

    numbers: Any  # places in `x`
    on_own: Any  # (2, numbers): on the last value, and on that times a purchase
    on_causes: Any  # (actions + 2, numbers): on the action, a purchase and the gap
    residuals: Any  # (steps, numbers)
    low: Any
    high: Any
    categories: Any
    changes: Any  # (steps, categories); NaN for none


class DayCaps(NamedTuple):
    covers: Any  # (caps, actions)
    limit: Any
    days: Any


@dataclass(frozen=True)
class World:
    layout: Layout
    prices: Prices
    basis: Basis
    # (4, actions, columns): orders until the next decision, their value, unsubscribes, and the orders
    # that a contact is known to carry over, less those that earlier contacts carried into this step.
    response: Array
    spacing: Spacing
    transitions: Transitions
    caps: DayCaps
    half_life_days: float  # of the discount
    most_discount: float
    # Real customers to start from: features, estimated inputs, and what their other rules allow.
    x: Array
    estimates: Array
    allowed: Array
