"""What the rows share: the standard work, prepared once, and the form of a result."""

import itertools
import math
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.speed import workload
from benchmarks.speed.processes import Cost, Site
from benchmarks.speed.workload import STANDARD, WARM_UP_ROUNDS, capped_config, log_end, stream, write_events
from engine import Engine
from engine.core.learner import Learner
from engine.demo.world import World
from engine.runtime.folder.deployment import FolderDeployment

REFINEMENT_ROWS = 250_000


@dataclass(frozen=True)
class Result:
    """A table row. A result with no target is context for its neighbours."""

    path: str
    ours: str
    beside: str = ""
    ratio: float | None = None
    at_least: float | None = None
    at_most: float | None = None

    def cells(self) -> list[str]:
        if self.ratio is None:
            return [self.path, self.ours, self.beside, "", ""]
        if math.isnan(self.ratio):
            return [self.path, "too brief to time: raise --scale", "", "", ""]
        target = ""
        if self.at_least is not None:
            target = f"at least {self.at_least:g}: {'met' if self.ratio >= self.at_least else 'missed'}"
        if self.at_most is not None:
            target = f"at most {self.at_most:g}: {'met' if self.ratio <= self.at_most else 'missed'}"
        return [self.path, self.ours, self.beside, f"{self.ratio:.2f}", target]


@dataclass
class Bench:
    """`scale` multiplies every size. `patient` lets a slow peer finish even when the verdict is known."""

    folder: Path
    scale: float = 1.0
    patient: bool = False

    def size(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def world(self, customers: int = workload.CUSTOMERS, **changes: Any) -> World:
        return World(replace(STANDARD, customers=self.size(customers), **changes), seed=0)

    @cached_property
    def idle_run(self) -> Cost:
        """A run with next to nothing to read, once Numba's cache is filled: the cost of starting."""
        world = World(replace(STANDARD, customers=2000), seed=0)
        config = capped_config(world)
        Site(self.folder / "compile", config, stream(world)).run()
        sites = (
            Site(self.folder / f"idle-{n}", config, itertools.islice(stream(world), 10)) for n in range(3)
        )
        return min((site.run() for site in sites), key=lambda cost: cost.cpu_seconds)

    def warmed(self, name: str, world: World, config: dict[str, Any], rounds: int) -> "Warmed":
        """A site that has read the first rounds as a log and refined, and the events that follow.

        Their orders answer a copy of the site's engine, which decides just as the site will.
        """
        _, twin, later = self.idle_run, Engine(config), log_end(world, rounds)
        parts = itertools.groupby(stream(world, rounds, twin.process), lambda event: event["time"] >= later)
        site = Site(self.folder / name, config, next(parts)[1])
        site.run()
        refinement = site.command("refine")
        site.run()
        with closing(FolderDeployment(site.state, None)) as deployment:
            restored = deployment.restore()
        (twin.partition,), twin.learner = restored.partitions, restored.learner
        timed = write_events(self.folder / name / "later.jsonl", next(parts)[1])
        return Warmed(world, site, refinement, live_model(twin.learner), timed)

    @cached_property
    def standard(self) -> "Warmed":
        world = self.world()
        config = capped_config(world) | {"refine": {"sample_rows": max(1000, self.size(REFINEMENT_ROWS))}}
        return self.warmed("standard", world, config, WARM_UP_ROUNDS)


@dataclass(frozen=True)
class Warmed:
    """A site that has read the warm-up rounds and refined a model, and the events still to be timed."""

    world: World
    site: Site
    refinement: Cost
    model: str
    timed_events: Path


def live_model(learner: Learner) -> str:
    """Says what decides, so that a refused refinement cannot flatter a figure unseen."""
    if learner.bundle is None:
        return "WITHOUT a refined model"
    return "refined model and DQN live" if learner.model.q_scorer else "refined model live WITHOUT a DQN"
