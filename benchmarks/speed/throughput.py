"""Decisions per CPU-second from file to file, and how that changes with size."""

import os
import shutil
from collections.abc import Iterator

from benchmarks.speed import bare_loops
from benchmarks.speed.bench import Bench, Result
from benchmarks.speed.processes import Site, python
from benchmarks.speed.workload import TIMED_ROUNDS, capped_config, stream


def throughput(bench: Bench) -> Iterator[Result]:
    standard = bench.standard
    site, decisions = standard.site, TIMED_ROUNDS * standard.world.market.customers
    restart = site.run()
    with standard.timed_events.open("rb") as timed, site.events.open("ab") as events:
        shutil.copyfileobj(timed, events)
    whole = site.run()
    ours, model = decisions / whole.cpu_beyond(restart), standard.model

    rates, totals = {}, {}
    for name in bare_loops.MODELS:
        starting, bare = (
            python(bare_loops.__name__, name, site.config, source, bench.folder / "bare.jsonl")
            for source in (os.devnull, standard.timed_events)
        )
        rates[name], totals[name] = decisions / bare.cpu_beyond(starting), bare.cpu_seconds
    for name in sorted(rates, key=rates.__getitem__, reverse=True):
        yield Result(
            f"`run`, decisions per CPU-second, {model}",
            f"{ours:,.0f}",
            f"{name}: {rates[name]:,.0f}",
            ours / rates[name],
            at_least=2,
        )
    fastest = min(totals, key=totals.__getitem__)
    yield Result(
        f"The same with start-up, over {decisions:,} decisions",
        f"{decisions / whole.cpu_seconds:,.0f}",
        f"{fastest}: {decisions / totals[fastest]:,.0f}",
        totals[fastest] / whole.cpu_seconds,
    )


def scaling(bench: Bench) -> Iterator[Result]:
    def costs(name: str, customers: int, rounds: int) -> tuple[float, float]:
        """Microseconds per decision, and the seconds of a restart."""
        world, starting = bench.world(customers, rounds=rounds), bench.idle_run
        site = Site(bench.folder / name, capped_config(world), stream(world))
        run, restart = site.run(), site.run()
        shutil.rmtree(bench.folder / name)
        return 1e6 * run.cpu_beyond(starting) / len(world), restart.cpu_seconds

    small, small_restart = costs("small", 30_000, 4)
    longer, _ = costs("longer", 30_000, 40)
    wider, wider_restart = costs("wider", 300_000, 4)
    for name, cost in (("events", longer), ("customers and state", wider)):
        path = f"Ten times the {name}, CPU per decision"
        yield Result(path, f"{cost:.1f} µs", f"{small:.1f} µs", cost / small, at_most=1.3)
    yield Result(
        "Restart with ten times the state, CPU",
        f"{wider_restart:.2f} s",
        f"{small_restart:.2f} s",
        wider_restart / small_restart,
        at_most=10,
    )
