"""Daily budgets: a hard limit, and a shadow price that keeps the money for the best customers of the day.

The price is the return, per unit of cost, at which the rest of the day's expected triggers would just use
up what is left. It comes from the returns on offer lately, and from how triggers spread over past days.
"""

from typing import Any, NamedTuple

import numpy as np

from engine.core.config import Config
from engine.core.rules import local_time
from engine.core.schema import Reason, Schema
from engine.core.settings import DAY
from engine.models.arrays import Array, compiled_in_place
from engine.models.storage import picked

PRICE_STEPS, LOWEST_PRICE, PRICE_RATIO = 96, 1 / 64, 2 ** (1 / 6)
REMEMBERED_TRIGGERS = 2000
TRIGGERS_A_PRICE = 8
DAYS_KEPT = 400
HOURS = 24

PACE = np.dtype(
    [("day", "f8"), ("triggers", "f8"), ("count", "i8"), ("today", "f8", HOURS), ("usual", "f8", HOURS)]
)


class Purse(NamedTuple):
    """The budgets as one batch sees them."""

    covers: Array  # (budgets, actions)
    limit: Array
    paced: Array
    costs: Array
    spent: Array  # (the batch's days, actions)
    day: Array  # for each trigger, a row of `spent`
    when: Array  # for each trigger, local time in days
    demand: Array  # (budgets, PRICE_STEPS): recent cost on offer, by its return
    price: Array
    pace: Array


class Budgets:
    """Each of `count` partitions has an equal share of every budget, so none can be exceeded between them."""

    def __init__(self, schema: Schema, count: int, tree: dict[str, Any] | None = None) -> None:
        config = self._config = schema.config
        self._actions, self._spent = schema.actions, dict[int, Array]()
        budgets, nothing = config.budgets, np.zeros(0)
        covers = np.array([config.covered(budget.actions) for budget in budgets], bool)
        self._purse = Purse(
            covers.reshape(-1, len(schema.actions)),
            np.array([budget.daily / count for budget in budgets], float),
            np.array([budget.pacing for budget in budgets], bool),
            schema.costs.astype(float),
            np.zeros((0, len(schema.actions))),
            np.zeros(0, np.int64),
            nothing,
            np.zeros((len(budgets), PRICE_STEPS)),
            np.zeros(len(budgets)),
            np.zeros(1, PACE),
        )
        if tree is not None:
            sources = schema.layout.action_sources(tree["actions"])
            self._spent = dict(zip(tree["days"], picked(tree["spent"], sources), strict=True))
            if len(tree["price"]) == len(budgets):
                self._purse = self._purse._replace(
                    **{name: tree[name] for name in ("demand", "price", "pace")}
                )

    def open(self, time: Array, now: float | None) -> Purse:
        """Live, money is spent on the wall clock's day, whatever the trigger's own."""
        if not self._config.budgets:
            return self._purse
        when = self._local_days(time if now is None else np.full(len(time), now))
        self._days, day = np.unique(when.astype(np.int64), return_inverse=True)
        unspent = np.zeros(len(self._actions))
        spent = np.array([self._spent.get(day, unspent) for day in self._days.tolist()]).reshape(
            -1, len(unspent)
        )
        return self._purse._replace(spent=spent, day=day, when=when)

    def close(self, purse: Purse, watermark: float) -> None:
        if self._config.budgets:
            self._spent.update(zip(self._days.tolist(), purse.spent, strict=True))
            if len(self._spent) > DAYS_KEPT:
                oldest = (watermark - self._config.id_horizon) / DAY - 2
                self._spent = {day: spent for day, spent in self._spent.items() if day >= oldest}

    def spent_today(self) -> Array:
        """By budget, on the latest day that had triggers."""
        today = self._spent.get(int(self._purse.pace["day"][0]), np.zeros(len(self._actions)))
        spent: Array = self._purse.covers @ today
        return spent

    def to_tree(self) -> dict[str, Any]:
        spent = np.array(list(self._spent.values())).reshape(-1, len(self._actions))
        pacing = {name: getattr(self._purse, name) for name in ("demand", "price", "pace")}
        return {"actions": self._actions, "days": list(self._spent), "spent": spent, **pacing}

    def _local_days(self, time: Array) -> Array:
        days: Array = local_time([self._config.timezone], np.zeros(len(time), np.int64), time) / DAY
        return days


