"""Prioritised replay (Schaul and others, 2016), over simulated steps that hold every action's successor."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

STRENGTH, LEAST_PRIORITY = 0.6, 0.01


class Steps(NamedTuple):
    """There is a successor for each action, and a last one for the customer left uncontacted."""

    state: Tensor
    allowed: Tensor
    discount: Tensor
    next_state: Tensor  # (steps, successors, columns)
    next_reward: Tensor  # (steps, successors, actions); minus infinity where an action is masked


class Replay:
    def __init__(self, capacity: int, prioritised: bool, rng: np.random.Generator) -> None:
        self._capacity, self._strength, self._rng = capacity, STRENGTH * prioritised, rng
        self._parts: list[Tensor] = []
        self._priority = np.zeros(0)

    def add(self, steps: list[Steps]) -> None:
        """New steps get the highest priority, so that each is likely to be seen once."""
        held = [self._parts] if self._parts else []
        self._parts = [torch.cat(part)[-self._capacity :] for part in zip(*held, *steps, strict=True)]
        fresh = np.full(sum(len(step.state) for step in steps), self._priority.max(initial=LEAST_PRIORITY))
        self._priority = np.append(self._priority, fresh)[-self._capacity :]

    def draw(self, count: int, correction: float) -> tuple[Tensor, Steps, Tensor]:
        """Places, their steps, and weights that undo the share `correction` of the draw's bias."""
        ends = self._priority.cumsum()
        drawn = ends.searchsorted((np.arange(count) + self._rng.random(count)) * ends[-1] / count)
        weights = self._priority[drawn] ** -correction
        places = torch.as_tensor(drawn, device=self._parts[0].device)
        steps = Steps(*(part[places] for part in self._parts))
        return places, steps, steps.discount.new_tensor(weights / weights.mean())

    def reprioritise(self, places: Tensor, errors: Tensor) -> None:
        self._priority[places.cpu().numpy()] = (errors.cpu().numpy() + LEAST_PRIORITY) ** self._strength
