"""A world as a stream of events: triggers go out, decisions come back, and orders follow late."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, Protocol

import numpy as np

from engine.demo.customers import Ints
from engine.demo.world import World

Event = dict[str, Any]

OPENING_TIME = 1_772_409_600.0  # Monday 2026-03-02, midnight UTC


class Policy(Protocol):
    def process(self, events: list[Event], /) -> list[Event]:
        """Take events in time order and return a decision for each trigger."""

    def refine(self) -> object:
        """Run the policy's batch training, if it has any."""


class Shop:
    """Send each of `batches()`, and pass its decisions to `respond` before taking the next.

    Orders name the customer but not the trigger, and silence is never reported.
    """

    def __init__(self, world: World, opening_time: float = OPENING_TIME) -> None:
        self.world = world
        self.taken: Ints = np.zeros(len(world), dtype=np.intp)
        self.favoured: Ints = np.zeros(len(world), dtype=np.intp)  # the likeliest action of each decision
        self.sent = 0
        market = world.market
        self._number_of = {name: number for number, name in enumerate(market.actions)}
        self._time = (opening_time + world.seconds).round(3)
        self._orders: list[tuple[float, int]] = []
        # Luck is drawn before any decision, so that policies with one seed meet the same customers.
        rng = np.random.default_rng([world.seed, market.design, 1])
        self._luck = rng.random(len(world))
        self._delay = 0.95 * market.window_seconds * rng.random(len(world)) ** 2
        size = rng.lognormal(-(market.order_spread**2) / 2, market.order_spread, len(world))
        self._value = (world.order_value[world.customer] * size).round(2)

    def batches(self, size: int = 500) -> Iterator[list[Event]]:
        """Up to `size` triggers at a time, merged in time order with the orders placed meanwhile."""
        world = self.world
        # An order waits for its batch's decisions, so a batch must be short beside the window.
        span = min(world.market.window_seconds, world.market.round_seconds) / 4
        while self.sent < len(world):
            end = min(self.sent + size, int(np.searchsorted(self._time, self._time[self.sent] + span)))
            triggers = self._triggers(np.arange(self.sent, end))
            self.sent = end
            yield sorted(self.orders_until(triggers[-1]["time"]) + triggers, key=itemgetter("time"))

    def respond(self, decisions: Sequence[Mapping[str, Any]]) -> None:
        """Let the customers react to these decisions."""
        triggers = np.array([int(decision["trigger_id"][1:]) for decision in decisions], dtype=np.intp)
        self.taken[triggers] = [self._number_of[decision["action"]] for decision in decisions]
        self.favoured[triggers] = [self._number_of[_likeliest(decision)] for decision in decisions]
        chance = self.world.chance(*self.world.situation(triggers, self.taken))
        buyers = triggers[self._luck[triggers] < chance[np.arange(len(triggers)), self.taken[triggers]]]
        times = np.maximum(self._time[buyers] + self._delay[buyers], self._time[self.sent - 1] + 0.001)
        for order in zip(times.round(3).tolist(), buyers.tolist(), strict=True):
            heapq.heappush(self._orders, order)

    def orders_until(self, time: float) -> list[Event]:
        """Take the orders placed by then. After the last batch, infinity gives the rest."""
        orders = []
        while self._orders and self._orders[0][0] <= time:
            placed, trigger = heapq.heappop(self._orders)
            orders.append(
                {
                    "type": "outcome",
                    "id": f"o{trigger}",
                    "customer_id": f"c{self.world.customer[trigger]}",
                    "time": placed,
                    "value": float(self._value[trigger]),
                }
            )
        return orders

    def _triggers(self, triggers: Ints) -> list[Event]:
        who = self.world.customer[triggers]
        columns = triggers.tolist(), who.tolist(), self._time[triggers].tolist()
        return [
            {"type": "trigger", "id": f"t{n}", "customer_id": f"c{customer}", "time": time, "features": shown}
            for n, customer, time, shown in zip(*columns, self.world.customers.describe(who), strict=True)
        ]


def play(world: World, policy: Policy, refine_at: Sequence[float] = ()) -> Shop:
    """Run a policy through a world, refining once these shares of the triggers are decided."""
    shop, due = Shop(world), sorted(refine_at)
    for events in shop.batches():
        shop.respond(policy.process(events))
        if due and shop.sent >= due[0] * len(world):
            due.pop(0)
            policy.refine()
    return shop


def _likeliest(decision: Mapping[str, Any]) -> str:
    chances = decision.get("probabilities")
    return str(max(chances, key=chances.get) if chances else decision["action"])
