"""The loop's promises: batches do not matter, propensities are exact, and a restart changes nothing."""

import numpy as np
import pytest
from scipy import stats

from engine import Engine
from engine.core import journal
from engine.core.learner import Learner
from engine.core.partition import Partition
from engine.errors import StateError
from tests.core.streams import BASE, HOUR, UNIFORM, Loop, gold_likes_email, shop_stream, teach, trigger

RULES = {
    "holdout": {"share": 0.1},
    "caps": [{"limit": 2, "per": "6h"}],
    "budgets": [{"daily": 60}],
    "customers": {"idle_expiry": "5h"},
    "experience": {"max_rows": 1000},
}


def in_batches(engine, events, size):
    return [each for at in range(0, len(events), size) for each in engine.process(events[at : at + size])]


def test_decisions_are_the_same_at_batch_sizes_1_7_and_5000():
    events = shop_stream(3500)
    assert len(events) > 5000
    single, few, many = (in_batches(Engine(BASE | RULES), events, size) for size in (1, 7, 5000))
    assert len(single) == 3500
    assert len({each["propensity"] for each in single}) > 100
    assert single == few
    assert single == many


def test_the_seed_changes_the_draws():
    events = shop_stream(100)
    first, second = ([d["action"] for d in Engine(BASE | {"seed": seed}).process(events)] for seed in (1, 2))
    assert first != second


@pytest.mark.parametrize("method", ["uncertainty", "epsilon_greedy"])
def test_actions_are_drawn_at_their_logged_rates(method):
    loop = Loop(exploration={"method": method, "floor": 0.1})
    decisions = teach(loop, 12, gold_likes_email, size=1000)
    for action in loop.schema.actions:
        chance = np.array([each["probabilities"][action] for each in decisions])
        taken = np.array([each["action"] == action for each in decisions])
        assert chance.min() >= 0.1 / 3
        for band in np.array_split(np.argsort(chance, kind="stable"), 6):
            spread = np.sqrt((chance[band] * (1 - chance[band])).sum())
            assert abs(taken[band].sum() - chance[band].sum()) < 4 * spread
    assert all(each["propensity"] == each["probabilities"][each["action"]] for each in decisions)
    assert np.allclose([sum(each["probabilities"].values()) for each in decisions], 1, rtol=0, atol=1e-12)


def test_the_draw_is_fair_when_a_trigger_has_its_customers_id():
    loop = Loop(exploration=UNIFORM, holdout={"share": 0.3}, rollout={"ramp": 0.5})
    decisions = loop.feed([trigger(f"c{n}", 0, id=f"c{n}") for n in range(9000)])
    actions = [each["action"] for each in decisions if each["group"] == "engine"]
    assert stats.chisquare([actions.count(name) for name in loop.schema.actions]).pvalue > 0.001


def test_plain_epsilon_greedy_decays_to_its_floor():
    loop = Loop(exploration={"method": "epsilon_greedy", "floor": 0.06, "half_life_decisions": 100})
    first, *_, last = teach(loop, 12, gold_likes_email)
    assert list(first["probabilities"].values()) == pytest.approx([1 / 3] * 3)
    assert sorted(last["probabilities"].values()) == pytest.approx([0.02, 0.02, 0.96], abs=1e-5)


@pytest.mark.parametrize("estimator", ["bayesian", "linear_regression"])
def test_a_run_resumed_from_snapshots_and_journals_equals_an_unbroken_one(estimator):
    config = RULES | {"learning": {"estimator": estimator}}
    events = shop_stream(1500 if estimator == "bayesian" else 300)
    unbroken, broken, resumed = Loop(**config), Loop(**config), []
    expected = unbroken.feed(events)
    for number, at in enumerate(range(0, len(events), 97)):
        if number % 3 == 0:
            broken.snapshot()
        if number % 2 == 0:
            broken.recover()
        resumed += broken.feed(events[at : at + 97])
    assert resumed == expected
    assert broken.learner.experience.rows().tobytes() == unbroken.learner.experience.rows().tobytes()
    assert np.array_equal(broken.partition.tally.sums, unbroken.partition.tally.sums)


def test_a_journal_repeats_its_decisions_without_any_model():
    loop = Loop(**RULES)
    loop.snapshot()
    step = loop.step(shop_stream(400))
    partition = Partition.from_bytes(loop.schema, loop.stored[0])
    assert journal.replay(partition, None, loop.journal[0]).rows.tobytes() == step.rows.tobytes()
    assert partition.budgets.spent_today() == loop.partition.budgets.spent_today() > 0


def test_a_journal_of_other_actions_is_refused():
    loop, other = Loop(), Loop(actions={"push": {}})
    loop.snapshot()
    loop.feed([trigger("ann", HOUR)])
    with pytest.raises(StateError, match="other actions"):
        journal.replay(other.partition, other.learner, loop.journal[0])


@pytest.mark.parametrize("kind", [Partition, Learner])
def test_damaged_or_foreign_state_is_refused(kind):
    loop = Loop()
    loop.feed(shop_stream(100))
    data = getattr(loop, kind.__name__.lower()).to_bytes()
    for bad in (b"", data[:-9], data[:-1] + bytes([data[-1] ^ 1])):
        with pytest.raises(StateError, match="damaged"):
            kind.from_bytes(loop.schema, bad)
    for change in ({"seed": 2}, {"customers": {"salt": "pepper"}}):
        with pytest.raises(StateError, match="another `seed`"):
            kind.from_bytes(Loop(**change).schema, data)
