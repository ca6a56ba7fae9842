from dataclasses import replace

import numpy as np
import pytest

from engine import Engine
from engine.core.schema import category_code
from engine.models.bundle import Bundle
from engine.refine import job
from engine.refine.gate import compare, held_out
from engine.refine.sample import Sample
from tests.refine.logs import CONFIG, ORDER, column, effects, forgetful, latest_scores, logged_engine


@pytest.fixture(scope="module")
def refined():
    engine = logged_engine(forgetful, 1500, 10)
    before = uplift_error(engine)
    return engine, engine.refine(), before


def true_uplift(engine, rows):
    gold = column(engine, rows, "category:tier") == category_code("gold")
    return (0.3 * ((column(engine, rows, "number:age") < 40) & gold) - 0.02) * ORDER - 0.2


def uplift_error(engine):
    rows, scores = latest_scores(engine)
    return np.abs(scores.uplift[1] - true_uplift(engine, rows)).mean()


def refine_again(engine):
    rows = engine.learner.experience.rows()
    return job.refine(engine.schema, rows, None, changed_at=-np.inf, version=1)


def test_a_refinement_finds_an_interaction_that_the_online_learner_cannot(refined):
    engine, verdict, before = refined
    assert verdict["promoted"] and engine.learner.model_version == 1
    assert uplift_error(engine) < min(0.35, before / 3)
    assert set(list(verdict["feature_importance"])[:2]) == {"age", "tier"}


def test_looking_ahead_costs_nothing_where_returning_customers_have_no_memory(refined):
    engine, verdict, _ = refined
    scores = latest_scores(engine)[1]
    assert engine.learner.model.q_scorer is None and "dqn" not in verdict
    given_up = scores.uplift.max(0) - scores.uplift[scores.total.argmax(1), np.arange(len(scores.total))]
    assert given_up.mean() < 0.01 * scores.uplift.max(0).mean()


@pytest.mark.parametrize("seed", range(4))
def test_a_small_log_without_memory_earns_no_trust(seed):
    engine = logged_engine(forgetful, 500, 8, seed=seed, refine={"forest": False})
    assert engine.refine()["dynamics"]["trust"] == 0


def test_the_same_rows_give_the_same_bundle_and_it_survives_storage(refined):
    engine = refined[0]
    stored = refine_again(engine).bundle.to_bytes()
    assert stored == engine.learner.bundle.to_bytes() == Bundle.from_bytes(stored).to_bytes()


def test_too_little_data_changes_nothing_and_says_why():
    for engine in Engine(CONFIG), logged_engine(forgetful, 100, 3):
        verdict = engine.refine()
        assert not verdict["promoted"] and "too little data" in verdict["reason"]
        assert engine.learner.model_version == 0


@pytest.mark.parametrize(("spoil", "reason"), [(-1.0, "worse than the live model"), (np.nan, "not finite")])
def test_the_gate_refuses_a_spoiled_candidate(refined, spoil, reason):
    engine = refined[0]
    sample = Sample.latest(engine.schema, engine.learner.experience.rows(), -np.inf).seen_by(
        engine.learner.model
    )
    held = held_out(sample)
    live = sample.where(~held).fit(engine.learner.model)
    step = live.posterior.step
    spoiled = replace(step, mean=step.mean[0] + spoil * (step.mean - step.mean[0]))
    candidate = replace(live, posterior=live.posterior._replace(step=spoiled))
    assert compare(sample.where(held), live, live).objection is None
    assert reason in compare(sample.where(held), candidate, live).objection


def test_the_sample_is_the_latest_rows_up_to_its_bound():
    engine = logged_engine(forgetful, 500, 4, refine={"sample_rows": 1000})
    rows = engine.learner.experience.rows()
    assert np.array_equal(
        Sample.latest(engine.schema, rows[::-1], -np.inf).rows["time"], rows["time"][-1000:]
    )


@pytest.mark.parametrize("policy", ["online", "forest", "dqn"])
def test_each_part_can_serve_alone(policy):
    engine = logged_engine(forgetful, 1500, 8, returning=False, learning={"policy": policy})
    assert engine.refine()["promoted"]
    rows, scores = latest_scores(engine)
    responsive = true_uplift(engine, rows) > 0
    assert scores.uplift[1, responsive].mean() > scores.uplift[1, ~responsive].mean() + 1.5


def test_after_a_change_in_response_the_engine_follows_the_present():
    def changing(people, past, day):
        return effects(np.full(len(past), 0.2), 0.2 if day < 8 else -0.1, 0.1)

    engine = logged_engine(changing, 1500, 12, returning=False)
    assert (
        engine.learner.drifts == 1
        and engine.learner.explorer.epsilon > engine.schema.config.exploration.floor
    )
    assert engine.refine()["promoted"]
    assert latest_scores(engine)[1].uplift[1:].mean(1) == pytest.approx([-2.2, 1.0], abs=0.6)


def test_an_effect_that_fades_gradually_is_scored_as_it_is_now():
    def fading(people, past, day):
        young = people["age"] < 48
        return effects(np.full(len(past), 0.2), 0.4 * young * (1 - day / 19), 0.0)

    engine = logged_engine(fading, 800, 20, returning=False, learning={"detect_drift": False})
    engine.refine()
    rows, scores = latest_scores(engine, 800)
    # The email added 0.2 orders on average, and adds none today.
    added = (scores.uplift[1] + 0.2) / ORDER
    assert added[column(engine, rows, "number:age") < 48].mean() == pytest.approx(0, abs=0.08)
    assert engine.learner.explorer.epsilon > 0.05


def test_steady_effects_are_explored_at_the_floor(refined):
    assert refined[0].learner.explorer.epsilon == pytest.approx(0.005)
