"""Holdout, ramp, pause, shadow, erasure, changes of config, and what an operator can ask."""

import numpy as np
import pytest

from engine import Engine
from engine.core.inspection import describe, explain
from engine.core.rows import informative
from engine.core.tally import CONTACTS, COST
from tests.core.streams import (
    BASE,
    DAY,
    HOUR,
    START,
    UNIFORM,
    Loop,
    clock_at,
    event,
    gold_likes_email,
    outcome,
    teach,
    trigger,
    uplift,
)

GOLD, SILVER = {"age": 40, "tier": "gold"}, {"age": 40, "tier": "silver"}
LOGGED_SMS = {"logged_action": "sms", "logged_propensity": 0.5}


def taught(**config):
    loop = Loop(exploration=UNIFORM, **config)
    teach(loop, 10, gold_likes_email)
    return loop


def inputs(loop, customer, time):
    loop.feed([trigger(customer, time)])
    return explain([loop.partition], loop.learner, f"{customer}@{time}")["inputs"]


def test_raising_the_ramp_only_adds_customers_and_leaves_the_holdout_alone():
    loop, groups = Loop(holdout={}), []
    for time, ramp in enumerate([0.1, 0.6]):
        loop.restart(rollout={"ramp": ramp})
        decisions = loop.feed([trigger(f"c{n}", time) for n in range(8000)])
        groups.append(group := np.array([each["group"] for each in decisions]))
        assert (group == "holdout").mean() == pytest.approx(0.05, abs=0.01)
        assert (group == "engine").mean() == pytest.approx(0.95 * ramp, abs=0.02)
        assert {(d["action"], d["propensity"]) for d in decisions if d["group"] != "engine"} == {("none", 1)}
    changes = {(str(old), str(new)) for old, new in zip(*groups, strict=True) if old != new}
    assert changes == {("business_as_usual", "engine")}


def test_a_pause_sends_nothing_and_still_takes_opt_outs():
    loop = Loop()
    step = loop.step([event("unsubscribe", "ann", 0), *(trigger(f"c{n}", 0) for n in range(50))], paused=True)
    assert step.summary().decisions == {("none", "paused"): 50}
    assert (loop.blocked("ann", 1)["sms"], loop.blocked("c0", 1)) == ("opted_out", {})


def test_shadow_mode_sends_nothing_and_credits_nothing():
    loop = Loop(rollout={"shadow": True}, caps=[{"limit": 1, "per": "1d"}])
    decisions = teach(loop, 3, lambda action, _: 0.3)
    assert {(each["action"], each["propensity"]) for each in decisions} == {("none", 1)}
    assert {each["shadow"]["action"] for each in decisions} == {"none", "email", "sms"}
    assert not informative(loop.learner.experience.rows()).any()
    assert loop.partition.tally.sums[..., [CONTACTS, COST]].sum() == 0
    assert loop.steps[0].summary().spend == {"email": 0, "sms": 0}
    assert all(loop.blocked(each["customer_id"], 6 * HOUR) == {} for each in decisions[:20])


def test_shadow_mode_learns_from_the_incumbent():
    loop, draw, events = Loop(rollout={"shadow": True}), np.random.default_rng(0), []
    for n in range(4000):
        action = "email" if draw.random() < 0.3 else "none"
        logged = {"logged_action": action, "logged_probabilities": {"none": 0.7, "email": 0.3}}
        events.append(trigger(f"c{n}", 0, features=GOLD, **logged))
        events += [outcome(f"c{n}", 1, 10)] * (draw.random() < gold_likes_email(action, GOLD))
    loop.feed(events + clock_at(DAY))
    assert uplift(loop, DAY, **GOLD) == pytest.approx(3.9, abs=0.5)


@pytest.mark.parametrize(
    ("rollout", "now", "counts"),
    [({"shadow": True}, None, True), ({"ramp": 0}, None, True), ({}, 0, True), ({}, None, False)],
)
def test_a_logged_send_counts_towards_caps_except_where_a_replay_takes_its_place(rollout, now, counts):
    loop = Loop(rollout=rollout, caps=[{"actions": ["sms"], "limit": 1, "per": "1d"}])
    loop.feed([trigger("ann", 0, eligible=[], **LOGGED_SMS)], now=now)
    loop.restart(rollout={})
    assert loop.blocked("ann", 1) == ({"sms": "cap"} if counts else {})


