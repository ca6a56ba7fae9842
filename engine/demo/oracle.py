"""The best possible policy, by dynamic programming, and the plain policies to compare it with."""

from collections.abc import Callable

import numpy as np

from engine.demo.customers import Floats, Ints
from engine.demo.world import World


class Oracle:
    """Knows every response and every coming change, but not who will trigger nor who will buy.

    A customer's state is their last few actions, so the plan is exact: nothing is sampled or fitted.
    """

    def __init__(self, world: World) -> None:
        self.world = world
        actions, depth = len(world.costs), len(world.market.memory)
        self._digits = actions ** np.arange(depth)
        states = np.arange(actions**depth)
        self._following = (states[:, None] * actions + np.arange(actions)) % len(states)
        # _ahead[round, state, customer]: the profit still to come from the start of that round.
        self._ahead = np.zeros((world.market.rounds + 1, len(states), world.customers.count if depth else 0))
        if depth:
            self._plan(states[:, None] // self._digits % actions)

    def _plan(self, histories: Ints) -> None:
        world = self.world
        everyone, changed = np.arange(world.customers.count), None
        for round_ in reversed(range(world.market.rounds)):
            if world.changed[round_] != changed:
                changed = world.changed[round_]
                today = world.profit(everyone, histories[:, None], changed).transpose(0, 2, 1).copy()
            later = self._ahead[round_ + 1][self._following]
            best = (today + later).max(axis=1)
            self._ahead[round_] = world.attendance * best + (1 - world.attendance) * later[:, 0]

    def later(self, triggers: Ints, taken: Ints) -> Floats:
        """(triggers, actions): the customer's profit in later rounds, if played perfectly from there."""
        world = self.world
        if not world.market.memory:
            return np.zeros((len(triggers), len(world.costs)))
        following = self._following[world.history(triggers, taken) @ self._digits]
        next_round, who = world.round[triggers, None] + 1, world.customer[triggers, None]
        return np.asarray(self._ahead[next_round, following, who])

    def values(self, triggers: Ints, taken: Ints) -> Floats:
        """(triggers, actions): today's profit plus `later`."""
        return self.world.profit(*self.world.situation(triggers, taken)) + self.later(triggers, taken)

    def decide(self) -> Ints:
        """The oracle's action for every trigger."""
        return _follow(self.world, self.values)


def short_sighted(world: World) -> Ints:
    """The ceiling of a bandit: perfect knowledge of today, none of tomorrow."""
    return _follow(world, lambda triggers, taken: world.profit(*world.situation(triggers, taken)))


def always(world: World, action: int) -> Ints:
    return np.full(len(world), action)


def at_random(world: World) -> Ints:
    return np.random.default_rng(world.seed).integers(len(world.costs), size=len(world))


def best_single_action(world: World) -> int:
    """The one action, `none` included, that earns most when everyone always gets it."""
    return int(np.argmax([world.earned(always(world, action)).sum() for action in range(len(world.costs))]))


def _follow(world: World, values: Callable[[Ints, Ints], Floats]) -> Ints:
    taken = always(world, 0)
    for round_ in range(world.market.rounds):
        triggers = world.triggers_in(round_)
        taken[triggers] = values(triggers, taken).argmax(axis=1)
    return taken
