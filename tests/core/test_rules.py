"""Each contact rule at its edges. test_rules_hold.py tries them together on random streams."""

from datetime import datetime

import numpy as np
import pytest

from engine.core.partition import Partition
from engine.core.rows import informative
from tests.core.streams import (
    DAY,
    HOUR,
    START,
    UNIFORM,
    Loop,
    clock_at,
    event,
    outcome,
    teach,
    trigger,
    uplift,
)

CHANNELLED = {"email": {"channel": "email"}, "sms": {"channel": "phone"}, "call": {}}
OUT = dict.fromkeys(CHANNELLED, "opted_out")


def test_without_consent_the_best_action_is_never_drawn_and_the_row_informs_no_contrast():
    loop = Loop(actions={"sms": {"channel": "phone"}}, exploration=UNIFORM)
    teach(loop, 2, lambda action, _: 0.9 * (action == "sms"))
    loop.restart(actions={"sms": {"channel": "phone", "requires_consent": True}})
    step = loop.step([trigger(f"c{n}", 4 * HOUR) for n in range(10_000)])
    assert step.rows["uplift"][:, 1].min() > 5
    assert {(d["action"], d["propensity"], d["blocked"]["sms"]) for d in step.decisions()} == {
        ("none", 1, "no_consent")
    }
    assert not informative(step.rows).any()


def test_an_opt_out_blocks_its_channel_and_every_action_that_names_none():
    loop = Loop(actions=CHANNELLED)
    loop.feed([event("unsubscribe", "ann", 0, channel=" Email ")])
    assert loop.blocked("ann", 1) == {"email": "opted_out", "call": "opted_out"}
    loop.feed([event("consent", "ann", 2, granted=True)])
    assert loop.blocked("ann", 3) == {"email": "opted_out", "call": "opted_out"}
    loop.feed([event("consent", "ann", 4, channel="email", granted="yes")])
    assert loop.blocked("ann", 5) == {}


def test_an_opt_out_from_an_unknown_channel_blocks_all_until_the_config_names_it():
    loop = Loop(actions=CHANNELLED)
    loop.feed([event("unsubscribe", "ann", 0, channel="post")])
    assert loop.blocked("ann", 1) == OUT
    loop.restart(customers={"other_channels": ["Post"]})
    assert loop.blocked("ann", 2) == {"call": "opted_out"}


@pytest.mark.parametrize("channel", [None, "", ["email"], {"a": 1}])
def test_an_opt_out_with_no_id_and_no_readable_channel_stands_for_all(channel):
    loop = Loop(actions=CHANNELLED)
    loop.feed([{"type": "unsubscribe", "customer_id": "ann", "time": START, "channel": channel}])
    assert loop.blocked("ann", 1) == OUT


@pytest.mark.parametrize("ahead", [30, 900 * DAY])
def test_live_a_grant_from_the_future_does_not_outrank_a_later_opt_out(ahead):
    loop = Loop(actions=CHANNELLED)
    loop.feed([event("consent", "ann", ahead, channel="email", granted=True)], now=0)
    loop.feed([event("unsubscribe", "ann", 10)], now=10)
    assert loop.blocked("ann", 20, now=20) == OUT


def test_opt_outs_and_running_caps_outlive_idle_expiry():
    loop = Loop(customers={"idle_expiry": "1d"}, caps=[{"actions": ["sms"], "limit": 1, "per": "30d"}])
    loop.feed([event("unsubscribe", "ann", 0), event("send", "bob", 0, action="sms")])
    loop.feed([trigger("ann", 0), trigger("cy", 0, eligible=[]), *clock_at(0), *clock_at(20 * DAY)])
    assert len(loop.partition.customers) == 1
    assert loop.blocked("ann", 20 * DAY) == {"email": "opted_out", "sms": "opted_out"}
    assert loop.blocked("bob", 20 * DAY) == {"sms": "cap"}


