"""Seeded markets. Tune on `TUNE`; keep `REPORT` for the published figures."""

from typing import Any, Literal

import numpy as np

from engine.core.settings import DAY
from engine.demo.market import Market, Offer

Memory = Literal["none", "wear-out", "borrowing", "nurture", "annoyance", "priming"]

MEMORIES: tuple[Memory, ...] = ("none", "wear-out", "borrowing", "nurture", "annoyance", "priming")
MAX_ORACLE_STATES = 130
HOUR = DAY / 24


def generate(
    design: int,
    decisions: int,
    rounds: int,
    useful: int,
    useless: int = 0,
    strength: float = 0.5,
    memory: Memory = "none",
    **settings: Any,
) -> Market:
    """Draw offers of about this strength, priced so that each useful one pays for some customers only.

    `settings` are fields of `Market`.
    """
    rng = np.random.default_rng([design, 7])
    order_value = settings.setdefault("order_value", float(rng.integers(20, 120)))
    unit = settings.setdefault("base_rate", 0.1) * order_value * strength
    offers: list[dict[str, Any]] = [
        {
            "cost": unit * rng.choice([0.05, 0.3, 0.7]),
            "lift": strength * rng.uniform(0.2, 0.7),
            "spread": strength * rng.uniform(0.6, 1.1),
        }
        for _ in range(useful)
    ]
    offers += [{"cost": unit * rng.uniform(0.02, 0.4)} for _ in range(useless)]
    if memory != "none":
        depth = min(5, int(np.log(MAX_ORACLE_STATES) / np.log(len(offers) + 1)))
        settings["memory"] = tuple((rng.uniform(0.6, 0.85) ** np.arange(depth)).round(2).tolist())
        settings |= _plant(memory, offers, strength, sum(settings["memory"]), rng)
    named = tuple(
        Offer(f"offer_{place}", **{key: round(float(value), 4) for key, value in offers[drawn].items()})
        for place, drawn in enumerate(rng.permutation(len(offers)))
    )
    customers = round(decisions / rounds / settings.get("attendance", 1.0))
    return Market(named, design=design, customers=customers, rounds=rounds, **settings)


def _plant(
    memory: Memory, offers: list[dict[str, Any]], strength: float, reach: float, rng: np.random.Generator
) -> dict[str, float]:
    """Give the offers this kind of memory. `reach` is the total exposure that one contact leaves."""
    first, last = offers[0], offers[-1]
    if memory == "annoyance":
        return {"annoyance": round(strength * rng.uniform(0.6, 0.9), 4)}
    if memory == "wear-out":
        for offer in offers:
            if "lift" in offer:
                offer |= {"lift": offer["lift"] + 0.7 * strength, "wear_out": rng.uniform(0.6, 1.4)}
    elif memory == "borrowing":
        first |= {"lift": 1.5 * strength, "wear_out": 0.2, "carryover": -1.5 * strength / reach}
    elif memory == "nurture":
        last |= {"lift": 0.0, "spread": 0.0, "carryover": 1.1 * strength / reach}
    elif memory == "priming":
        first |= {"lift": strength, "wear_out": 0.5}
        last |= {"lift": 0.0, "spread": 0.0, "priming": 1.2}
    return {}


def surprise(design: int) -> Market:
    """A market with every trait drawn at random, named `random-<design>` on the command line."""
    rng = np.random.default_rng([design, 8])
    decisions, base_rate = np.exp(rng.uniform(np.log([5_000, 0.01]), np.log([200_000, 0.4])))
    useful, memory = int(rng.integers(1, 5)), MEMORIES[max(0, int(rng.integers(-3, len(MEMORIES))))]
    useless = int(rng.integers(memory != "none", 5))
    round_seconds = float(rng.choice([6 * HOUR, DAY, 3 * DAY, 7 * DAY]))
    # Fewer orders per action need larger effects, or no policy could tell the actions apart.
    orders_per_action = decisions * base_rate / (useful + useless + 1)
    returning = memory != "none" or rng.random() < 0.5
    return generate(
        design,
        int(decisions),
        rounds=int(rng.integers(25, 60)),
        useful=useful,
        useless=useless,
        strength=float(np.clip(18 / np.sqrt(orders_per_action), 0.25, min(1.5, 0.15 / base_rate))),
        memory=memory,
        base_rate=round(float(base_rate), 3),
        shape=str(rng.choice(["linear", "smooth", "stepped"])),
        link=str(rng.choice(["additive", "logistic"])),
        change=str(rng.choice(["none", "none", "gradual", "sudden"])),
        change_at=round(rng.uniform(0.3, 0.7), 2),
        returning=returning,
        attendance=float(rng.choice([1.0, 0.6])) if returning else 1.0,
        round_seconds=round_seconds,
        window_seconds=round_seconds * float(rng.choice([0.3, 0.9, 2.5])),
        noise_features=int(rng.integers(0, 12)),
    )


