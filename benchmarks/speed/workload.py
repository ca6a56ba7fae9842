"""The standard work: 20 features, four actions, returning customers, 10% conversion, late orders, a cap."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import orjson

from engine.core.settings import DAY
from engine.demo.market import Market, Offer
from engine.demo.oracle import at_random
from engine.demo.shop import Event, Shop
from engine.demo.world import World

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


def stream(world: World, logged_rounds: int = 0) -> Iterator[Event]:
    """The world's events under random actions, which the triggers of the first rounds carry as a log.

    The log gives a refinement true effects to find. Later orders ignore the decisions of whoever
    reads the stream, so that every contender can read the same bytes.
    """
    shop, names, taken = Shop(world), world.market.actions, at_random(world).tolist()
    logged_until, chances = int((world.round < logged_rounds).sum()), dict.fromkeys(names, 1 / len(names))
    for events in shop.batches(5000):
        decisions = []
        for event in events:
            if event["type"] == "trigger":
                number = int(event["id"][1:])
                decisions.append({"trigger_id": event["id"], "action": names[taken[number]]})
                if number < logged_until:
                    event |= {"logged_action": names[taken[number]], "logged_probabilities": chances}
        shop.respond(decisions)
        yield from events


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
