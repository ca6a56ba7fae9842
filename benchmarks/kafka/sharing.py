"""Does scaling out cost profit? Plays one market through one partition, and through eight on four workers.

The score is the share of the oracle's profit over contacting nobody.
"""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.tables import print_header, print_row
from engine.core.settings import DAY
from engine.demo.market import Market, Offer
from engine.demo.oracle import Oracle, always
from engine.demo.shop import Event, play
from engine.demo.world import World
from engine.runtime.kafka.deployment import KafkaDeployment
from tests.support.broker import running_broker
from tests.support.kafka_site import Site
from tests.support.waiting import wait_until

# Three priced actions with stepped effects, each of which pays for some customers only.
COUPONS = Market(
    (
        Offer("email", 0.1, lift=0.1, spread=0.3),
        Offer("push", 0.05, lift=0.1, spread=0.3),
        Offer("coupon", 1.5, lift=0.4, spread=0.4),
    ),
    design=3,
    customers=3000,
    rounds=60,
    window_seconds=0.8 * DAY,
    returning=False,
    shape="stepped",
)


class OverKafka:
    """A policy whose events and decisions travel through a site's topics."""

    def __init__(self, site: Site) -> None:
        self._site = site

    def process(self, events: list[Event]) -> list[Event]:
        self._site.send(events)
        decisions: list[Event] = self._site.await_decisions(sum(e["type"] == "trigger" for e in events))
        return decisions

    def refine(self) -> None:
        with closing(KafkaDeployment(self._site.config)) as deployment:
            deployment.refine()
            wanted = deployment.models().wanted
        wait_until(lambda: all(w.metric("liftstream_model_version") == wanted for w in self._site.workers))


def score(world: World, taken: Any, triggers: Any = slice(None)) -> float:
    ours, nobody, oracle = (
        world.earned(actions)[triggers].sum() for actions in (taken, always(world, 0), Oracle(world).decide())
    )
    return float((ours - nobody) / (oracle - nobody))


def run(folder: Path, servers: str, seed: int, partitions: int, refinements: int) -> float:
    world, name = World(COUPONS, seed), f"seed{seed}-of{partitions}"
    with closing(Site(folder, servers, name, world.config(), partitions=partitions)) as site:
        site.wait_for_group([site.start_worker("--no-refine") for _ in range(min(partitions, 4))])
        refine_at = 0.1 * 2 ** np.linspace(0, 2.5, refinements)
        return score(world, play(world, OverKafka(site), refine_at.tolist()).taken)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kafka.sharing", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--refinements", type=int, default=3)
    options, gaps = parser.parse_args(), []
    with tempfile.TemporaryDirectory(prefix="liftstream-bench-") as folder, running_broker() as broker:
        print_header("Seed", "One partition", "Eight partitions", "Difference")
        for seed in options.seeds:
            one, eight = (run(Path(folder), broker.servers, seed, n, options.refinements) for n in (1, 8))
            gaps.append(eight - one)
            print_row(seed, f"{one:.3f}", f"{eight:.3f}", f"{eight - one:+.3f}")
    gap = np.mean(gaps)
    print(f"\nMean difference {gap:+.3f}; within 0.03: {'met' if gap >= -0.03 else 'missed'}")


if __name__ == "__main__":
    main()
