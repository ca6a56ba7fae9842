"""Windows, attribution and event time."""

import numpy as np
import pytest

from tests.core.streams import DAY, HOUR, START, UNIFORM, Loop, clock_at, event, outcome, shop_stream, trigger

LATENESS = HOUR / 50


def labels(events, **config):
    loop = Loop(**config)
    loop.feed(events)
    return {name: (row["revenue"], row["orders"]) for name, row in loop.settled().items()}


def test_no_label_is_learned_before_its_window_and_the_lateness_have_passed():
    loop, latest = Loop(), 0
    for each in shop_stream(400):
        latest = max(latest, each["time"])
        assert (loop.step([each]).settled["time"] + HOUR + LATENESS < latest).all()
    assert loop.learner.learned == sum(len(step.settled) for step in loop.steps) > 300


def test_an_outcome_in_an_open_window_moves_no_other_decision():
    crowd = [trigger(f"c{n}", n) for n in range(300)]
    orders = [outcome(f"c{n}", 400, 1000) for n in range(100)]
    later = [trigger(f"new{n}", 500) for n in range(20)]
    assert Loop().feed(crowd + orders + later) == Loop().feed(crowd + later)


@pytest.mark.parametrize("seed", range(3))
def test_labels_equal_a_plain_sum_over_each_window(seed):
    events = shop_stream(600, seed, customers=25)
    loop = Loop()
    loop.feed(events)
    rows, once = loop.settled(), {(each["type"], each["id"]): each for each in events}.values()
    orders = [each for each in once if each["type"] == "outcome"]
    assert len(rows) == 600
    for each in (each for each in once if each["type"] == "trigger"):
        values = [
            order["value"]
            for order in orders
            if order["customer_id"] == each["customer_id"] and 0 <= order["time"] - each["time"] <= HOUR
        ]
        assert rows[each["id"]]["revenue"] == sum(values)
        assert rows[each["id"]]["orders"] == max(sum(value > 0 for value in values), sum(values) != 0)


def test_a_window_includes_both_ends_and_nothing_beyond():
    times = {-0.001: 1, 0: 2, HOUR: 4, HOUR + 0.001: 8}
    assert labels([trigger("ann", 0), *(outcome("ann", *pair) for pair in times.items())]) == {
        "ann@0": (6, 2)
    }


def test_an_order_counts_for_every_open_decision_but_once_in_steps_and_money():
    loop = Loop(actions={"email": {}})
    loop.feed(
        [trigger("ann", 0, eligible=[]), trigger("ann", 600), outcome("ann", 900, 30, trigger_id="ann@600")]
    )
    assert [(row["revenue"], row["step_orders"]) for row in loop.settled().values()] == [(30, 0), (30, 1)]
    assert loop.partition.tally.sums[..., 1].sum() == 30


def test_named_attribution_credits_only_the_named_trigger():
    events = [trigger("ann", 0), trigger("ann", 600), outcome("ann", 900, 30, trigger_id="ann@0")]
    found = labels([*events, outcome("ann", 950, 7)], outcomes={"window": "1h", "attribution": "named"})
    assert found == {"ann@0": (30, 1), "ann@600": (0, 0)}


def test_orders_and_refunds_in_a_window_add_up():
    events = [trigger("ann", 0), outcome("ann", 1, 30), outcome("ann", 2, 20), outcome("ann", 3, -30)]
    assert labels(events) == {"ann@0": (20, 2)}


def test_one_customers_huge_order_does_not_round_away_anothers():
    events = [
        each for n in range(50) for each in (trigger(f"c{n}", 0), outcome(f"c{n}", 1, [0.01, 1e12][n % 2]))
    ]
    found = labels(events)
    assert {found[f"c{n}@0"][0] for n in range(0, 50, 2)} == {np.float32(0.01)}


def test_a_repeated_event_counts_once_also_after_a_restart_and_after_its_window():
    loop, events = Loop(), [trigger("ann", 0), outcome("ann", 5, 30)]
    assert len(loop.feed(events * 2)) == 1
    loop.restart()
    assert loop.feed(events + clock_at(6 * DAY) + events) == []
    assert loop.steps[-1].counts["duplicates"] == 4
    assert loop.settled()["ann@0"]["revenue"] == 30


def test_each_type_has_its_own_ids():
    assert labels([trigger("ann", 0, id=1), outcome("ann", 5, 30, id=1)]) == {"1": (30, 1)}


def test_a_repeat_from_beyond_the_id_horizon_sends_nothing_and_earns_nothing():
    loop, events = Loop(), [trigger("ann", 0, eligible=["email"]), outcome("ann", 5, 30)]
    loop.feed(events + clock_at(8 * DAY))
    money = loop.partition.tally.sums.copy()
    (again,) = loop.feed(events)
    assert (again["action"], again["blocked"]["email"]) == ("none", "stale")
    assert np.array_equal(loop.partition.tally.sums, money)


