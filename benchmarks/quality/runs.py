"""Plays the engine and the peers through a world, on one refinement schedule."""

import copy
import tomllib
from collections.abc import Mapping
from typing import Any

from benchmarks.quality.harness import Harness
from benchmarks.quality.records import record, recorded
from benchmarks.quality.regret import Judge, Regret
from engine import Engine
from engine.demo.market import Market
from engine.demo.shop import Policy, play
from engine.demo.world import World

REFINEMENTS = 8


def score(judge: Judge, policy: Policy, refinements: int = REFINEMENTS) -> Regret:
    # Closer together early on, when each one adds most.
    schedule = [(step / (refinements + 1)) ** 1.5 for step in range(1, refinements + 1)]
    shop = play(judge.world, policy, schedule)
    return judge.regret(shop.taken, shop.favoured)


def play_engine(market: Market, seed: int, overrides: Mapping[str, Any], refinements: int) -> Regret:
    judge = Judge(World(market, seed))
    return score(judge, Engine(overridden(judge.world.config(), overrides)), refinements)


def record_missing_peers(name: str, market: Market, seed: int) -> None:
    from benchmarks.quality.peers import SETTINGS

    judge = Judge(World(market, seed))
    world, known = judge.world, recorded(name, judge)
    for peer, builders in SETTINGS.items():
        for build in builders:
            setting = " ".join(f"{key}={value}" for key, value in build.keywords.items())
            # Fitted Q needs consecutive decisions of one customer.
            if (peer, setting) not in known and (peer != "Fitted Q" or market.returning):
                record(name, judge, peer, setting, score(judge, Harness(world, build(world))))


def overridden(config: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the config with dotted keys, such as `refine.dqn`, set."""
    config = copy.deepcopy(config)
    for dotted, value in overrides.items():
        *tables, key = dotted.split(".")
        table = config
        for name in tables:
            table = table.setdefault(name, {})
        table[key] = value
    return config


def parse_override(text: str) -> tuple[str, Any]:
    """Read `key=value`. The value is TOML, and a string needs no quotes."""
    key, value = text.split("=", 1)
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
