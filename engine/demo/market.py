"""The description of a simulated market. Effects on conversion are shares of the base rate."""

from dataclasses import dataclass
from typing import Literal

from engine.core.settings import DAY

Shape = Literal["linear", "smooth", "stepped"]


@dataclass(frozen=True)
class Offer:
    """An action and what it truly does. With the defaults it is useless."""

    name: str
    cost: float
    lift: float = 0.0  # the mean effect on today's conversion
    spread: float = 0.0  # the effect's standard deviation over customers
    wear_out: float = 0.0  # each unit of exposure to this action multiplies its effect by exp(-wear_out)
    carryover: float = 0.0  # the effect of a unit of exposure on later conversion; negative borrows from it
    priming: float = 0.0  # the share by which a unit of exposure strengthens the other actions


@dataclass(frozen=True)
class Market:
    """`design` seeds who responds to what. A run's own seed draws the customers and their luck."""

    offers: tuple[Offer, ...]
    design: int = 0
    customers: int = 1000  # who may trigger in one round
    rounds: int = 30
    round_seconds: float = DAY
    window_seconds: float = DAY / 2
    returning: bool = True  # otherwise each round brings new customers
    attendance: float = 1.0  # a customer's mean chance of triggering in a round
    base_rate: float = 0.1
    order_value: float = 40.0
    order_spread: float = 0.4  # the standard deviation of an order's logarithm
    shape: Shape = "smooth"
    link: Literal["additive", "logistic"] = "additive"
    change: Literal["none", "gradual", "sudden"] = "none"
    change_at: float = 0.5  # the share of the run before a sudden change
    memory: tuple[float, ...] = ()  # the exposure that a contact leaves one, two, ... rounds later
    annoyance: float = 0.0  # conversion lost per unit of total exposure above one
    noise_features: int = 3

    def __post_init__(self) -> None:
        if self.memory and not self.returning:
            raise ValueError("only returning customers can have a memory")

    @property
    def actions(self) -> list[str]:
        return ["none", *(offer.name for offer in self.offers)]
