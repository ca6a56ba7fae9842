"""Steps one customer's history by the tables of `engine.models.history`.

An order can be read before a trigger that it followed. Were it in that trigger's features, the label would
leak into them. So reactions wait, and join the history only when a later trigger comes.
"""

from typing import Any

import numpy as np

from engine.core.customers import WAITING
from engine.core.settings import DAY
from engine.models.arrays import Array, compiled_in_place
from engine.models.history import NEVER, History


@compiled_in_place
def happen(history: History, state: Array, event: int, value: float) -> None:
    keep, take, add, worth = (
        history.keep[event],
        history.take[event],
        history.add[event],
        history.worth[event],
    )
    for column in range(len(state) - 1, -1, -1):
        moved = state[column] * keep[column] + state[history.source[column]] * take[column]
        state[column] = moved + add[column] + value * worth[column]


@compiled_in_place
def wait(history: History, customer: Any, state: Array, event: int, time: float, value: float) -> None:
    """Queue a reaction, in time order. If the queue is full, its oldest joins the history."""
    if customer["waiting"] == WAITING:
        _admit_oldest(history, customer, state)
    place = customer["waiting"] + 0
    while place and customer["waiting_time"][place - 1] > time:
        _move(customer, place - 1, place)
        place -= 1
    customer["waiting_time"][place], customer["waiting_value"][place] = time, value
    customer["waiting_event"][place] = event
    customer["waiting"] += 1


@compiled_in_place
def catch_up(history: History, customer: Any, state: Array, time: float) -> None:
    """Bring the history to just before `time`."""
    while customer["waiting"] and customer["waiting_time"][0] < time:
        _admit_oldest(history, customer, state)
    _age(history, customer, state, time)


@compiled_in_place
def _admit_oldest(history: History, customer: Any, state: Array) -> None:
    _age(history, customer, state, customer["waiting_time"][0])
    # Adding 0 widens a field, so that the callee is compiled for one type only.
    happen(history, state, customer["waiting_event"][0] + 0, np.float64(customer["waiting_value"][0]))
    customer["waiting"] -= 1
    for place in range(customer["waiting"]):
        _move(customer, place + 1, place)


@compiled_in_place
def _age(history: History, customer: Any, state: Array, time: float) -> None:
    if time <= customer["as_of"]:
        return
    days = min((time - customer["as_of"]) / DAY, NEVER)
    customer["as_of"] = time
    for kind in range(len(history.half_lives)):
        decay = np.float32(np.exp2(-days / history.half_lives[kind]))
        for column in range(len(state)):
            state[column] *= decay if history.half_life[column] == kind else np.float32(1)
    for column in range(len(state)):
        moved = min(state[column] + np.float32(days) * history.ages[column], history.ceiling[column])
        # Arithmetic on numbers this near zero is very slow.
        state[column] = moved if abs(moved) > 1e-12 else 0


@compiled_in_place
def _move(customer: Any, source: int, target: int) -> None:
    customer["waiting_time"][target] = customer["waiting_time"][source]
    customer["waiting_value"][target] = customer["waiting_value"][source]
    customer["waiting_event"][target] = customer["waiting_event"][source]
