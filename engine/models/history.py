"""A customer's history, defined once as tables. The loop steps them in Numba, the simulator in torch.

Over `days`, a column becomes `min(column * 0.5 ** (days / half_life) + days * ages, ceiling)`.
At an event, it becomes `column * keep + source column * take + add + value * worth`.
"""

from typing import Any, NamedTuple

import numpy as np

from engine.models.arrays import Array

LAGS = 5
NEVER = 999.0  # days since something that has not happened
NO_DECISION = -1.0
EXPOSURE_HALF_LIVES = (1, 4, 16)
HALF_LIVES = np.array([np.inf, *EXPOSURE_HALF_LIVES, 90], np.float32)  # days

# Events, as rows of the tables. A decision for action `a` is row `DECISION + a`, and a send by
# another system is row `DECISION + actions + a`.
PURCHASE, REFUND, OPEN, CLICK, VISIT, DECISION = range(6)


class History(NamedTuple):
    fresh: Any
    ceiling: Any
    half_lives: Any
    half_life: Any  # places in `half_lives`
    ages: Any
    source: Any  # never after the column itself, so that an update from last to first works in place
    keep: Any
    take: Any
    add: Any
    worth: Any


def history_columns(actions: list[str]) -> list[str]:
    """A name with a colon ends with an action. The lagged actions come first, as places in `actions`."""
    return [
        *(f"action_{lag}_ago" for lag in range(1, LAGS + 1)),
        *(f"days_since_decision_{lag}" for lag in range(1, LAGS + 1)),
        "days_since_contact",
        "days_since_order",
        "recent_orders",
        "recent_spend",
        "days_since_activity",
        "recent_opens",
        "recent_clicks",
        "recent_visits",
        "recent_contacts",
        "unanswered_contact",
        "recent_responses",
        *(f"recent_decisions_{days}d" for days in EXPOSURE_HALF_LIVES),
        *(f"exposure_{days}d:{action}" for days in EXPOSURE_HALF_LIVES for action in actions[1:]),
    ]


def define_history(actions: list[str]) -> History:
    names = history_columns(actions)
    at, count = {name: place for place, name in enumerate(names)}, len(actions)
    shape = (DECISION + 2 * count, len(names))
    keep, (take, add, worth) = np.ones(shape, np.float32), np.zeros((3, *shape), np.float32)
    ages = np.array([name.startswith("days_since") for name in names], np.float32)
    fresh = np.where(np.arange(len(names)) < LAGS, NO_DECISION, NEVER * ages).astype(np.float32)
    half_life, source = np.zeros(len(names), np.int64), np.arange(len(names))
    decisions = DECISION + np.arange(count)
    contacts = np.concatenate([decisions[1:], decisions[1:] + count])

    def tally(name: str, days: int, events: Any, table: Array = add) -> None:
        half_life[at[name]] = HALF_LIVES.tolist().index(days)
        table[events, at[name]] = 1

    for first in (0, LAGS):
        older = slice(first + 1, first + LAGS)
        source[older] -= 1
        keep[decisions, first : first + LAGS], take[decisions, older] = 0, 1
    add[decisions, 0] = np.arange(count)

    keep[contacts, at["days_since_contact"]] = 0
    keep[PURCHASE, at["days_since_order"]] = 0
    keep[[OPEN, CLICK, VISIT], at["days_since_activity"]] = 0
    tally("recent_orders", 90, PURCHASE)
    tally("recent_spend", 90, [PURCHASE, REFUND], worth)
    for name, event in (("recent_opens", OPEN), ("recent_clicks", CLICK), ("recent_visits", VISIT)):
        tally(name, 16, event)

    responses = [PURCHASE, OPEN, CLICK]
    tally("recent_contacts", 90, contacts)
    tally("unanswered_contact", 4, contacts)
    keep[[*responses, *contacts], at["unanswered_contact"]] = 0
    tally("recent_responses", 90, responses, take)
    source[at["recent_responses"]] = at["unanswered_contact"]

    for days in EXPOSURE_HALF_LIVES:
        tally(f"recent_decisions_{days}d", days, decisions)
        for place, action in enumerate(actions[1:], 1):
            tally(f"exposure_{days}d:{action}", days, [DECISION + place, DECISION + count + place])
    ceiling = np.where(ages, NEVER, np.inf).astype(np.float32)
    return History(fresh, ceiling, HALF_LIVES, half_life, ages, source, keep, take, add, worth)


def aged(history: History, state: Any, days: Any) -> Any:
    """`state` (rows, columns) after `days` (rows, 1). Takes NumPy arrays or torch tensors."""
    decay = 0.5 ** (days / history.half_lives)
    return (state * decay[:, history.half_life] + days * history.ages).clip(max=history.ceiling)


def after(history: History, state: Any, event: Any, value: Any = 0.0) -> Any:
    """`state` (rows, columns) after one event a row. Takes NumPy arrays or torch tensors."""
    moved = state * history.keep[event] + state[:, history.source] * history.take[event]
    return moved + history.add[event] + value * history.worth[event]
