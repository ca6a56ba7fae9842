"""Running sums of each customer's profit, by group, from which the lift over the holdout is estimated."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from engine.core.config import Config
from engine.core.schema import BUSINESS_AS_USUAL, ENGINE, GROUPS, HOLDOUT
from engine.models.arrays import Array, compiled_in_place

MOMENTS = ("customers", "profit", "profit_squared", "prior", "prior_squared", "product", "contacts", "cost")
CUSTOMERS, PROFIT, PROFIT_SQUARED, PRIOR, PRIOR_SQUARED, PRODUCT, CONTACTS, COST = range(len(MOMENTS))
MOST_SEGMENTS = 24
OTHER = "other"
_SETTINGS = ("holdout", "ramp", "shadow")


@dataclass
class Tally:
    """`sums` is (phase, group, segment, moment). Within a phase, holdout, ramp and shadow stay the same."""

    phases: list[dict[str, Any]]
    sums: Array
    segments: list[str]


@dataclass
class Books:
    """A partition's sums. Segments take places as they first appear; `codes` holds NaN for a free one."""

    phases: list[dict[str, Any]] = field(default_factory=list)
    sums: Array = field(default_factory=lambda: np.zeros((0, len(GROUPS), MOST_SEGMENTS, len(MOMENTS))))
    codes: Array = field(default_factory=lambda: np.full(MOST_SEGMENTS, np.nan, np.float32))

    def enter_phase(self, config: Config, time: float, customers: Array) -> None:
        settings = (config.holdout.share, config.rollout.ramp, config.rollout.shadow)
        if not self.phases or settings != _settings(self.phases[-1]):
            started = time if np.isfinite(time) else None
            self.phases.append({**dict(zip(_SETTINGS, settings, strict=True)), "started": started})
            self.sums = np.concatenate([self.sums, np.zeros((1, *self.sums.shape[1:]))])
            if len(customers):
                _carry_over(self.sums, self.codes, customers, config.holdout.share, config.rollout.ramp)

    def tally(self, labels: dict[float, str]) -> Tally:
        names = [labels.get(code, OTHER) for code in self.codes.tolist()]
        return merge_tallies([Tally(self.phases, self.sums, names)])


def merge_tallies(tallies: Sequence[Tally]) -> Tally:
    """Phases are matched by their settings, and segments by their labels."""
    segments = [OTHER, *sorted({name for tally in tallies for name in tally.segments} - {OTHER})]
    phases: dict[tuple[Any, ...], dict[str, Any]] = {}
    sums: dict[tuple[Any, ...], Array] = {}
    for tally in sorted(tallies, key=lambda tally: -len(tally.phases)):
        places, repeats = [segments.index(name) for name in tally.segments], Counter[tuple[Any, ...]]()
        for phase, part in zip(tally.phases, tally.sums, strict=True):
            repeats[_settings(phase)] += 1
            key = (*_settings(phase), repeats[_settings(phase)])
            phases.setdefault(key, phase)
            total = sums.setdefault(key, np.zeros((len(GROUPS), len(segments), len(MOMENTS))))
            np.add.at(total.swapaxes(0, 1), places, part.swapaxes(0, 1))
    stacked = np.array(list(sums.values())).reshape(-1, len(GROUPS), len(segments), len(MOMENTS))
    return Tally(list(phases.values()), stacked, segments)


def _settings(phase: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(phase[name] for name in _SETTINGS)


@compiled_in_place
def group_of(key: np.uint64, holdout: float, ramp: float) -> int:
    """Separate bits of the key place a customer, so that raising the ramp moves nobody out of the holdout."""
    if (key >> np.uint64(33)) / 2.0**31 < holdout:
        return HOLDOUT
    return BUSINESS_AS_USUAL if (key >> np.uint64(2) & np.uint64(2**31 - 1)) / 2.0**31 >= ramp else ENGINE


@compiled_in_place
def _carry_over(sums: Array, codes: Array, customers: Array, holdout: float, ramp: float) -> None:
    """Waiting for each customer's next trigger would hide those whom the engine has driven away."""
    for slot in range(len(customers)):
        customer = customers[slot]
        if customer["touched"]:
            group = group_of(customer["key"], holdout, ramp)
            enrol(sums, codes, customer, group, codes[customer["segment"]], customer["enrolled"])


@compiled_in_place
def enrol(sums: Array, codes: Array, customer: Any, group: int, code: float, time: float) -> None:
    """Start a customer's account in the current phase."""
    segment = 0
    if code == code:
        for place in range(1, len(codes)):
            if codes[place] == code or codes[place] != codes[place]:
                codes[place], segment = code, place
                break
    customer["phase"], customer["group"], customer["segment"] = len(sums), group, segment
    customer["enrolled"], customer["profit"] = time, 0
    customer["prior"] = customer["untouched_spend"]
    cell = sums[-1, group, segment]
    cell[CUSTOMERS] += 1
    cell[PRIOR] += customer["prior"]
    cell[PRIOR_SQUARED] += customer["prior"] ** 2


@compiled_in_place
def credit(sums: Array, customer: Any, revenue: float, cost: float, contacts: int) -> None:
    """Add to an enrolled customer's account."""
    if customer["phase"]:
        cell, gain = sums[customer["phase"] - 1, customer["group"], customer["segment"]], revenue - cost
        cell[PROFIT] += gain
        cell[PROFIT_SQUARED] += gain * (2 * customer["profit"] + gain)
        cell[PRODUCT] += gain * customer["prior"]
        cell[CONTACTS] += contacts
        cell[COST] += cost
        customer["profit"] += gain
