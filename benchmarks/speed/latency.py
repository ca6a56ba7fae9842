"""The time to answer one trigger, and to start a command."""

import itertools
import statistics
import sys
import time
from collections.abc import Iterator

from benchmarks.speed.bare_loops import VowpalWabbitAdf
from benchmarks.speed.bench import Bench, Result, live_model
from benchmarks.speed.processes import LIFTSTREAM, Site, measure
from benchmarks.speed.workload import capped_config, stream
from engine import Engine

TIMED_TRIGGERS = 3000
HEAVY_PACKAGES = {"torch", "econml"}


def latency(bench: Bench) -> Iterator[Result]:
    world = bench.world(10_000, rounds=9)
    engine, peer = Engine(capped_config(world)), VowpalWabbitAdf(len(world.costs))
    events = stream(world, logged_rounds=8)
    engine.process(list(itertools.islice(events, int(0.95 * len(world)))))
    engine.refine()
    model = live_model(engine.learner)

    ours, theirs = [], []
    for event in events:
        # Turn and turn about, so that a busy moment slows both alike.
        started = time.perf_counter()
        engine.process([event])
        between = time.perf_counter()
        if event["type"] == "trigger":
            inputs = peer.encode(event["features"])
            peer.learn(inputs, 0, peer.predict(inputs)[0], bought=False)
            theirs.append(time.perf_counter() - between)
            ours.append(between - started)
        if len(ours) == TIMED_TRIGGERS:
            break
    median, peer_median = 1e6 * statistics.median(ours), 1e6 * statistics.median(theirs)
    yield Result(
        f"`Engine.process`, one trigger, median, {model}",
        f"{median:.0f} µs",
        f"Vowpal Wabbit --cb_explore_adf: {peer_median:.0f} µs",
        median / peer_median,
        at_most=10,
    )


def startup(bench: Bench) -> Iterator[Result]:
    world = bench.world(1000)
    site = Site(bench.folder / "startup", capped_config(world), stream(world))
    site.run()
    commands: list[list[object]] = [
        ["--help"],
        ["check", "--config", site.config],
        ["status", "--config", site.config, "--state", site.state],
    ]
    for command in commands:
        cost = measure(sys.executable, "-X", "importtime", LIFTSTREAM, *command)
        imported = {line.rpartition("|")[2].strip() for line in cost.output.splitlines()}
        heavy = sorted(HEAVY_PACKAGES & imported)
        yield Result(
            f"`{command[0]}`, CPU, and how many of torch and EconML it imports",
            f"{cost.cpu_seconds:.2f} s",
            ", ".join(heavy),
            len(heavy),
            at_most=0,
        )