def test_an_order_read_before_its_trigger_is_in_the_label_and_not_in_the_features():
    early, plain = Loop(), Loop()
    early.feed([outcome("ann", 10, 30), trigger("ann", 0)])
    plain.feed([trigger("ann", 0), outcome("ann", 10, 30)])
    row = early.settled()["ann@0"]
    assert row["revenue"] == 30
    assert np.array_equal(row["x"], plain.settled()["ann@0"]["x"], equal_nan=True)
    assert np.array_equal(early.partition.tally.sums, plain.partition.tally.sums)


@pytest.mark.parametrize(("delay", "revenue", "late"), [(590, 30, 0), (620, 0, 1)])
def test_an_outcome_counts_within_the_allowed_lateness_and_is_reported_after(delay, revenue, late):
    loop = Loop(outcomes={"window": "1h", "lateness": "10m"})
    loop.feed([trigger("ann", 0), *clock_at(HOUR + delay), outcome("ann", HOUR - 1, 30)])
    assert (loop.settled()["ann@0"]["revenue"], loop.steps[0].counts["late"]) == (revenue, late)


def test_a_trigger_that_comes_after_its_window_is_decided_but_teaches_no_false_zero():
    loop = Loop()
    assert loop.feed([outcome("ann", 5, 30), *clock_at(3 * HOUR), trigger("ann", 0)])[0]["blocked"] == {}
    assert loop.settled()["ann@0"]["partial"]


@pytest.mark.parametrize("count", [1, 7])
@pytest.mark.parametrize("kind", ["trigger", "outcome", "profile", "erase"])
def test_wild_timestamps_close_nothing(kind, count):
    loop = Loop()
    loop.feed([trigger(f"c{n}", n) for n in range(20)])
    loop.feed([event(kind, "broken clock", 9000 * DAY + n) for n in range(count)])
    loop.feed([outcome("c0", 30, 5), trigger("ann", 31)])
    assert loop.learner.learned == 0
    assert loop.partition.watermark <= START + 31
    assert loop.settled()["c0@0"]["revenue"] == 5


def test_a_small_step_in_time_takes_two_events_and_a_jump_eight():
    loop, seen = Loop(), []
    loop.feed(clock_at(0))
    for number, time in enumerate([400] * 2 + [DAY] * 8):
        loop.feed([trigger(f"c{number}", time)])
        seen.append(loop.partition.watermark - START)
    assert seen == [0] + [400] * 8 + [DAY]


def test_live_time_never_passes_the_wall_clock():
    loop = Loop()
    loop.feed([trigger(f"c{n}", 9000 * DAY) for n in range(20)] + clock_at(9000 * DAY), now=100)
    assert loop.partition.watermark == START + 100
    loop.feed(clock_at(2 * HOUR), now=2 * HOUR)
    assert loop.learner.learned == 20


def test_a_silent_outcome_input_holds_windows_open_until_it_speaks():
    loop = Loop(inputs=2)
    triggers = [trigger(f"c{n}", n * HOUR) for n in range(30)]
    loop.feed(triggers, inputs=[0] * 30)
    assert loop.learner.learned == 0
    loop.feed([outcome("c0", 5, 30), *clock_at(10 * HOUR)], inputs=[1] * 3)
    assert loop.learner.learned == 9
    assert loop.settled()["c0@0"]["revenue"] == 30


def test_an_input_of_profiles_alone_is_not_waited_for():
    loop = Loop(inputs=2)
    loop.feed([event("profile", "ann", 0), trigger("ann", 0), *clock_at(DAY)], inputs=[1, 0, 0, 0])
    assert loop.learner.learned == 1


def test_equal_actions_tie_although_one_converts_in_an_hour_and_the_other_in_six_days():
    loop = Loop(actions={"fast": {}, "slow": {}}, outcomes={"window": "7d"}, exploration=UNIFORM)
    draw, due = np.random.default_rng(0), []
    for day in range(14):
        arrived, due = (
            [each for each in due if (each["time"] <= START + day * DAY) == past] for past in (1, 0)
        )
        decisions = loop.feed(arrived + [trigger(f"c{day}/{n}", day * DAY) for n in range(600)])
        for each in decisions:
            if draw.random() < (0.1 if each["action"] == "none" else 0.4):
                delay = 6 * DAY if each["action"] == "slow" else HOUR
                due.append(outcome(each["customer_id"], day * DAY + delay))
    assert decisions[-1]["uplift"] == pytest.approx({"none": 0, "fast": 0.3, "slow": 0.3}, abs=0.06)
