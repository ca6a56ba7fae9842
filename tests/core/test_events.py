"""Reading events: other spellings give the same decisions, and a bad one is set aside with its reason."""

import random
from types import MappingProxyType

import numpy as np
import pytest

from engine import Engine
from tests.core.streams import BASE, START, Loop, event, outcome, shop_stream, trigger

GOOD = trigger("7", 0, id="41", features={"age": 30, "tier": "gold"})


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def test_a_decision_has_the_documented_keys_and_keeps_its_ids_text():
    awkward = 'Zoë "7",\n\\ \u2028'
    (decision,) = Engine(BASE).process(
        [trigger(f"{awkward}c", 0, id=f"{awkward}t", eligible=["email", "fax"])]
    )
    assert (decision["trigger_id"], decision["customer_id"]) == (f"{awkward}t", f"{awkward}c")
    assert decision["probabilities"] == {"none": 0.5, "email": 0.5, "sms": 0}
    assert list(decision)[2:] == [
        *("time", "action", "propensity", "probabilities", "uplift", "uncertainty", "long_run"),
        *("explored", "blocked", "group", "model_version"),
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"id": 41, "customer_id": 7.0},
        {"id": np.int64(41), "customer_id": " 7 "},
        {"type": " Trigger"},
        {"time": START * 1000},
        {"time": f" {START}.0"},
        {"time": "2026-03-01T00:00:00Z"},
        {"time": "2026-03-01t00:00:00.000z"},
        {"time": "2026-03-01 05:30:00+05:30"},
        {"time": "2026-03-01"},
        {"time": "20260301"},
        {"time": "2026-03-01 00:00:00 UTC"},
        {"timezone": ""},
        {"features": {"tier": " GOLD ", "age": " 30 ", "extra": nested(5000)}},
        {"features": MappingProxyType({"age": np.float32(30), "tier": np.str_("gold")})},
        {"eligible": ["SMS", "email", "none"]},
        {"eligible": None, "timezone": None, "logged_action": None, "note": "ignored"},
    ],
    ids=lambda change: "-".join(change),
)
def test_other_spellings_give_the_same_row(change):
    assert Loop().step([GOOD | change]).rows.tobytes() == Loop().step([GOOD]).rows.tobytes()


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (None, "must be a JSON object, not None"),
        ([], "must be a JSON object, not a list"),
        ({}, "`type` is None; use one of trigger"),
        (GOOD | {"type": "click"}, "`type` is 'click'"),
        (GOOD | {"id": " "}, "`id` is ' '"),
        (GOOD | {"id": "x" * 513}, "1 to 512 characters"),
        (GOOD | {"id": "\ud800"}, "`id`"),
        (GOOD | {"customer_id": True}, "`customer_id` is True"),
        (GOOD | {"customer_id": 10**5000}, "`customer_id` is a very large number"),
        (GOOD | {"time": "03/01/2026"}, "`time` is '03/01/2026'; give ISO 8601"),
        (GOOD | {"time": START * 10**6}, "`time`"),
        (GOOD | {"time": float("nan")}, "`time` is nan"),
        (GOOD | {"time": -1}, "`time` is -1"),
        (GOOD | {"features": [30]}, "`features` is a list; give an object"),
        (GOOD | {"eligible": "email"}, "give a list of actions"),
        (GOOD | {"timezone": "Mars/Olympus"}, "IANA"),
        (GOOD | {"timezone": nested(5000)}, "`timezone` is a list"),
        (GOOD | {"logged_action": "fax"}, "use one of none, email, sms"),
        (GOOD | {"logged_action": "sms", "logged_propensity": 0}, "probability 0"),
        (GOOD | {"logged_action": "sms", "logged_propensity": 1.2}, "between 0 and 1"),
        (GOOD | {"logged_action": "sms", "logged_probabilities": {"sms": 0.5}}, "add up to 0.5"),
        (outcome("ann", 0, "12,50"), "`value` is '12,50'"),
        (outcome("ann", 0, 2e12), "at most 1e+12"),
        (outcome("ann", 0, id=None), "`id` is None"),
        (event("activity", "ann", 0), "use one of open, click, visit"),
        (event("consent", "ann", 0), "`granted` is None; give true or false"),
        (event("send", "ann", 0, action="fax"), "`action` is 'fax'"),
        (event("erase", None, 0), "`customer_id` is None"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_bad_event_is_set_aside_with_its_reason_and_the_rest_go_on(bad, reason):
    engine, good = Engine(BASE), [trigger("ann", 0), GOOD]
    assert engine.process([good[0], bad, good[1]]) == Engine(BASE).process(good)
    ((index, given),) = engine.rejected
    assert index == 1 and reason in given


def test_any_value_in_any_field_is_read_alike_alone_and_in_a_batch_and_raises_nothing():
    draw = random.Random(0)
    values = [
        None,
        True,
        0,
        1,
        -1.5,
        10**30,
        10**400,
        1e300,
        float("inf"),
        float("nan"),
        "",
        "1",
        "yes",
        "²",
        "\0",
    ]
    values += [
        "email",
        "open",
        "\udc80",
        b"1",
        [],
        [1],
        [[]],
        {},
        {"email": 1},
        {1: 2},
        "UTC",
        1j,
        np.zeros(2),
    ]
    names = ["id", "customer_id", "time", "value", "trigger_id", "eligible", "timezone", "kind", "features"]
    names += [
        "action",
        "granted",
        "channel",
        "logged_action",
        "logged_propensity",
        "logged_probabilities",
        "type",
    ]
    kinds = [
        "trigger",
        "trigger",
        "outcome",
        "profile",
        "activity",
        "consent",
        "unsubscribe",
        "send",
        "erase",
    ]
    events = []
    for number in range(1500):
        features = {name: draw.choice(values) for name in ("age", "tier") if draw.random() < 0.9}
        usual = {"features": features, "kind": "open", "granted": True, "action": "sms"}
        odd = {name: draw.choice(values) for name in draw.sample(names, draw.randint(0, 2))}
        events.append(event(draw.choice(kinds), f"c{number}", number, **usual) | odd)
    whole, single = Loop(), Loop()
    rows = whole.step(events).rows
    assert 100 < len(whole.steps[0].batch.rejected) < 1000
    assert b"".join(single.step([each]).rows.tobytes() for each in events) == rows.tobytes()


def test_null_absent_nan_infinite_and_unreadable_features_are_all_missing_and_counted():
    loop = Loop(features={"age": "number"})
    odd = [{"age": None}, {}, {"age": float("nan")}, {"age": float("inf")}, {"age": "n/a"}, {"Age": 3}]
    step = loop.step([trigger(f"c{n}", 0, features=each) for n, each in enumerate([*odd, {"age": 1}])])
    assert np.isnan(step.rows["x"][:, 0]).tolist() == [True] * 6 + [False]
    assert step.batch.counts == {"missing": 2, "invalid": 4, "undeclared": 1}


def test_the_most_actions_and_features_allowed_work_together():
    actions, features = {f"a{n}": {} for n in range(63)}, {f"f{n}": "number" for n in range(1000)}
    loop = Loop(actions=actions, features=features)
    (decision,) = loop.feed(
        [trigger("x" * 512, 0, id=1, features=dict.fromkeys(features, 1), eligible=["a62"])]
    )
    assert {name: chance for name, chance in decision["probabilities"].items() if chance} == {
        "none": 0.5,
        "a62": 0.5,
    }


def test_process_takes_any_iterable_but_not_a_lone_event():
    events = shop_stream(30)
    assert Engine(BASE).process(iter(events)) == Engine(BASE).process(events)
    assert Engine(BASE).process([]) == []
    with pytest.raises(TypeError, match="list"):
        Engine(BASE).process(GOOD)


def test_process_applies_the_mapping_and_numbers_records_across_calls():
    engine = Engine(BASE | {"mapping": {"preset": "segment", "events": {"Cart": "trigger"}}})
    call = {"type": "track", "event": "Cart", "userId": "ann", "timestamp": START}
    first = engine.process([call, 5, {"batch": [call | {"timestamp": "soon"}, call]}])
    assert [index for index, _ in engine.rejected] == [1, 2]
    assert len({each["trigger_id"] for each in first + engine.process([call])}) == 3
