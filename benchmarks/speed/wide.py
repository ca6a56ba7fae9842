"""Inputs unlike the standard work, to find where the engine is slow."""

import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.speed.bench import Bench
from benchmarks.speed.processes import Site
from benchmarks.speed.workload import STANDARD, capped_config, stream
from engine import Engine
from engine.core.settings import DAY
from engine.demo.shop import Event

COLUMNS = (
    "Input",
    "`run`, µs",
    "`Engine.process`, µs",
    "Against standard",
    "`refine`, s",
    "`status`, s",
    "`report`, s",
)


def _unchanged(event: Event, rng: random.Random) -> None:
    pass


def _many_valued(event: Event, rng: random.Random) -> None:
    if "features" in event:
        event["features"] |= {name: f"v{rng.randrange(1_000_000)}" for name in ("device", "plan", "region")}


def _sparse(event: Event, rng: random.Random) -> None:
    if "features" in event:
        event["features"] = dict(rng.sample(list(event["features"].items()), 10))


def _one_busy_customer(event: Event, rng: random.Random) -> None:
    if rng.random() < 0.5:
        event["customer_id"] = "busy"


@dataclass(frozen=True)
class Case:
    market: dict[str, Any] = field(default_factory=dict)
    alter: Callable[[Event, random.Random], None] = _unchanged


_TWENTY_OFFERS = tuple(replace(STANDARD.offers[n % 3], name=f"offer_{n}") for n in range(20))
CASES = {
    "standard": Case(),
    "200-features": Case({"noise_features": 191}),
    "20-actions": Case({"offers": _TWENTY_OFFERS}),
    "sparse": Case({"noise_features": 191}, _sparse),
    "many-valued": Case(alter=_many_valued),
    "one-busy-customer": Case(alter=_one_busy_customer),
    "30-day-window": Case({"window_seconds": 30 * DAY, "customers": 1000, "rounds": 60}),
    "trickle": Case({"customers": 20, "rounds": 500}),
}


def wide(bench: Bench, names: list[str]) -> Iterator[list[str]]:
    """A row of `COLUMNS` per case: CPU per decision, and per command."""
    standard = None
    for name in dict.fromkeys(["standard", *names]):
        case, rng = CASES[name], random.Random(0)
        world = bench.world(**{"customers": 6000, "rounds": 10} | case.market)
        events = list(stream(world, logged_rounds=world.market.rounds // 2))
        for event in events:
            case.alter(event, rng)
        if standard is None:
            Engine(capped_config(world)).process(events)  # loads the kernels and libraries
        engine, started = Engine(capped_config(world)), time.process_time()
        for first in range(0, len(events), 5000):
            engine.process(events[first : first + 5000])
        in_memory = 1e6 * (time.process_time() - started) / len(world)
        standard = standard or in_memory
        starting, site = (
            bench.idle_run,
            Site(bench.folder / f"wide-{name}", capped_config(world), events),
        )
        on_files = 1e6 * site.run().cpu_beyond(starting) / len(world)
        commands = (site.command(command).cpu_seconds for command in ("refine", "status", "report"))
        figures = (on_files, in_memory, in_memory / standard, *commands)
        yield [f"{name}, {len(world):,} decisions", *(f"{figure:.1f}" for figure in figures)]