def test_live_a_message_sent_beside_a_logged_one_is_paid_for_and_spoils_the_row():
    loop = Loop(exploration=UNIFORM)
    rows = loop.step([trigger(f"c{n}", 0, **LOGGED_SMS) for n in range(60)], now=0).rows
    own = loop.schema.costs[rows["chosen"]].sum()
    assert loop.partition.tally.sums[..., COST].sum() == pytest.approx(60 * 0.3 + own)
    assert np.array_equal(informative(rows), rows["chosen"] == 0)


def test_erasure_removes_state_open_decisions_and_experience_and_opts_out():
    loop, age = Loop(), 12345.678
    for name in ("ann", "bob"):
        loop.feed([event("profile", name, 0, features={"age": age + (name == "bob")}), trigger(name, 0)])
    loop.feed([*clock_at(DAY), trigger("ann", DAY), trigger("bob", DAY), outcome("ann", DAY + 1, age)])
    traces = [np.float32(age).tobytes(), np.float64(age).tobytes()]
    assert all(trace in loop.partition.to_bytes() for trace in traces)
    assert loop.step([event("erase", "ann", DAY + 2)]).erased == ["ann"]
    loop.restart()
    assert traces[0] not in b"".join(loop.stored)
    found = {name: explain([loop.partition], loop.learner, name) for name in ("ann@0", f"ann@{DAY}", "bob@0")}
    assert [name for name, answer in found.items() if answer] == ["bob@0"]
    assert loop.blocked("ann", DAY + 3) == {"email": "opted_out", "sms": "opted_out"}
    assert loop.settled()[f"ann@{DAY + 3}"]["revenue"] == 0


def test_erasure_outranks_any_earlier_grant_and_only_a_new_one_lifts_it():
    loop = Loop(actions={"email": {"channel": "email"}})
    grant = {"channel": "email", "granted": True}
    loop.feed([event("consent", "ann", 500, **grant), event("erase", "ann", 0)] * 2)
    assert loop.blocked("ann", 600) == {"email": "opted_out"}
    loop.feed([event("consent", "ann", 700, **grant)])
    assert loop.blocked("ann", 800) == {}


def test_no_id_is_stored_even_where_a_category_repeats_it():
    loop = Loop()
    loop.snapshot()
    loop.feed([trigger("Ann-4711", 0, id="order-4711", features={"tier": "Ann-4711"}), *clock_at(DAY)])
    assert b"-4711" not in b"".join([*loop.journal, loop.partition.to_bytes(), loop.learner.to_bytes()])


@pytest.mark.parametrize("batch_events", [1, 100])
def test_a_categorys_text_is_stored_only_once_five_customers_share_it(batch_events):
    loop = Loop()
    loop.snapshot()
    family = [trigger(f"c{n % 4}", n, features={"tier": "12 Elm Street"}) for n in range(40)]
    crowd = [event("profile", f"c{n}", 50, features={"tier": "Gold"}) for n in range(5)]
    events = [*family, *crowd]
    for start in range(0, len(events), batch_events):
        loop.feed(events[start : start + batch_events])
    assert b"elm street" not in b"".join([*loop.journal, loop.partition.to_bytes()]).lower()
    assert list(loop.partition.labels.values()) == ["gold"]


def test_experience_is_dropped_after_its_retention():
    loop = Loop(experience={"retention": "5h"})
    teach(loop, 6, gold_likes_email, size=20)
    assert set(loop.learner.experience.rows()["time"] - START) == {6 * HOUR, 8 * HOUR, 10 * HOUR}


def test_renaming_and_reordering_actions_and_features_keeps_what_was_learned():
    loop = taught()
    before = [uplift(loop, DAY, **each) for each in (GOLD, SILVER)]
    loop.restart(
        actions={"push": {}, "sms": {"cost": 0.3}, "letter": {"cost": 0.1, "renamed_from": "email"}},
        features={"visits": "number", "level": {"type": "category", "renamed_from": "tier"}, "age": "number"},
    )
    loop.restart()
    after = [uplift(loop, DAY, "letter", age=40, level=level) for level in ("gold", "silver")]
    assert before == pytest.approx([3.9, -0.1], abs=0.8)
    assert after == pytest.approx(before, abs=0.3)
    assert loop.learner.learned == 2500


