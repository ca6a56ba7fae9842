"""The peers' results, kept in a file because they are slow to make and change only with the markets.

`python -m benchmarks.quality peers` adds the missing ones. Delete the file after changing a peer.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.quality.regret import Judge, Regret

RECORDS = Path(__file__).with_name("peer_results.jsonl")


def record(market: str, judge: Judge, peer: str, setting: str, regret: Regret) -> None:
    entry = {"market": market, "seed": judge.world.seed, "stake": round(judge.stake), "peer": peer}
    with RECORDS.open("a") as file:
        file.write(json.dumps(entry | {"setting": setting, **asdict(regret)}) + "\n")


def recorded(market: str, judge: Judge) -> dict[tuple[str, str], Regret]:
    """Results by peer and setting. The stake tells whether they came from this very world."""
    entries: list[dict[str, Any]] = []
    if RECORDS.exists():
        entries = [json.loads(line) for line in RECORDS.read_text().splitlines()]
    return {
        (entry["peer"], entry["setting"]): Regret(entry["causes"], entry["curve"])
        for entry in entries
        if (entry["market"], entry["seed"], entry["stake"]) == (market, judge.world.seed, round(judge.stake))
    }


def best_in_hindsight(market: str, judges: list[Judge]) -> dict[str, Regret]:
    """Each peer at its best setting for this market, among those recorded for every one of the seeds."""
    by_seed = [recorded(market, judge) for judge in judges]
    best: dict[str, Regret] = {}
    for key in by_seed[0]:
        if all(key in results for results in by_seed):
            regret, peer = average([results[key] for results in by_seed]), key[0]
            if peer not in best or regret.total < best[peer].total:
                best[peer] = regret
    return best


def average(regrets: list[Regret]) -> Regret:
    causes, curves = [regret.causes for regret in regrets], [regret.curve for regret in regrets]
    return Regret(np.mean(causes, axis=0).tolist(), np.mean(curves, axis=0).tolist())
