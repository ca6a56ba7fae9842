"""Decisions per CPU-second from file to file, and how that changes with size."""

import os
import shutil
from collections.abc import Iterator

from benchmarks.speed import bare_loops
from benchmarks.speed.bench import Bench, Result
from benchmarks.speed.processes import python
from benchmarks.speed.workload import TIMED_ROUNDS, capped_config


def throughput(bench: Bench) -> Iterator[Result]:
    standard = bench.standard
    site, decisions = standard.site, TIMED_ROUNDS * standard.world.market.customers
    pace = site.pace(standard.timed_events)
    ours = 1 / pace.steady

    rates, totals = {}, {}
    for name in bare_loops.MODELS:
        starting, bare = (
            python(bare_loops.__name__, name, site.config, source, bench.folder / "bare.jsonl")
            for source in (os.devnull, standard.timed_events)
        )
        rates[name], totals[name] = decisions / bare.cpu_beyond(starting), bare.cpu_seconds
    for rank, name in enumerate(sorted(rates, key=rates.__getitem__, reverse=True)):
        yield Result(
            f"`run`, decisions per CPU-second, {standard.model}",
            f"{ours:,.0f}",
            f"{name}: {rates[name]:,.0f}",
            ours / rates[name],
            at_least=None if rank else 2,
        )
    fastest = min(totals, key=totals.__getitem__)
    yield Result(
        "The same with starting and stopping",
        f"{1 / pace.all_in:,.0f}",
        f"{fastest}: {decisions / totals[fastest]:,.0f}",
        totals[fastest] / decisions / pace.all_in,
    )


def scaling(bench: Bench) -> Iterator[Result]:
    def costs(name: str, customers: int, rounds: int) -> tuple[float, float]:
        """Microseconds per decision in the second half of a run, and the seconds of a restart after it."""
        world = bench.world(customers, rounds=rounds)
        warmed = bench.warmed(name, world, capped_config(world), rounds // 2)
        pace, restart = warmed.site.pace(warmed.timed_events), warmed.site.run()
        shutil.rmtree(bench.folder / name)
        return 1e6 * pace.steady, restart.cpu_seconds

    small, small_restart = costs("small", 30_000, 6)
    longer, _ = costs("longer", 30_000, 60)
    wider, wider_restart = costs("wider", 300_000, 6)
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
