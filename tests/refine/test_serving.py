"""A bundle with a forest and a Q-network, served in any batches and under a changed config."""

import math

import pytest

from engine import Engine
from engine.core.learner import Learner
from engine.core.partition import Partition
from engine.refine import job
from tests.refine.logs import CONFIG, DAY, START, latest_scores, logged_engine, wearing

ACTIONS, FEATURES = CONFIG["actions"], CONFIG["features"]


@pytest.fixture(scope="module")
def served():
    engine = logged_engine(wearing, 700, 8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "FOREST_INCLUSION", 0)
        engine.refine()
    assert engine.learner.model.forest and engine.learner.model.q_scorer
    return engine


def restarted(engine, **tables):
    again = Engine(CONFIG | tables)
    again.learner = Learner.from_bytes(again.schema, engine.learner.to_bytes())
    again.partition = Partition.from_bytes(again.schema, engine.partition.to_bytes())
    return again


def test_decisions_do_not_depend_on_the_batch_size(served):
    events = [
        {"type": "outcome" if n % 4 == 3 else "trigger", "id": f"later-{n}", "customer_id": f"c{n // 2 % 97}"}
        | {"time": START + 9 * DAY + 400 * n, "value": 20, "features": {"age": 18 + n % 60}}
        for n in range(600)
    ]

    def decided(size):
        engine = restarted(served)
        return [made for at in range(0, len(events), size) for made in engine.process(events[at : at + size])]

    whole = decided(5000)
    assert len(whole) == 450 and decided(1) == whole == decided(7)


def test_every_spelling_of_a_missing_value_gets_the_same_finite_scores(served):
    def decided(features):
        event = {"type": "trigger", "id": "later", "customer_id": "c1", "time": START + 9 * DAY}
        (decision,) = restarted(served).process([event | {"features": features}])
        return decision

    absent = decided({})
    assert all(math.isfinite(value) for part in ("uplift", "long_run") for value in absent[part].values())
    assert [decided({"age": age}) for age in (None, math.nan, math.inf, "n/a")] == [absent] * 4


@pytest.mark.parametrize(
    "tables",
    [
        {"actions": ACTIONS | {"sms": {}}, "features": {"visits": "number"} | FEATURES},
        {"actions": {"email": ACTIONS["email"]}, "features": {}},
        {
            "actions": {"mail": {"cost": 0.2, "renamed_from": "email"}, "coupon": ACTIONS["coupon"]},
            "features": {"tier": "category", "years": {"type": "number", "renamed_from": "age"}},
        },
    ],
    ids=["added", "removed", "renamed"],
)
def test_a_changed_config_keeps_what_was_learned_and_can_be_refined(served, tables):
    engine = restarted(served, **tables, refine={"dqn": False})
    before, after = latest_scores(served)[1], latest_scores(engine)[1]
    assert after.uplift[1].mean() == pytest.approx(before.uplift[1].mean(), abs=0.8)
    assert after.long_run[1].mean() == pytest.approx(before.long_run[1].mean(), abs=1.5)
    assert "held_out" in engine.refine()
    assert latest_scores(engine)[1].uplift[1].mean() == pytest.approx(before.uplift[1].mean(), abs=0.8)