def test_a_send_counts_until_just_after_its_window_and_a_repeat_of_it_not_at_all():
    loop = Loop(caps=[{"actions": ["email"], "limit": 2, "per": "1d"}])
    loop.feed([event("send", "ann", 0, action="email")] * 2)
    assert loop.blocked("ann", 1, eligible=[], id="a") == {"email": "not_eligible", "sms": "not_eligible"}
    loop.feed([event("send", "ann", 5, action="email")])
    assert loop.blocked("ann", DAY) == {"email": "cap"}
    assert loop.blocked("ann", DAY + 0.001) == {}


def test_a_limit_of_zero_blocks_always():
    assert Loop(caps=[{"actions": ["sms"], "limit": 0, "per": "1d"}]).blocked("ann", 0) == {"sms": "cap"}


@pytest.mark.parametrize("ahead", [50, 900 * DAY])
def test_live_a_trigger_from_the_future_neither_slips_past_a_cap_nor_holds_it_for_good(ahead):
    loop = Loop(actions={"email": {}}, caps=[{"min_spacing": "1h"}], exploration=UNIFORM)
    loop.feed([event("send", "ann", 0, action="email")], now=0)
    assert loop.blocked("ann", HOUR - 10 + ahead, now=HOUR - 10) == {"email": "cap"}
    sent = loop.feed([trigger("ann", 2 * HOUR + ahead, id=n) for n in range(40)], now=2 * HOUR)
    assert sum(each["action"] == "email" for each in sent) == 1
    assert loop.blocked("ann", 4 * HOUR, now=4 * HOUR) == {}


@pytest.mark.parametrize(
    ("moment", "quiet"),
    [
        ("2026-03-07T12:59:59Z", True),  # 07:59:59 in winter time
        ("2026-03-07T13:00:00Z", False),
        ("2026-03-08T01:59:59Z", False),
        ("2026-03-08T02:00:00Z", True),
        ("2026-03-08T11:59:59Z", True),  # 07:59:59 after the clocks went forward
        ("2026-03-08T12:00:00Z", False),
        ("2026-03-09T01:00:00Z", True),
        ("2026-10-31T12:00:00Z", False),
        ("2026-11-01T12:59:59Z", True),  # 07:59:59 after the clocks went back
        ("2026-11-01T13:00:00Z", False),
    ],
)
def test_quiet_hours_follow_the_customers_clock_across_its_changes(moment, quiet):
    loop = Loop(timezone="Asia/Tokyo", quiet_hours=[{"actions": ["sms"], "start": "21:00", "end": "08:00"}])
    loop.feed([event("profile", "ann", 0, timezone="America/New_York")])
    loop.restart()
    time = datetime.fromisoformat(moment).timestamp() - START
    assert loop.blocked("ann", time) == ({"sms": "quiet_hours"} if quiet else {})


def test_live_a_trigger_from_before_quiet_hours_sends_nothing_inside_them():
    loop = Loop(actions={"sms": {}}, quiet_hours=[{"start": "21:00", "end": "08:00"}])
    assert loop.blocked("ann", 20 * HOUR, now=22 * HOUR) == {"sms": "quiet_hours"}


def test_an_old_trigger_is_stale_live_and_not_in_a_replay():
    assert Loop().blocked("ann", 0, now=6 * HOUR + 1) == {"email": "stale", "sms": "stale"}
    assert Loop().blocked("ann", 0, now=6 * HOUR) == {}
    assert Loop().blocked("ann", 0) == {}


@pytest.mark.parametrize(
    ("condition", "passes", "fails"),
    [
        ({"feature": "age", "min": 0.1, "max": 0.3}, [0.1, "0.3"], [0.09, None, "n/a"]),
        ({"feature": "age", "one_of": [True]}, [True, 1, "yes"], [False, None]),
        ({"feature": "tier", "one_of": ["Gold", 3]}, [" GOLD", 3.0, "3", np.int64(3)], ["golden", None]),
        ({"feature": "tier", "none_of": ["tin"]}, ["gold"], ["Tin", "", None]),
    ],
)
def test_a_condition_needs_a_value_that_passes(condition, passes, fails):
    loop = Loop(actions={"email": {"only_if": [condition]}})
    values = [{condition["feature"]: value} for value in passes + fails]
    found = [loop.blocked(f"c{n}", 0, features=each) for n, each in enumerate(values)]
    assert found == [{}] * len(passes) + [{"email": "condition"}] * len(fails)


