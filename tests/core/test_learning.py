"""The learner as the loop drives it: weights, odd features, River's estimators, and sharing."""

import numpy as np
import pytest

from engine.core.learner import Learner
from engine.core.lessons import training_weights
from engine.core.partition import Partition
from engine.models.estimators import ESTIMATORS
from tests.core.streams import (
    DAY,
    HOUR,
    UNIFORM,
    Loop,
    clock_at,
    gold_likes_email,
    outcome,
    teach,
    trigger,
    uplift,
)

EMAIL = {"email": {"cost": 0.1}}


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_estimator_finds_who_responds(estimator):
    loop = Loop(actions=EMAIL, exploration=UNIFORM, learning={"estimator": estimator})
    teach(loop, 1, gold_likes_email, size=8000 if estimator == "hoeffding_tree" else 2000)  # it splits late
    gold, silver = (uplift(loop, 2 * HOUR, age=50, tier=tier) for tier in ("gold", "silver"))
    assert (gold, silver) == pytest.approx((3.9, -0.1), abs=1.2)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(("strength", "rate"), [(0, 0.30), (1, 0.81)])
def test_weighting_buyers_ten_times_moves_a_rate_of_30_percent_to_81(estimator, strength, rate):
    learning = {"estimator": estimator, "ipw_strength": strength}
    loop, draw, events = (
        Loop(actions={"email": {}}, features={}, learning=learning),
        np.random.default_rng(0),
        [],
    )
    for n in range(2400):
        action, buys = ("email", draw.random() < 0.3) if n % 3 else ("none", False)
        events.append(trigger(f"c{n}", 0, logged_action=action, logged_propensity=0.05 if buys else 0.5))
        events += [outcome(f"c{n}", 1)] * buys
    loop.feed(events + clock_at(DAY))
    assert uplift(loop, DAY) == pytest.approx(rate, abs=0.06)


def test_a_tiny_propensity_is_clipped_for_training_and_logged_as_it_was():
    loop = Loop(actions=EMAIL, learning={"ipw_strength": 1, "ipw_clip": 20})
    chances = [1e-9, 0.5, 1]
    loop.feed(
        [trigger(f"c{p}", 0, logged_action="email", logged_propensity=p) for p in chances] + clock_at(DAY)
    )
    rows = loop.learner.experience.rows()
    assert training_weights(loop.schema, rows) == pytest.approx([20, 1, 0])
    assert rows["probabilities"][:, 1] == pytest.approx(chances, rel=1e-6)


def test_with_rare_orders_and_little_exploring_the_default_weights_do_no_worse_than_none():
    def error(seed, **learning):
        loop, draw = Loop(actions={"email": {}}, learning=learning), np.random.default_rng(seed)
        gold, events = draw.random(3000) < 0.5, []
        chance = np.where(gold, 0.99, 0.01)
        mailed = draw.random(3000) < chance
        for n, buys in enumerate(draw.random(3000) < 0.03 + 0.02 * mailed):
            logged = {"logged_action": ["none", "email"][int(mailed[n])]}
            logged["logged_probabilities"] = {"none": 1 - chance[n], "email": chance[n]}
            events.append(trigger(f"c{n}", 0, features={"tier": "gold" if gold[n] else "silver"}, **logged))
            events += [outcome(f"c{n}", 1)] * int(buys)
        loop.step(events + clock_at(DAY))
        return np.mean([abs(uplift(loop, DAY, tier=tier) - 0.02) for tier in ("gold", "silver")])

    excess = np.array([error(seed) - error(seed, ipw_strength=0) for seed in range(20)])
    assert excess.mean() < 2 * excess.std() / np.sqrt(20) + 0.001


def test_missing_huge_and_unseen_values_leave_every_score_finite():
    loop, draw = (
        Loop(features={"age": "number", "spend": "number", "tier": "category"}),
        np.random.default_rng(0),
    )
    ages = [None, float("nan"), float("inf"), "n/a", 1e30, -1e30, 1e-40, 30, 40, 50]
    for time in range(0, 12 * HOUR, 2 * HOUR):
        features = [{"age": ages[draw.integers(10)], "spend": 5, "tier": "gold"} for _ in range(200)]
        loop.feed([trigger(f"c{n}", time, features=each) for n, each in enumerate(features)])
        loop.feed(
            [outcome(f"c{n}", time + 1, [10, 1e12, -1e12][n % 3]) for n in draw.choice(200, 40).tolist()]
        )
    novel = [{"age": age, "spend": 9e29, "tier": "new", "height": 2} for age in ages]
    step = loop.step([trigger(f"c{n}", DAY, features=each) for n, each in enumerate(novel)])
    assert loop.learner.learned >= 1000
    assert all(np.isfinite(column).all() for column in step.grounds)
    assert step.grounds.probabilities.sum(1) == pytest.approx(1)
    assert step.batch.counts["undeclared"] == len(novel)


def two_workers():
    busy, idle = Loop(exploration=UNIFORM), Loop(exploration=UNIFORM)
    busy.partition, idle.partition = (Partition(busy.schema, index, 2) for index in range(2))
    teach(busy, 4, gold_likes_email, size=800)
    return busy, idle


def test_a_worker_learns_from_anothers_share_and_from_a_repeat_of_it_nothing_more():
    busy, idle = two_workers()
    for _ in range(3):
        idle.learner.absorb(busy.learner.share(0))
    ours, theirs = (loop.feed([trigger("ann", DAY, features={"tier": "gold"})])[0] for loop in (idle, busy))
    assert idle.learner.learned == 3200
    assert ours["uplift"] == pytest.approx(theirs["uplift"], abs=0.3)
    assert ours["uncertainty"]["email"] == pytest.approx(theirs["uncertainty"]["email"], rel=0.4)


def test_a_partition_handed_over_takes_its_experience_along():
    busy, _ = two_workers()
    rows, heir = busy.learner.experience.rows(), Learner(busy.schema)
    expected = busy.learner.score(rows).uplift
    for _ in range(2):
        heir.take_over(busy.learner.hand_over(0))
    busy.learner.release(0)
    assert heir.experience.rows().tobytes() == rows.tobytes()
    assert (heir.learned, len(busy.learner.experience.rows())) == (3200, 0)
    assert np.abs(heir.score(rows).uplift - expected).mean() < 0.1
