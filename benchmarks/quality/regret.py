"""Scores a run from the truth, and puts each loss down to a cause."""

from dataclasses import dataclass

import numpy as np

from engine.demo.customers import Floats, Ints
from engine.demo.oracle import Oracle, always
from engine.demo.world import World

CAUSES = ("exploration", "estimation", "slow reaction", "short sight")
CURVE_POINTS = 20


@dataclass(frozen=True)
class Regret:
    """Shares of the oracle's gain over never contacting anyone."""

    causes: list[float]  # in the order of CAUSES
    curve: list[float]  # cumulative, at even steps through the run

    @property
    def total(self) -> float:
        return self.curve[-1]


class Judge:
    """A decision loses the gap between the best action's long-run value and that of the action taken.

    These gaps add up to the expected profit by which a run falls short of the oracle's.
    """

    def __init__(self, world: World) -> None:
        self.world, self.oracle = world, Oracle(world)
        never = always(world, 0)
        self.stake = float(self._losses(never, never).sum())

    def regret(self, taken: Ints, favoured: Ints | None = None) -> Regret:
        losses = self._losses(taken, taken if favoured is None else favoured) / self.stake
        steps = [part.sum() for part in np.array_split(losses.sum(axis=0), CURVE_POINTS)]
        return Regret(losses.sum(axis=1).round(4).tolist(), np.cumsum(steps).round(4).tolist())

    def _losses(self, taken: Ints, favoured: Ints) -> Floats:
        """(causes, triggers), in money."""
        world = self.world
        rows = np.arange(len(world))
        who, history, changed = world.situation(rows, taken)
        today, later = world.profit(who, history, changed), self.oracle.later(rows, taken)
        value = today + later
        best = value.argmax(axis=1)

        def prefers_favoured(scores: Floats) -> Floats:
            return np.asarray(scores[rows, favoured] > scores[rows, best], dtype=float)

        average_so_far = np.cumsum(world.changed) / np.arange(1, len(world.changed) + 1)
        remembered = world.profit(who, history, average_so_far[world.round]) + later
        short = prefers_favoured(today)
        slow = (1 - short) * prefers_favoured(remembered)
        mistake = value[rows, best] - value[rows, favoured]
        exploring = value[rows, favoured] - value[rows, taken]
        return np.array([exploring, mistake * (1 - short - slow), mistake * slow, mistake * short])