def test_a_budget_is_spent_to_its_last_cent_and_renews_at_local_midnight():
    budgets = [{"daily": 1, "pacing": False}]
    loop = Loop(actions={"email": {"cost": 0.1}}, budgets=budgets, timezone="Asia/Tokyo", exploration=UNIFORM)
    for time, sends in ((0, 10), (15 * HOUR - 1, 0), (15 * HOUR, 10), (HOUR, 0)):
        decisions = loop.feed([trigger(f"c{n}", time) for n in range(80)])
        assert sum(each["action"] == "email" for each in decisions) == sends
        loop.restart()


def test_partitions_share_a_budget_equally():
    loop = Loop(actions={"email": {"cost": 0.1}}, budgets=[{"daily": 2}], exploration=UNIFORM)
    loop.partition = Partition(loop.schema, index=1, count=4)
    loop.restart()
    assert sum(d["action"] == "email" for d in loop.feed([trigger(f"c{n}", 0) for n in range(99)])) == 5


def test_pacing_keeps_a_budget_for_the_best_customers_of_the_whole_day():
    def ages_reached(pacing):
        loop, draw = Loop(actions={"email": {"cost": 0.1}}), np.random.default_rng(0)
        teach(loop, 8, lambda action, x: 0.05 + (action == "email") * x["age"] / 100)
        loop.restart(budgets=[{"daily": 30, "pacing": pacing}], outcomes={"window": "30d"})
        ages = draw.integers(18, 80, 3 * 1440)
        rows = loop.step(
            [
                trigger(f"c{n}", DAY + 60 * n, features={"age": age, "tier": "gold"})
                for n, age in enumerate(ages)
            ]
        ).rows
        sent = (rows["action"] == 1).reshape(3, 1440)
        assert ((sent.sum(1) >= 285) & (sent.sum(1) <= 300)).all()
        return ages[-1440:][sent[-1]].mean(), sent[-1, 720:].sum()

    (paced_age, paced_late), (first_come_age, first_come_late) = ages_reached(True), ages_reached(False)
    assert paced_age > first_come_age + 15
    assert first_come_late == 0
    assert 100 < paced_late < 200


def test_uplift_is_after_margin_discount_and_both_kinds_of_cost():
    coupon = {"cost": 0.2, "cost_per_order": 0.5, "discount": 0.1}
    loop = Loop(actions={"coupon": coupon}, outcomes={"window": "1h", "margin": 0.6}, exploration=UNIFORM)
    teach(loop, 6, lambda action, _: 0.7 if action == "coupon" else 0.2, size=1000)
    truth = 0.7 * (10 * (0.6 - 0.1) - 0.5) - 0.2 - 0.2 * 10 * 0.6
    assert uplift(loop, 12 * HOUR, "coupon", age=50, tier="gold") == pytest.approx(truth, abs=0.2)


@pytest.mark.parametrize("penalty", [0, 10])
def test_unsubscribes_are_charged_to_the_action_that_causes_them(penalty):
    outcomes = {"window": "1h", "unsubscribe_penalty": penalty}
    loop = Loop(actions={"email": {}}, outcomes=outcomes, exploration=UNIFORM)
    decisions = loop.feed([trigger(f"c{n}", 0) for n in range(4000)])
    mailed = [each["customer_id"] for each in decisions if each["action"] == "email"]
    loop.feed([outcome(name, 5, 10) for name in mailed[::2]])
    loop.feed([event("unsubscribe", name, 9) for name in mailed[::5]] * 2 + clock_at(DAY))
    assert uplift(loop, DAY) == pytest.approx(5 - penalty / 5, abs=0.4)
