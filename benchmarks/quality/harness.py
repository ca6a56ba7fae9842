"""What a team writes around a bare model: encoding, contact history, the outcome join and sampling."""

from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from engine.demo.customers import CATEGORIES, Floats, Ints
from engine.demo.shop import Event
from engine.demo.world import World

REMEMBERED_ACTIONS = 4


@dataclass(frozen=True)
class Feedback:
    """Decisions whose windows have closed."""

    customer: Ints
    inputs: Floats
    action: Ints
    propensity: Floats
    revenue: Floats


class Model(Protocol):
    def probabilities(self, inputs: Floats) -> Floats:
        """(rows, actions), each row summing to one."""

    def learn(self, feedback: Feedback) -> None: ...

    def refine(self) -> None: ...


class Harness:
    """Turns a model into a policy that meets the same events and delays as the engine.

    As a favour to the peers, numbers arrive standardised and every category is known in advance.
    """

    def __init__(self, world: World, model: Model) -> None:
        self._model, self._names = model, world.market.actions
        self._window = world.market.window_seconds
        self._rng = np.random.default_rng(world.seed)
        self._profiles = np.column_stack([_encode(*named) for named in world.customers.features.items()])
        depth = REMEMBERED_ACTIONS if world.market.returning else 0
        self._recent = np.zeros((world.customers.count, depth), dtype=np.intp)
        self._open: deque[tuple[float, int, Floats, int, float]] = deque()
        self._orders: dict[int, list[Event]] = defaultdict(list)

    def refine(self) -> None:
        self._model.refine()

    def process(self, events: list[Event]) -> list[Event]:
        triggers = []
        for event in events:
            if event["type"] == "trigger":
                triggers.append(event)
            else:
                self._orders[int(event["customer_id"][1:])].append(event)
        self._settle(triggers[0]["time"])

        who = np.array([int(trigger["customer_id"][1:]) for trigger in triggers])
        contacts = self._recent[who, :, None] == np.arange(1, len(self._names))
        inputs = np.hstack([self._profiles[who], contacts.reshape(len(who), -1)])
        chances = self._model.probabilities(inputs)
        chosen = self._rng.multinomial(1, chances).argmax(axis=1)
        self._recent[who] = np.column_stack([chosen, self._recent[who]])[:, :-1]
        times, propensities = [trigger["time"] for trigger in triggers], chances[np.arange(len(who)), chosen]
        self._open.extend(zip(times, who.tolist(), inputs, chosen.tolist(), propensities, strict=True))
        return [
            {
                "trigger_id": trigger["id"],
                "action": self._names[action],
                "probabilities": dict(zip(self._names, row, strict=True)),
            }
            for trigger, action, row in zip(triggers, chosen.tolist(), chances.tolist(), strict=True)
        ]

    def _settle(self, now: float) -> None:
        settled = []
        while self._open and self._open[0][0] + self._window < now:
            time, customer, *rest = self._open.popleft()
            orders = self._orders.get(customer, ())
            revenue = sum(order["value"] for order in orders if time <= order["time"] <= time + self._window)
            settled.append((customer, *rest, float(revenue)))
        if settled:
            self._model.learn(Feedback(*map(np.array, zip(*settled, strict=True))))


def _encode(name: str, column: Any) -> Floats:
    if name in CATEGORIES:
        return np.asarray(column[:, None] == np.array(CATEGORIES[name]), dtype=float)
    return np.asarray(np.clip((column - column.mean()) / column.std(), -4, 4))
