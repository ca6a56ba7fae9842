"""Plays the engine and its peers in simulated markets. A score is 1 minus the regret."""

import argparse
import os
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.quality import curves, records
from benchmarks.quality.markets import select
from benchmarks.quality.regret import CAUSES, Judge, Regret
from benchmarks.quality.runs import REFINEMENTS, parse_override, play_engine, record_missing_peers
from benchmarks.tables import print_header, print_row, print_table
from engine.demo.oracle import always, best_single_action, short_sighted
from engine.demo.world import World

PEERS = ("River recipe", "Vowpal Wabbit", "Linear Thompson", "Boosted S-learner", "Fitted Q")
EXPLORATION_ALLOWANCE = 0.03
ABLATED_MARKETS = ["bookshop", "games", "cosmetics"]  # no memory, annoyance, and borrowed sales
ABLATIONS: dict[str, dict[str, Any]] = {
    "default": {},
    **{
        f"no-{switch}": {f"refine.{switch}": False}
        for switch in ("forest", "dynamics", "adaptive_reward", "dqn", "double", "dueling", "prioritised")
    },
    "noisy": {"refine.noisy": True},
    **{f"ipw-{strength}": {"learning.ipw_strength": strength} for strength in (0.0, 0.5, 1.0)},
}

Options = argparse.Namespace


def run(options: Options) -> None:
    """One line per market: the engine's score, the target, and where the regret lies."""
    runs = _start_engine(options)
    for market, judges in _markets(options):
        regrets = [each.result() for each in runs[market]]
        mean, peers = records.average(regrets), records.best_in_hindsight(market, judges)
        seeds = " ".join(map(_score, regrets))
        against = "no peers recorded"
        if peers:
            best = min(peers.values(), key=lambda regret: regret.total)
            against = f"best peer {_score(best)} target {_target(peers, _single_action(judges)):.3f}"
        causes = " ".join(f"{name} {share:.3f}" for name, share in zip(CAUSES, mean.causes, strict=True))
        print(f"{market:12}{_score(mean)} ({seeds}) | {against} | {causes}", flush=True)


def table(options: Options) -> None:
    """The engine beside the peers, and its regret by cause, as Markdown; with --curves, an SVG too."""
    _record_peers(options)
    runs = _start_engine(options)
    results: dict[str, dict[str, Regret]] = {}
    print_header("Market", "Decisions", *PEERS, "Best single action", "Perfect bandit", "Engine", "Target")
    for market, judges in _markets(options):
        peers, single = records.best_in_hindsight(market, judges), _single_action(judges)
        bandit = records.average([judge.regret(short_sighted(judge.world)) for judge in judges])
        engine, target = _mean(runs[market]), _target(peers, single)
        results[market] = {"Engine": engine, **peers}
        print_row(
            f"`{market}`",
            f"{len(judges[0].world):,}",
            *(_score(peers[peer]) if peer in peers else "" for peer in PEERS),
            _score(single),
            _score(bandit),
            f"**{_score(engine)}**",
            f"{target:.3f}, {'met' if 1 - engine.total >= target else 'missed'}",
        )
    print_table(
        ["Market", *(cause.capitalize() for cause in CAUSES)],
        (
            [f"`{market}`", *(f"{share:.3f}" for share in results[market]["Engine"].causes)]
            for market in results
        ),
    )
    if options.curves:
        options.curves.write_text(curves.draw(results))


def ablate(options: Options) -> None:
    """The engine's score with one part changed at a time, as Markdown."""
    runs = {variant: _start_engine(options, variant) for variant in options.variants}
    print_header("Variant", *(f"`{market}`" for market in options.markets), "Mean")
    for variant in options.variants:
        means = list(map(_mean, runs[variant].values()))
        print_row(variant, *map(_score, means), _score(records.average(means)))


def peers(options: Options) -> None:
    """Record the peers' runs that are missing, and print each peer at its best setting."""
    _record_peers(options)
    print_header("Market", *PEERS)
    for market, judges in _markets(options):
        best = records.best_in_hindsight(market, judges)
        print_row(f"`{market}`", *(_score(best[peer]) if peer in best else "" for peer in PEERS))


def _markets(options: Options) -> Iterator[tuple[str, list[Judge]]]:
    for name, market in options.markets.items():
        yield name, [Judge(World(market, seed)) for seed in options.seeds]


def _start_engine(options: Options, variant: str = "default") -> dict[str, list[Future[Regret]]]:
    """A run for each market and seed."""
    settings = dict(options.set) | ABLATIONS[variant], options.refinements
    return {
        name: [options.pool.submit(play_engine, market, seed, *settings) for seed in options.seeds]
        for name, market in options.markets.items()
    }


def _mean(runs: list[Future[Regret]]) -> Regret:
    return records.average([each.result() for each in runs])


def _record_peers(options: Options) -> None:
    wanted = [(name, market, seed) for name, market in options.markets.items() for seed in options.seeds]
    list(options.pool.map(record_missing_peers, *zip(*wanted, strict=True)))


def _single_action(judges: list[Judge]) -> Regret:
    return records.average(
        [each.regret(always(each.world, best_single_action(each.world))) for each in judges]
    )


def _target(peers: dict[str, Regret], single: Regret) -> float:
    """Half the best peer's regret, and no worse than the best single action but for exploring."""
    return 1 - min(min(regret.total for regret in peers.values()) / 2, single.total + EXPLORATION_ALLOWANCE)


def _score(regret: Regret) -> str:
    return f"{1 - regret.total:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    commands = parser.add_subparsers(required=True)
    defaults = {
        run: (["tune"], [0]),
        table: (["report"], [0, 1, 2]),
        ablate: (ABLATED_MARKETS, [0]),
        peers: (["all"], [0]),
    }
    for command, (markets, seeds) in defaults.items():
        sub = commands.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        sub.set_defaults(command=command)
        sub.add_argument("markets", nargs="*", default=markets, help="names, random-N, tune, report or all")
        sub.add_argument("--seeds", nargs="+", type=int, default=seeds)
        sub.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
        if command is not peers:
            sub.add_argument("--set", action="append", type=parse_override, default=[], metavar="KEY=VALUE")
            sub.add_argument("--refinements", type=int, default=REFINEMENTS, help="per run of the engine")
        if command is table:
            sub.add_argument("--curves", type=Path, metavar="FILE.svg")
        if command is ablate:
            sub.add_argument("--variants", nargs="+", choices=ABLATIONS, default=list(ABLATIONS))
    options = parser.parse_args()
    try:
        options.markets = select(options.markets)
    except ValueError as error:
        parser.error(str(error))
    # Runs fill the cores, so thread pools within them would only contend.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    options.pool = ProcessPoolExecutor(options.jobs, get_context("spawn"))
    try:
        options.command(options)
    finally:
        options.pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    main()
