"""Random configs, streams, batch cuts and restarts, judged by an independent referee."""

import random
from collections import defaultdict
from functools import cache

import pytest

from engine.core.schema import Reason
from tests.core.referee import Referee, seconds
from tests.core.streams import DAY, HOUR, START, Loop, event

ACTIONS = ["email", "sms", "push", "call"]
CHANNELS = ["email", "phone", None]
ZONES = ["UTC", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe", "Europe/Paris"]
CONDITIONS = [
    {"feature": "age", "min": 25},
    {"feature": "age", "min": 20, "max": 60},
    {"feature": "tier", "one_of": ["gold", "silver"]},
    {"feature": "tier", "none_of": ["gold"]},
]
CLOCK_CHANGES = (7 * DAY, 28 * DAY, 35 * DAY)  # in New York, Paris and Lord Howe


def random_config(draw):
    def some_actions():
        return {"actions": draw.sample(ACTIONS, draw.randint(1, 3))} if draw.random() < 0.7 else {}

    def action():
        return {
            "cost": draw.choice([0.01, 0.1, 0.35]),
            "channel": draw.choice(CHANNELS),
            "requires_consent": draw.random() < 0.25,
            "retired": draw.random() < 0.05,
            "only_if": draw.sample(CONDITIONS, draw.choice([0, 0, 1, 2])),
        }

    def cap():
        count = {"limit": draw.randint(1, 4), "per": draw.choice(["5h", "1d", "3d"])}
        spacing = {"min_spacing": draw.choice(["30m", "6h"])}
        return some_actions() | draw.choice([count, spacing, count | spacing])

    def quiet():
        start, end = draw.choice([("22:00", "06:30"), ("01:15", "03:00"), ("12:00", "00:00")])
        return some_actions() | {"start": start, "end": end}

    def budget():
        return some_actions() | {"daily": draw.choice([0.3, 1, 4]), "pacing": draw.random() < 0.5}

    return {
        "seed": draw.randrange(1000),
        "timezone": draw.choice(ZONES),
        "actions": {name: action() for name in ACTIONS},
        "caps": [cap() for _ in range(draw.randint(1, 3))],
        "quiet_hours": [quiet() for _ in range(draw.randint(0, 2))],
        "budgets": [budget() for _ in range(draw.randint(0, 2))],
        "holdout": {"share": 0.08},
        "rollout": {"ramp": 0.9, "max_trigger_age": "3h"},
        "exploration": {"floor": 0.8},
    }


def random_stream(draw, count=700):
    """Times are whole quarters of an hour, so that ties and exact boundaries are common."""
    time, events = draw.choice(CLOCK_CHANGES) - 2 * DAY, []
    kinds = {
        "trigger": 60,
        "outcome": 8,
        "profile": 6,
        "consent": 12,
        "unsubscribe": 2,
        "send": 4,
        "erase": 1,
    }
    for number, kind in enumerate(draw.choices(list(kinds), list(kinds.values()), k=count)):
        time += 900 * (draw.random() < 0.5)
        features = {"age": draw.randrange(15, 70), "tier": draw.choice(["gold", "silver", "tin"])}
        details = {"features": {name: value for name, value in features.items() if draw.random() < 0.7}}
        if kind == "profile" or draw.random() < 0.1:
            details["timezone"] = draw.choice(ZONES)
        if draw.random() < 0.2:
            details["eligible"] = draw.sample(ACTIONS, draw.randint(0, 3))
        if kind == "consent":
            details["granted"] = draw.random() < 0.85
        details |= {"id": f"e{number}", "channel": draw.choice(CHANNELS), "action": draw.choice(ACTIONS)}
        delay = draw.choice([0] * 7 + [900, 2 * HOUR, 20 * HOUR])
        events.append(event(kind, f"c{draw.randrange(30)}", time - delay, **details))
        if draw.random() < 0.05:
            events.append(draw.choice(events))
    return events


@cache
def play(seed):
    """The referee, and each decision with the blocks that it expects. Odd seeds run live."""
    draw = random.Random(seed)
    loop, events = Loop(**random_config(draw)), random_stream(draw)
    referee, judged, latest = Referee(loop.config), [], 0
    loop.snapshot()
    while events:
        size = draw.choice([1, 2, 7, 30, 100])
        batch, events, paused = events[:size], events[size:], draw.random() < 0.05
        latest = max(latest, *(each["time"] for each in batch))
        now = latest if seed % 2 else None
        decisions = loop.feed(batch, now=now and now - START, paused=paused)
        judged += referee.judge(batch, decisions, now, paused)
        if draw.random() < 0.3:
            loop.recover()
        if draw.random() < 0.5:
            loop.snapshot()
    return referee, judged


@pytest.mark.parametrize("seed", range(16))
def test_exactly_what_the_rules_forbid_is_blocked(seed):
    _, judged = play(seed)
    groups = {}
    for decision, blocked in judged:
        assert decision["blocked"] == blocked, decision
        assert decision["action"] not in blocked
        assert {name for name, chance in decision["probabilities"].items() if chance == 0} == set(blocked)
        assert sum(decision["probabilities"].values()) == pytest.approx(1)
        assert groups.setdefault(decision["customer_id"], decision["group"]) == decision["group"]


@pytest.mark.parametrize("seed", range(0, 16, 2))
def test_no_span_of_time_holds_more_sends_than_its_cap_even_out_of_order(seed):
    referee, judged = play(seed)
    for cap in referee.config["caps"]:
        times = defaultdict(list)
        for decision, _ in judged:
            if decision["action"] in cap.get("actions", ACTIONS):
                times[decision["customer_id"]].append(decision["time"])
        for limit, span in ((cap.get("limit"), cap.get("per")), (1, cap.get("min_spacing"))):
            for sent in map(sorted, times.values() if span else []):
                assert all(
                    last - first > seconds(span) for first, last in zip(sent, sent[limit:], strict=False)
                )


def test_the_random_streams_reach_every_rule_and_every_action():
    judged = [pair for seed in range(8) for pair in play(seed)[1]]
    assert {reason for _, blocked in judged for reason in blocked.values()} == {
        reason.name.lower() for reason in Reason if reason
    }
    assert {decision["action"] for decision, _ in judged} == {"none", *ACTIONS}
