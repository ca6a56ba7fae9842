"""The standard work: 20 features, four actions, returning customers, 10% conversion, late orders, a cap."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import orjson

from engine.core.settings import DAY
from engine.demo.market import Market, Offer
from engine.demo.oracle import at_random
from engine.demo.shop import OPENING_TIME, Event, Shop
from engine.demo.world import World

Decide = Callable[[list[Event]], list[Event]]

CUSTOMERS = 100_000
WARM_UP_ROUNDS = 4
TIMED_ROUNDS = 5
STANDARD = Market(
    (
        Offer("coupon", 0.8, lift=0.9, spread=0.4, wear_out=0.4, carryover=-0.4),
        Offer("email", 0.1, lift=0.3, spread=0.4, wear_out=0.6),
        Offer("guide", 0.1, carryover=0.25),
    ),
    customers=CUSTOMERS,
    rounds=WARM_UP_ROUNDS + TIMED_ROUNDS,
    window_seconds=0.9 * DAY,
    memory=(1.0, 0.6),
    noise_features=11,
)


def capped_config(world: World) -> dict[str, Any]:
    return world.config() | {"holdout": {"share": 0.05}, "caps": [{"limit": 5, "per": "7d"}]}


def stream(world: World, logged_rounds: int = 0, decide: Decide | None = None) -> Iterator[Event]:
    """The world's events. The triggers of the first rounds carry random actions as a log.

    The log gives a refinement true effects to find. Later orders follow `decide`, or else more random
    actions, and never whoever reads the stream, so that every contender can read the same bytes.
    """
    shop, names, taken = Shop(world), world.market.actions, at_random(world).tolist()
    until, chances = log_end(world, logged_rounds), dict.fromkeys(names, 1 / len(names))
    for events in shop.batches(5000):
        decisions = {}
        for event in (event for event in events if event["type"] == "trigger"):
            action = names[taken[int(event["id"][1:])]]
            decisions[event["id"]] = {"trigger_id": event["id"], "action": action}
            if event["time"] < until:
                event |= {"logged_action": action, "logged_probabilities": chances}
        yield from events
        if decide and (later := [event for event in events if event["time"] >= until]):
            decisions |= {decision["trigger_id"]: decision for decision in decide(later)}
        shop.respond(list(decisions.values()))


def log_end(world: World, logged_rounds: int) -> float:
    return OPENING_TIME + logged_rounds * world.market.round_seconds


def write_events(path: Path, events: Iterable[Event]) -> Path:
    with path.open("wb") as file:
        file.writelines(orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE) for event in events)
    return path


def write_config(path: Path, config: dict[str, Any]) -> Path:
    path.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in config.items()))
    return path


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return orjson.dumps(value).decode()
