"""Planted fatigue and carryover are recovered, and none is found where there is none."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from engine.core.config import load_config
from engine.core.learner import Learner
from engine.core.schema import Schema
from engine.models.columns import expand
from engine.refine.evidence import weigh_dynamics
from engine.refine.job import refine
from engine.refine.plan import always, plan
from engine.refine.planning.simulator import Simulator, play
from engine.refine.sample import Sample
from engine.refine.what_if import what_if
from engine.refine.worlds import day_caps, fit_world, recent_gaps
from tests.refine import logs
from tests.refine.logs import CONFIG, DAY, ORDER, column, latest_scores, logged_engine

NO_FOREST = {"forest": False}


def fitted(engine):
    model = engine.learner.model
    sample = Sample.latest(engine.schema, engine.learner.experience.rows(), -np.inf).seen_by(model)
    fit = sample.fit(model, engine.learner.posterior.chains)
    return sample, fit, fit_world(sample, fit)


def earn_points(points, action, rng):
    return 0.8 * points + 5 * (action == 2) + rng.normal(size=len(points))


@pytest.fixture(scope="module")
def borrowing():
    engine = logged_engine(logs.borrowing, 1500, 16, points=earn_points, refine=NO_FOREST | {"dqn": False})
    return engine, engine.refine()


@pytest.fixture(scope="module")
def wearing():
    engine = logged_engine(logs.wearing, 1500, 12, refine=NO_FOREST)
    return engine, engine.refine()


def test_a_coupon_that_borrows_from_later_sales_passes_the_gate_and_is_not_sent(borrowing):
    engine, verdict = borrowing
    scores = latest_scores(engine)[1]
    assert verdict["promoted"] and verdict["dynamics"]["all"]["slope"] == pytest.approx(1, abs=0.15)
    assert verdict["held_out"]["window_profit"]["estimate"] < 0 < verdict["held_out"]["value"]["estimate"]
    assert scores.uplift[2].mean() == pytest.approx(0.15 * ORDER - 1, abs=0.4)
    assert scores.long_run[1:].mean(1) == pytest.approx([0, -0.24 * ORDER], abs=0.7)


def test_the_simulator_recovers_the_planted_world(borrowing):
    engine, verdict = borrowing
    world = fitted(engine)[2]
    assert np.unique(world.spacing.gaps) == pytest.approx(1) and world.spacing.returns == 1
    assert [engine.schema.layout.x[place] for place in world.transitions.numbers] == ["number:points"]
    assert world.transitions.on_own[0, 0] == pytest.approx(0.8, abs=0.02)
    assert np.diff(world.transitions.on_causes[:3, 0]) == pytest.approx([0, 5], abs=0.05)
    never, coupons = (
        play(Simulator(world, "cpu", 0), always(a), 500, 29.5, 99).profit.mean() for a in (0, 2)
    )
    assert coupons - never == pytest.approx(30 * (0.15 * ORDER - 1) - ORDER * (29 * 0.16 + 28 * 0.08), abs=20)
    assert all(
        abs(row["simulated"] - row["real"]) < 3 * row["error"] for row in verdict["calibration"].values()
    )


def test_the_simulator_builds_the_features_and_columns_that_the_loop_does(borrowing):
    engine = borrowing[0]
    sample, _, world = fitted(engine)
    later = np.flatnonzero(sample.previous >= 0)
    later = later[sample.rows["step_orders"][sample.previous[later]] == 0][-300:]
    earlier, simulator = sample.previous[later], Simulator(world, "cpu", 0)
    customers = simulator.customers(300)._replace(
        x=torch.tensor(sample.rows["x"][earlier]),
        estimates=torch.tensor(sample.inputs[world.layout.estimates, earlier].T),
    )
    nothing, action = torch.zeros(300), torch.tensor(sample.action[earlier])
    stepped = simulator.step(customers, action, nothing, nothing, simulator.luck(customers))
    beyond_declared = slice(world.layout.declared.stop, None)
    assert stepped.x.numpy()[:, beyond_declared] == pytest.approx(
        sample.rows["x"][later, beyond_declared], abs=1e-3
    )
    columns = simulator.expander(engine.learner.model.basis)(simulator.look(customers).inputs)
    assert (
        pytest.approx(expand(engine.learner.model.basis, sample.inputs[:, earlier]), abs=1e-4)
        == columns.numpy().T
    )


@pytest.mark.parametrize(
    ("cap", "contacts"),
    [({"limit": 2, "per": "156h"}, 20), ({"min_spacing": "36h"}, 35), ({"limit": 0, "per": "1d"}, 0)],
)
def test_the_simulator_obeys_caps(borrowing, cap, contacts):
    world = replace(fitted(borrowing[0])[2], caps=day_caps(load_config(CONFIG | {"caps": [cap]})))
    sent = play(Simulator(world, "cpu", 0), always(1), 200, 69.5, 99).contacts
    assert sent.max() == contacts and sent.min() >= contacts - 2


def test_the_reward_adapts_to_a_recent_gap_and_not_to_noise(borrowing):
    sample, fit, _ = fitted(borrowing[0])
    assert recent_gaps(sample, fit) == pytest.approx([0, 0, 0], abs=0.015)
    sample.rows["step_orders"] += 0.1 * (sample.recent & (sample.action == 1))
    assert recent_gaps(sample, fit) == pytest.approx([0, 0.1, 0], abs=0.03)


def chases_the_keen(people, past):
    email = np.where(people["keenness"] > 0.5, 0.8, 0.1)
    return np.column_stack([0.9 - email, email, np.full(len(past), 0.1)])


def keen_buy(people, past, day):
    return logs.effects(np.where(people["keenness"] > 0.5, 0.3, 0.02), 0.0, 0.0)


def test_carryover_is_not_trusted_where_only_propensities_were_logged():
    engine = logged_engine(keen_buy, 600, 6, logging=chases_the_keen, refine=NO_FOREST)
    rows = engine.learner.experience.rows()
    rows["filled"] = True
    bundle = refine(engine.schema, rows, None, changed_at=-np.inf, version=1).bundle
    engine.learner.adopt(bundle)
    assert engine.learner.model_version == 1 and not latest_scores(engine)[1].long_run.any()


def test_carryover_that_is_only_targeting_is_not_trusted():
    engine = logged_engine(keen_buy, 4000, 8, logging=chases_the_keen, refine=NO_FOREST)
    sample, fit, _ = fitted(engine)
    [evidence] = weigh_dynamics(sample, fit, np.ones(len(sample), bool))
    assert evidence.error < 0.5 and not evidence.clear and evidence.trust < 0.5


def test_the_dqn_rests_an_email_that_wears_out(wearing):
    """An email earns 7.8 when rested and 1.8 when not, so any cost between them gives the best plan."""
    engine, verdict = wearing
    rows, scores = latest_scores(engine)
    rested = column(engine, rows, "action_1_ago") != 1
    assert verdict["promoted"] and verdict["dqn"]["served"]
    assert -7.8 < scores.long_run[1].mean() < -1.8
    assert (scores.uplift[1] > 0).all() and np.mean((scores.total.argmax(1) == 1) == rested) > 0.97


@pytest.mark.parametrize(
    "change", [{"double": False, "dueling": False, "prioritised": False}, {"noisy": True}]
)
def test_other_forms_of_the_dqn_learn_the_same_lesson(wearing, change):
    engine = wearing[0]
    sample, fit, world = fitted(engine)
    schema = Schema(load_config(CONFIG | {"refine": change}))
    scorer, _ = plan(replace(sample, schema=schema), fit, world)
    advantage = scorer.on("cpu")(sample.inputs[:, -500:])
    assert -7.8 < advantage[1].mean() < -1.8 and abs(advantage[2].mean()) < 1
    assert scorer.torch_advantage("cpu")(sample.inputs[:, -500:]) == pytest.approx(advantage, abs=1e-4)


def test_simulated_policies_rank_as_the_truth_does(wearing):
    engine = wearing[0]
    capped = load_config(CONFIG | {"caps": [{"min_spacing": "36h"}]})
    figures = what_if(engine.learner, 19.5 * DAY, {"free": engine.schema.config, "capped": capped})
    profit = {(row["caps"], row["policy"]): row["profit"] for row in figures["results"]}
    assert figures["simulated"] and figures["dynamics_confirmed"]
    assert profit["free", "engine"] == pytest.approx(78, abs=10) == profit["capped", "always email"]
    assert profit["free", "one step at a time"] == pytest.approx(40, abs=10)


def simulated_contacts(engine, **tables):
    """By policy, with the engine's state read under a changed config."""
    schema = Schema(load_config(CONFIG | tables))
    learner = Learner.from_bytes(schema, engine.learner.to_bytes())
    results = what_if(learner, 3.5 * DAY, {"free": schema.config})["results"]
    return {row["policy"]: row["contacts"] for row in results}


def test_the_simulated_engine_looks_only_as_far_ahead_as_the_live_one(borrowing):
    no_email = {"actions": CONFIG["actions"] | {"email": {"cost": 50}}}
    assert simulated_contacts(borrowing[0], **no_email)["engine"] < 0.4
    assert simulated_contacts(borrowing[0], **no_email, refine={"long_term_weight": 0})["engine"] > 3.6


def test_a_retired_action_is_not_simulated(wearing):
    contacts = simulated_contacts(wearing[0], actions={"email": {"retired": True}, "coupon": {"cost": 50}})
    assert contacts["engine"] == 0 and contacts["always coupon"] == 4 and "always email" not in contacts


def test_planning_imports_only_torch_and_numpy():
    code = "import sys, engine.refine.planning.dqn; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "torch" in loaded and not loaded & {"numba", "econml", "river", "scipy", "pydantic", "lightgbm"}