# fmt: off
TUNE = {
    "kiosk": generate(
        11, 5_000, 25, useful=1, strength=0.45, base_rate=0.35, shape="linear", returning=False,
        window_seconds=2 * HOUR),
    "grocer": generate(
        12, 60_000, 40, useful=3, useless=3, strength=0.6, base_rate=0.12, shape="stepped",
        window_seconds=0.8 * DAY, noise_features=8),
    "furniture": generate(
        13, 150_000, 50, useful=2, strength=1.0, base_rate=0.015, link="logistic", returning=False,
        window_seconds=3 * DAY),
    "fashion": generate(
        14, 80_000, 50, useful=2, useless=1, strength=0.6, base_rate=0.1, shape="stepped", change="sudden",
        change_at=0.45, returning=False, window_seconds=1.5 * DAY),
    "pharmacy": generate(
        15, 80_000, 40, useful=3, strength=0.45, base_rate=0.15, memory="borrowing",
        round_seconds=7 * DAY, window_seconds=4 * DAY),
    "takeaway": generate(
        16, 60_000, 50, useful=2, strength=0.5, base_rate=0.2, memory="wear-out", link="logistic",
        shape="stepped", window_seconds=2.5 * DAY),
    "garden": generate(
        17, 60_000, 45, useful=2, useless=1, strength=0.4, base_rate=0.25, memory="nurture", change="gradual",
        attendance=0.7, round_seconds=2 * DAY, window_seconds=DAY),
}
REPORT = {
    "bakery": generate(
        21, 8_000, 30, useful=2, strength=0.4, base_rate=0.4, link="logistic", window_seconds=6 * HOUR),
    "bookshop": generate(
        22, 80_000, 40, useful=4, useless=4, strength=0.7, base_rate=0.08, returning=False,
        window_seconds=2 * DAY),
    "travel": generate(
        23, 200_000, 50, useful=1, useless=1, strength=1.1, base_rate=0.01, shape="stepped", returning=False,
        round_seconds=2 * DAY, window_seconds=7 * DAY),
    "electronics": generate(
        24, 80_000, 50, useful=3, strength=0.7, base_rate=0.07, shape="linear", change="gradual",
        attendance=0.3, noise_features=10),
    "games": generate(
        25, 60_000, 60, useful=3, strength=0.4, base_rate=0.25, memory="annoyance", shape="stepped",
        round_seconds=8 * HOUR, window_seconds=6 * HOUR),
    "cosmetics": generate(
        26, 70_000, 45, useful=2, strength=0.5, base_rate=0.15, memory="borrowing", link="logistic",
        attendance=0.75, round_seconds=3 * DAY, window_seconds=5 * DAY),
    "outdoor": generate(
        27, 70_000, 50, useful=2, useless=1, strength=0.45, base_rate=0.18, memory="priming", change="sudden",
        change_at=0.6, round_seconds=4 * DAY, window_seconds=3 * DAY),
}
# fmt: on


def select(names: list[str]) -> dict[str, Market]:
    """Markets by name; `tune`, `report` and `all` stand for their sets."""
    known = TUNE | REPORT
    sets = {"tune": TUNE, "report": REPORT, "all": known}
    chosen: dict[str, Market] = {}
    for name in names:
        if name in sets:
            chosen |= sets[name]
        elif name in known:
            chosen[name] = known[name]
        elif name.removeprefix("random-").isdecimal():
            chosen[name] = surprise(int(name.removeprefix("random-")))
        else:
            raise ValueError(f"no market is named {name!r}: use random-N, {', '.join([*sets, *known])}")
    return chosen
