"""The demo: the engine runs a shop whose customers tire, and is then held against the truth."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from engine.api import Engine
from engine.core.settings import DAY
from engine.demo import oracle
from engine.demo.customers import Ints
from engine.demo.market import Market, Offer
from engine.demo.shop import Event, play
from engine.demo.world import World
from engine.evaluate.interval import signed
from engine.evaluate.live.lift import lift_report
from engine.evaluate.pages.lift import lift_page
from engine.evaluate.pages.page import Grid, Lines, Page, Section

SHOP = Market(
    (
        Offer("coupon", 1.5, lift=0.7, spread=0.35, wear_out=0.3, carryover=-0.3),
        Offer("email", 0.1, lift=0.35, spread=0.35, wear_out=0.6),
        Offer("postcard", 0.8),
    ),
    design=1,
    rounds=30,
    round_seconds=3 * DAY,
    window_seconds=2 * DAY,
    base_rate=0.2,
    memory=(1.0, 0.7, 0.4),
    noise_features=0,
)
STORY = (
    "A simulated shop, where orders arrive up to two days late. A coupon sells most today but borrows from "
    "later sales, emails wear out, and postcards do nothing. The engine is told only what each costs."
)
HOLDOUT_SHARE = 0.2  # four times the default, so that so small a shop can prove its lift
REFINE_AT = (0.12, 0.35)


@dataclass
class _Watched:
    """The engine as a policy, keeping what the summary needs."""

    engine: Engine
    triggers: int
    progress: Callable[[str, float], None]
    held_out: list[bool] = field(default_factory=list)
    verdicts: list[tuple[int, int, dict[str, Any]]] = field(default_factory=list)

    def process(self, events: list[Event]) -> list[Event]:
        self._report(f"Deciding with model {self.engine.learner.model_version}")
        decisions = self.engine.process(events)
        self.held_out += [decision["group"] == "holdout" for decision in decisions]
        return decisions

    def refine(self) -> None:
        self._report("Refining: forest, simulator, DQN")
        verdict = self.engine.refine()
        self.verdicts.append((len(self.held_out), self.engine.learner.model_version, verdict))

    def _report(self, stage: str) -> None:
        self.progress(stage, len(self.held_out) / self.triggers)


def run_demo(world: World, progress: Callable[[str, float], None]) -> Page:
    """The lift report that a real shop would get, with what only a simulation can know."""
    engine = Engine(world.config() | {"holdout": {"share": HOLDOUT_SHARE, "segment_by": "plan"}})
    watched = _Watched(engine, len(world), progress)
    shop = play(world, watched, REFINE_AT)
    engine.process(shop.orders_until(np.inf))
    served = np.flatnonzero(np.logical_not(watched.held_out))
    page = lift_page(lift_report(engine.partition.tally))
    lift, *breakdowns = page.sections
    sections = [lift, _refinements(watched), _against_truth(world, shop.taken, served)]
    sections += [replace(section, detail=True) for section in breakdowns]
    return replace(page, title="Liftstream demo: a simulated shop", sections=sections)


def _refinements(watched: _Watched) -> Section:
    rows = [
        [f"{'Live' if verdict['promoted'] else 'Refused'}: {verdict['reason']}", f"{decided:,}", str(version)]
        for decided, version, verdict in watched.verdicts
    ]
    return Section(
        "Refinements",
        "Each fits a forest, a simulator and a DQN, and goes live only if it passes the gate.",
        [Grid(["The gate's verdict", "At decision", "Live model"], rows)],
    )


def _against_truth(world: World, taken: Ints, served: Ints) -> Section:
    single = oracle.best_single_action(world)
    policies = {
        "Never contact": oracle.always(world, 0),
        "Random": oracle.at_random(world),
        f"Best single action ({world.market.actions[single]})": oracle.always(world, single),
        "Perfect today, blind to fatigue": oracle.short_sighted(world),
        "Engine": taken,
        "Oracle": oracle.Oracle(world).decide(),
    }
    rounds, customers = world.round[served], len(np.unique(world.customer[served]))
    untouched = world.earned(oracle.always(world, 0))
    so_far = {
        name: np.bincount(rounds, (world.earned(actions) - untouched)[served]).cumsum() / customers
        for name, actions in policies.items()
    }
    rows = [
        [
            name,
            signed(so_far[name][-1]),
            f"{so_far[name][-1] / so_far['Oracle'][-1]:.0%}",
            f"{np.count_nonzero(actions[served]) / customers:.1f}",
        ]
        for name, actions in policies.items()
    ]
    days = (np.arange(world.market.rounds) + 1) * world.market.round_seconds / DAY
    curves = {name: so_far[name].tolist() for name in dict.fromkeys(["Engine", *list(policies)[1:]])}
    return Section(
        "Against the simulation's truth",
        "The expected profit that each policy adds, on the customers outside the holdout.",
        [
            Grid(["Policy", "Per customer", "Of the oracle's", "Contacts each"], rows),
            Lines("Day", "Profit added per customer", days.tolist(), curves),
        ],
    )