def test_caps_history_budgets_and_open_decisions_follow_a_renamed_action():
    loop = Loop(
        caps=[{"actions": ["sms"], "limit": 1, "per": "1d"}], budgets=[{"daily": 99}], exploration=UNIFORM
    )
    step = loop.step([trigger(f"c{n}", 0, eligible=["sms"], features=GOLD) for n in range(20)])
    reached = [each["customer_id"] for each in step.decisions() if each["action"] == "sms"]
    loop.restart(
        actions={"text": {"cost": 0.3, "renamed_from": "sms"}, "push": {}},
        caps=[{"actions": ["push"], "limit": 3, "per": "1d"}, {"actions": ["text"], "limit": 1, "per": "1d"}],
    )
    assert loop.partition.budgets.spent_today() == pytest.approx([0.3 * len(reached)])
    assert loop.blocked(reached[0], 1, eligible=["sms"]) == {"text": "cap", "push": "not_eligible"}
    assert explain([loop.partition], loop.learner, f"{reached[1]}@0")["action"] == "text"
    history = inputs(loop, reached[1], DAY)
    assert (history["action_1_ago"], history["exposure_1d:text"], history["exposure_1d:push"]) == (
        "text",
        0.5,
        0,
    )


def test_an_added_action_is_tried_and_learned():
    loop = Loop()
    teach(loop, 8, gold_likes_email)
    loop.restart(actions=loop.config["actions"] | {"push": {}})
    decisions = teach(
        loop, 12, lambda action, x: 0.8 if action == "push" else gold_likes_email(action, x), DAY
    )
    assert np.mean([each["action"] == "push" for each in decisions[-250:]]) > 0.9


def test_a_feature_added_after_a_bundle_is_used_from_the_next_refinement():
    loop, engine = Loop(features={"age": "number"}, exploration=UNIFORM), Engine(BASE)

    def refined():
        engine.schema, engine.learner = loop.schema, loop.learner
        return engine.refine()

    loop.restart(refine={"forest": False, "dqn": False})
    teach(loop, 2, gold_likes_email, size=500)
    refined()
    loop.restart(features=BASE["features"])
    assert loop.learner.model_version == 1
    teach(loop, 4, gold_likes_email, DAY, size=500)
    refined()
    assert uplift(loop, 2 * DAY, **GOLD) > uplift(loop, 2 * DAY, **SILVER) + 3


def test_a_retired_action_is_blocked_and_a_removed_ones_rows_inform_nothing():
    loop = taught()
    loop.restart(actions={"email": {"cost": 0.1, "retired": True}, "sms": {"cost": 0.3}})
    assert loop.blocked("ann", DAY) == {"email": "retired"}
    actions = loop.learner.experience.rows()["action"]
    loop.restart(actions={"sms": {"cost": 0.3}}, features={"age": "category"})
    assert np.array_equal(informative(loop.learner.experience.rows()), actions != 1)
    assert uplift(loop, DAY, "sms", age=40) == pytest.approx(-0.3, abs=0.5)


def test_status_tells_open_from_learned_decisions():
    loop = Loop(budgets=[{"actions": ["sms"], "daily": 50}])
    decisions = loop.feed(
        [each for n in range(100) for each in (trigger(f"c{n}", n), outcome(f"c{n}", n + 1))]
    )
    spent = 0.3 * sum(each["action"] == "sms" for each in decisions)
    assert describe([loop.partition], loop.learner) == {
        "open_decisions": 100,
        "learned_decisions": 0,
        "customers": 100,
        "watermark": START + 99,
        "next_window_close": START + HOUR + HOUR / 50,
        "model_version": 0,
        "drifts": 0,
        "budgets": [{"name": "sms", "limit": 50, "spent": pytest.approx(spent)}],
    }


def test_explain_gives_a_decisions_grounds_and_later_its_outcome():
    loop = taught()
    (decision,) = loop.feed(
        [trigger("ann", DAY, features=GOLD, eligible=["email"]), outcome("ann", DAY + 1, 25)]
    )
    answer = explain([loop.partition], loop.learner, f"ann@{DAY}")
    for name in ("action", "blocked", "group", "explored", "model_version", "time"):
        assert answer[name] == decision[name]
    for name in ("probabilities", "uplift", "long_run"):
        assert answer[name] == pytest.approx(decision[name], rel=1e-5)
    assert (GOLD | {"days_since_order": None}).items() <= answer["inputs"].items()
    tier = {driver["term"]: driver["orders"] for driver in answer["drivers"] if "tier" in driver["term"]}
    assert set(tier) <= {"tier = gold", "not (tier = silver)"}
    assert sum(tier.values()) == pytest.approx(0.2, abs=0.05)
    assert answer["outcome"] is None
    loop.feed(clock_at(2 * DAY))
    assert explain([loop.partition], loop.learner, f"ann@{DAY}")["outcome"] == {"revenue": 25, "orders": 1}
    assert explain([loop.partition], loop.learner, "unknown") is None
