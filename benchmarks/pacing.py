"""What pacing a daily budget earns over spending it on whoever comes first. Prints Markdown."""

import argparse

import numpy as np

from benchmarks.tables import print_header, print_row
from engine import Engine
from engine.demo.market import Market, Offer
from engine.demo.oracle import Oracle, always
from engine.demo.shop import play
from engine.demo.world import World

# A round is a calendar day, so spending per round is spending per budget.
MARKET = Market(
    (Offer("voucher", 1.0, lift=0.6, spread=0.6), Offer("text", 0.25, lift=0.2, spread=0.3)),
    design=3,
    customers=1500,
    rounds=30,
    base_rate=0.15,
    shape="linear",
)
BUDGET_SHARES = (0.1, 0.25, 0.5)


def outcome(world: World, daily: float, pacing: bool) -> tuple[float, float]:
    """The expected profit added per day, and the most spent on any day."""
    engine = Engine(world.config() | {"budgets": [{"daily": daily, "pacing": pacing}]})
    taken = play(world, engine).taken
    gain = world.earned(taken).sum() - world.earned(always(world, 0)).sum()
    return float(gain / world.market.rounds), float(np.bincount(world.round, world.costs[taken]).max())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pacing", description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    worlds = [World(MARKET, seed) for seed in parser.parse_args().seeds]
    unlimited = worlds[0].costs[Oracle(worlds[0]).decide()].sum() / MARKET.rounds
    print_header("Daily budget", "Added per day, first come", "Paced", "Ratio", "Most spent in a day")
    for share in BUDGET_SHARES:
        daily = float(round(share * unlimited))
        results = np.array([[outcome(world, daily, pacing) for world in worlds] for pacing in (False, True)])
        first_come, paced = results[..., 0].mean(axis=1)
        print_row(
            f"{daily:,.0f} ({share:.0%} of the oracle's spending)",
            f"{first_come:,.0f}",
            f"{paced:,.0f}",
            f"{paced / first_come:.2f}",
            f"{results[..., 1].max():,.2f}",
        )


if __name__ == "__main__":
    main()
