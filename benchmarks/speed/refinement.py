"""A whole refinement beside one default `CausalForestDML` fit, which running this module performs."""

import math
import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.speed.bench import REFINEMENT_ROWS, Bench, Result
from benchmarks.speed.processes import python
from benchmarks.speed.workload import STANDARD
from engine.demo.oracle import at_random
from engine.demo.world import World

TARGET = 0.2
MEMORY_BOUND = 2e9


def refinement(bench: Bench) -> Iterator[Result]:
    ours, rows = bench.standard.refinement, bench.size(REFINEMENT_ROWS)
    limit = None if bench.patient else math.ceil(1.2 * ours.cpu_seconds / TARGET)
    peer = python(__name__, bench.standard.world.market.customers, rows, cpu_limit=limit)
    yield Result(
        f"`refine` on {rows:,} decisions, CPU, {bench.standard.model}",
        f"{ours.cpu_seconds:.1f} s",
        f"CausalForestDML: {'' if peer.finished else 'stopped unfinished at '}{peer.cpu_seconds:.0f} s",
        ours.cpu_seconds / peer.cpu_seconds,
        at_most=TARGET,
    )
    peak = ours.peak_bytes
    yield Result("Its peak memory", f"{peak / 1e9:.2f} GB", "2 GB", peak / MEMORY_BOUND, at_most=1)


def fit_causal_forest(customers: int, rows: int) -> None:
    """The standard work's first decisions, with their declared features only."""
    from econml.dml import CausalForestDML

    world = World(replace(STANDARD, customers=customers), seed=0)
    triggers, taken = np.arange(rows), at_random(world)
    who = world.customer[triggers]
    chance = world.chance(*world.situation(triggers, taken))[triggers, taken[triggers]]
    revenue = (np.random.default_rng(1).random(rows) < chance) * world.order_value[who]
    columns = [
        np.unique(column, return_inverse=True)[1] if column.dtype.kind == "U" else column
        for column in world.customers.features.values()
    ]
    CausalForestDML(discrete_treatment=True).fit(revenue, taken[triggers], X=np.column_stack(columns)[who])


if __name__ == "__main__":
    fit_causal_forest(*map(int, sys.argv[1:]))