def budget_names(config: Config) -> list[str]:
    return ["+".join(budget.actions or ["all"]) for budget in config.budgets]


@compiled_in_place
def apply_budgets(purse: Purse, trigger: int, score: Array, blocked: Array) -> None:
    """Mask what cannot be afforded, and charge the shadow prices to `score`."""
    spent, pace = purse.spent[purse.day[trigger]], purse.pace[0]
    _count_trigger(pace, purse.when[trigger])
    for budget in range(len(purse.limit)):
        left = purse.limit[budget]
        for action in range(len(score)):
            left -= purse.covers[budget, action] * spent[action]
        if purse.paced[budget]:
            _note_demand(purse, budget, score, blocked)
            if pace["count"] % TRIGGERS_A_PRICE == 0:
                coming = _triggers_to_come(pace, purse.when[trigger] % 1 * HOURS) / pace["triggers"]
                purse.price[budget] = _clearing_price(purse.demand[budget], coming, left)
        for action in range(len(score)):
            if purse.covers[budget, action]:
                score[action] -= purse.price[budget] * purse.costs[action]
                # The allowance is for rounding alone: ten costs of 0.1 fit a budget of 1.
                if purse.costs[action] > max(left, 0) + 1e-10 * purse.limit[budget] and not blocked[action]:
                    blocked[action] = Reason.BUDGET.value


@compiled_in_place
def _count_trigger(pace: Any, when: float) -> None:
    day = np.floor(when)
    if day > pace["day"] or day < pace["day"] - 1:
        whole_day, usual = pace["today"].sum(), pace["usual"].sum()
        for hour in range(HOURS):
            weight = 1 if usual == 0 else 0.5 if whole_day > 0 else 0
            pace["usual"][hour] += weight * (pace["today"][hour] - pace["usual"][hour])
            pace["today"][hour] = 0
        pace["day"] = day
    pace["today"][int((when - day) * HOURS)] += 1
    pace["count"] += 1
    pace["triggers"] += 1 - pace["triggers"] / REMEMBERED_TRIGGERS


@compiled_in_place
def _triggers_to_come(pace: Any, hour: float) -> float:
    so_far, usually_so_far, usually_to_come, first = 0.0, 0.0, 0.0, hour
    for past in range(HOURS):
        gone = min(max(hour - past, 0.0), 1.0)
        so_far += pace["today"][past]
        usually_so_far += gone * pace["usual"][past]
        usually_to_come += (1 - gone) * pace["usual"][past]
        first = min(first, past) if pace["today"][past] else first
    if usually_so_far + usually_to_come == 0:
        return so_far / max(hour - first, 0.5) * (HOURS - hour)
    # A busy morning is only partly evidence of a busy evening.
    caution = 0.25 * (usually_so_far + usually_to_come)
    return usually_to_come * (so_far + caution) / (usually_so_far + caution)


@compiled_in_place
def _note_demand(purse: Purse, budget: int, score: Array, blocked: Array) -> None:
    """As the price falls from infinity, this customer moves to ever dearer actions. Note each move."""
    demand, covers = purse.demand[budget], purse.covers[budget]
    for step in range(PRICE_STEPS):
        demand[step] *= 1 - 1 / REMEMBERED_TRIGGERS
    held_cost, held_score = 0.0, 0.0
    for action in range(len(score)):
        if not blocked[action] and covers[action] * purse.costs[action] == 0:
            held_score = max(held_score, score[action])
    while True:
        best, best_return = -1, 0.0
        for action in range(len(score)):
            extra = covers[action] * purse.costs[action] - held_cost
            if not blocked[action] and extra > 0 and (score[action] - held_score) / extra > best_return:
                best, best_return = action, (score[action] - held_score) / extra
        if best < 0:
            return
        place = np.log(best_return / LOWEST_PRICE) / np.log(PRICE_RATIO)
        demand[int(min(max(place, 0), PRICE_STEPS - 1))] += purse.costs[best] - held_cost
        held_cost, held_score = purse.costs[best], score[best]


@compiled_in_place
def _clearing_price(demand: Array, scale: float, left: float) -> float:
    for step in range(PRICE_STEPS - 1, -1, -1):
        wanted = demand[step] * scale
        if wanted > max(left, 0):
            return float(LOWEST_PRICE * PRICE_RATIO ** (step + 1 - max(left, 0) / wanted))
        left -= wanted
    return 0.0
