"""From scores to exact probabilities, and from those to one action."""

from typing import NamedTuple

import numpy as np

from engine.core.budgets import Purse, apply_budgets
from engine.core.config import Exploration
from engine.models.arrays import Array, compiled, compiled_in_place
from engine.models.statistics import PAST, PRESENT, Statistics

# Drawing from the full posterior explores more than pays, as outcomes come late and the floor explores too.
NARROWING = 0.45
ORDERS_A_HALVING = 3.0
DRIFT_BOOST, ORDERS_A_BOOST_HALVING = 0.12, 200.0
# While some effect is seen to move, others may be moving where the policy no longer looks.
TREND_BOOST = 0.06


class Explorer(NamedTuple):
    """With chance `epsilon`, any allowed action; otherwise the best under one posterior draw."""

    epsilon: float
    narrowing: float


class Choices(NamedTuple):
    """The engine's own decisions for a batch's triggers."""

    score: Array  # (triggers, actions)
    probabilities: Array
    action: Array
    explored: Array


def explorer_for(settings: Exploration, statistics: Statistics, trending: bool) -> Explorer:
    """Epsilon decays with what has been learned, and rises while responses trend or after they change."""
    steered = settings.method == "uncertainty"
    halvings = statistics.rows.sum() / settings.half_life_decisions
    # Once there are orders to go by, the posterior takes over the exploring.
    halvings += steered * statistics.orders.sum() / ORDERS_A_HALVING
    excess = max(0.5**halvings, trending * TREND_BOOST)
    if statistics.rows[PAST].any():
        excess = max(excess, DRIFT_BOOST * 0.5 ** (statistics.orders[PRESENT].sum() / ORDERS_A_BOOST_HALVING))
    epsilon = settings.floor + max(settings.epsilon - settings.floor, 0) * excess
    return Explorer(float(epsilon), NARROWING * steered)


@compiled
def choose(
    explorer: Explorer,
    doubts: Array,
    keys: Array,
    blocked: Array,
    purse: Purse,
    choices: Choices,
    first: int,
    stop: int,
) -> None:
    """Decide triggers `first` to `stop` in turn, as each may spend money that the next then lacks.

    `doubts` has those triggers along its last axis. With no draws in it, the recorded choices are repeated.
    """
    score = np.empty(blocked.shape[1])
    for trigger in range(first, stop):
        for action in range(len(score)):
            score[action] = choices.score[trigger, action]
        if len(purse.limit):
            apply_budgets(purse, trigger, score, blocked[trigger])
        if len(doubts):
            chances = choices.probabilities[trigger]
            _spread(explorer, score, doubts, trigger - first, blocked[trigger], chances)
            choices.action[trigger] = _draw(chances, keys[trigger])
            choices.explored[trigger] = choices.action[trigger] != _best(
                score, doubts, 0, 0, 0.0, blocked[trigger]
            )
        if len(purse.limit):
            purse.spent[purse.day[trigger], choices.action[trigger]] += purse.costs[choices.action[trigger]]


@compiled_in_place
def _spread(
    explorer: Explorer, score: Array, doubts: Array, row: int, blocked: Array, chances: Array
) -> None:
    allowed = 0
    for action in range(len(score)):
        allowed += blocked[action] == 0
    if allowed == 1:
        chances[0] = 1
        return
    for draw in range(len(doubts)):
        chances[_best(score, doubts, draw, row, explorer.narrowing, blocked)] += 1
    for action in range(len(score)):
        if not blocked[action]:
            chances[action] = (1 - explorer.epsilon) * chances[action] / len(
                doubts
            ) + explorer.epsilon / allowed


@compiled_in_place
def _best(score: Array, doubts: Array, draw: int, row: int, narrowing: float, blocked: Array) -> int:
    best, highest = 0, 0.0
    for action in range(1, len(score)):
        drawn = score[action] + narrowing * doubts[draw, action, row]
        if drawn > highest and not blocked[action]:
            best, highest = action, drawn
    return best


@compiled_in_place
def _draw(chances: Array, key: np.uint64) -> int:
    """The luck is the trigger's key, a hash of the seed and its id, so a rerun draws the same."""
    # Scrambled, as a trigger may have its customer's id, whose key also picks the holdout and the ramp.
    mixed = (key ^ key >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    luck = (mixed >> np.uint64(11)) / 2.0**53
    for action in range(len(chances) - 1, 0, -1):
        luck -= chances[action]
        if luck < 0:
            return action
    return 0
