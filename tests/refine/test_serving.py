"""A bundle with a forest and a Q-network, served in any batches and under a changed config."""

import math
from dataclasses import replace

import numpy as np
import pytest

from engine import Engine
from engine.core import catch_up
from engine.core.learner import Learner
from engine.core.lessons import statistics_of
from engine.core.partition import Partition
from engine.models.statistics import Statistics
from engine.models.storage import unpack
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


@pytest.mark.parametrize("handed_over", [False, True])
def test_a_bundle_taken_up_between_batches_learns_each_later_row_once(served, monkeypatch, handed_over):
    monkeypatch.setattr(catch_up, "ROWS_A_LESSON", 500)
    learner = restarted(served, learning={"detect_drift": False}).learner
    bundle, later = replace(served.learner.bundle, version=9), served.learner.experience.rows()
    later["time"] += 8 * DAY
    backlog, *batches = np.split(later, range(4400, len(later), 400))
    learner.learn(0, backlog)
    for batch in batches:
        assert not learner.approach(bundle) and learner.model_version == 1
        learner.learn(0, batch)
    if handed_over:
        learner.take_over(learner.hand_over(0))
    learner.adopt(bundle)

    whole = statistics_of(served.schema, learner.model, later, learner.changed_at)
    shared = Statistics.from_tree(unpack("share", learner.share(0))["statistics"], np.arange(3))
    assert learner.model_version == 9 and shared.rows.sum() == pytest.approx(len(later), rel=0.05)
    assert np.allclose(shared.counts / shared.rows.sum(), whole.counts / whole.rows.sum(), atol=1e-4)
