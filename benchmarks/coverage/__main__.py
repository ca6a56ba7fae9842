"""python -m benchmarks.coverage [backtest | report] [--runs N]"""

import argparse
from dataclasses import replace

import numpy as np

from benchmarks.coverage import live, logs
from benchmarks.tables import print_header, print_row


def backtest_coverage(runs):
    for number, (name, world) in enumerate(logs.WORLDS.items()):
        hits = [logs.covered(world, seed) for seed in range(runs)]
        if number == 0:
            print_header("Log", "Rows", *hits[0])
        shares = np.mean([list(run.values()) for run in hits], axis=0)
        print_row(name, f"{world.rows:,}", *(f"{share:.1%}" for share in shares))


def report_coverage(runs):
    print_header(
        "Launch", "No effect: a gain ever claimed", "Effect of 50%: ever claimed", "Truth held at every look"
    )
    for name, launch in live.LAUNCHES.items():
        null, real = (
            np.mean([live.read_daily(replace(launch, effect=effect), seed) for seed in range(runs)], axis=0)
            for effect in (0.0, 0.5)
        )
        print_row(name, f"{null[0]:.1%}", f"{real[0]:.1%}", f"{min(null[1], real[1]):.1%}")


if __name__ == "__main__":
    studies = {"backtest": backtest_coverage, "report": report_coverage}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("study", nargs="?", choices=studies)
    parser.add_argument("--runs", type=int, default=1000)
    arguments = parser.parse_args()
    for study in [arguments.study] if arguments.study else studies:
        studies[study](arguments.runs)
