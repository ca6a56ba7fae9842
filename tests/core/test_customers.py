"""What the engine remembers of a customer, and how it reads features."""

import gc
import random
import sys
from types import FunctionType, ModuleType

import numpy as np
import pytest

from engine.core.features import LABELS_A_FEATURE
from engine.models.history import CLICK, DECISION, OPEN, PURCHASE, REFUND, VISIT, after, aged
from tests.core.streams import DAY, HOUR, UNIFORM, Loop, clock_at, event, outcome, trigger


def features_of(loop, *events):
    """The features of the last trigger, by name."""
    return dict(zip(loop.schema.layout.x, loop.step(list(events)).rows["x"][-1].tolist(), strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_the_loops_history_equals_the_tables_that_the_simulator_steps(seed):
    draw, loop = random.Random(seed), Loop(exploration=UNIFORM, outcomes={"window": "3650d"})
    layout, time = loop.schema.layout, 0
    others = {
        PURCHASE: {"type": "outcome", "value": 30},
        REFUND: {"type": "outcome", "value": -12},
        OPEN: {"type": "activity", "kind": "open"},
        CLICK: {"type": "activity", "kind": "click"},
        VISIT: {"type": "activity", "kind": "visit"},
        DECISION + 3 + 2: {"type": "send", "action": "sms"},
    }
    expected = layout.history.fresh[None].astype(float)
    for _ in range(250):
        time += (gap := draw.choice([1, 600, DAY, 9 * DAY]))
        expected = aged(layout.history, expected, np.array([[gap / DAY]]))
        if draw.random() < 0.3:
            (row,) = loop.step([trigger("ann", time)]).rows
            np.testing.assert_allclose(row["x"][layout.remembered], expected[0], rtol=1e-4, atol=1e-4)
            code, value = DECISION + int(row["action"]), 0
        else:
            code = draw.choice(list(others))
            loop.feed([trigger("ann", time) | others[code]])
            value = others[code].get("value", 0)
        expected = after(layout.history, expected, np.array([code]), value)


def test_history_reads_as_its_names_say():
    loop = Loop(timezone="Asia/Kolkata")
    x = features_of(
        loop,
        trigger("ann", 0, logged_action="email"),
        outcome("ann", 4 * DAY, 40),
        trigger("ann", 4 * DAY + 1e-3),
    )
    expected = {
        "action_1_ago": 1,
        "action_2_ago": -1,
        "days_since_contact": 4,
        "days_since_order": 0,
        "days_since_activity": 999,
        "recent_spend": 40,
        "recent_responses": 0.5,
        "exposure_1d:email": 1 / 16,
        "exposure_4d:email": 0.5,
        "exposure_4d:sms": 0,
        "hour": 5.5,
        "weekday": 3,
    }
    assert {name: x[name] for name in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("stray", [2 * DAY - 600, -9000 * DAY])
def test_a_trigger_from_the_past_does_not_age_the_history(stray):
    start = [*clock_at(0), outcome("ann", 0, 40), trigger("ann", 2 * DAY), trigger("ann", stray)]
    assert features_of(Loop(), *start, trigger("ann", 3 * DAY))["days_since_order"] == pytest.approx(3)


def test_a_trigger_from_the_far_future_does_not_stop_the_customers_clock():
    events = [trigger("ann", 9000 * DAY), trigger("ann", 0), outcome("ann", 5), trigger("ann", 5 + 2 * DAY)]
    assert features_of(Loop(), *events)["days_since_order"] == pytest.approx(2)


def test_a_profile_fills_what_a_trigger_lacks_and_the_latest_one_stands():
    loop = Loop(features={"age": "number", "score": "number"})

    def known(time, **given):
        x = features_of(loop, trigger("ann", time, features=given))
        return [x["number:age"], x["number:score"]]

    loop.feed([event("profile", "ann", 10, features={"age": 30})])
    loop.feed([event("profile", "ann", 5, features={"age": 29, "score": 1})])
    assert known(20, age=31, score=None) == [31, 1]
    assert known(21) == [30, 1]
    loop.feed([event("profile", "ann", 30, features={"age": None})])
    np.testing.assert_array_equal(known(40), [np.nan, 1])


def test_profiles_dated_years_ago_are_kept_for_a_full_idle_spell():
    loop = Loop()
    loop.feed([event("profile", name, -900 * DAY, features={"age": 30}) for name in ("ann", "bob")])
    loop.feed(clock_at(0))
    loop.restart()
    assert features_of(loop, *clock_at(170 * DAY), trigger("ann", 170 * DAY))["number:age"] == 30
    assert np.isnan(features_of(loop, *clock_at(200 * DAY), trigger("bob", 200 * DAY))["number:age"])


def test_fresh_customers_and_coupon_codes_leave_memory_flat(monkeypatch):
    """Every limit is scaled down, so that the stream outlasts each several times."""
    monkeypatch.setattr("engine.core.features.CACHED_CODES", 200)
    monkeypatch.setattr("engine.core.features.MOST_RARE_VALUES", 200)
    loop = Loop(
        features={"coupon": "category", "campaign": "category"},
        outcomes={"window": "1h", "id_horizon": "3h"},
        customers={"idle_expiry": "3h"},
        experience={"max_rows": 1000},
    )
    sizes = []
    for hour in range(130):
        names = [f"{hour}/{n}" for n in range(100)]
        given = [{"coupon": name, "campaign": f"{hour}/{n // 5}"} for n, name in enumerate(names)]
        loop.step([trigger(name, hour * HOUR, features=x) for name, x in zip(names, given, strict=True)])
        loop.step([outcome(name, hour * HOUR + 1) for name in names[::4]])
        loop.step([trigger(name, hour * HOUR + 2) for name in names[::4]])
        if hour % 10 == 9:
            parts = [*vars(loop.partition).values(), loop.learner, loop.decoder]
            sizes.append([held_bytes(part) for part in parts])
    assert (np.max(sizes[-4:], axis=0) <= 1.1 * np.max(sizes[4:8], axis=0)).all()
    assert len(loop.partition.labels) == LABELS_A_FEATURE


def held_bytes(root):
    """The memory behind an object. A snapshot's size would hide what is only left out of it."""
    seen, waiting = {}, [root]
    while waiting:
        if id(item := waiting.pop()) not in seen and not isinstance(item, type | ModuleType | FunctionType):
            seen[id(item)] = item
            waiting += [item.base] if isinstance(item, np.ndarray) else gc.get_referents(item)
            waiting += list(item) if isinstance(item, dict) else []  # the collector skips keys that are text
    return sum(map(sys.getsizeof, seen.values()))
