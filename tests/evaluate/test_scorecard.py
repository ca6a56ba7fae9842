import numpy as np
import pytest

from benchmarks.coverage.logs import World, always_email, score_rows, targeted
from engine.evaluate.errors import LogError
from engine.evaluate.pages.backtest import backtest_page
from engine.evaluate.scoring.estimators import one_hot
from tests.evaluate.helpers import holds

WORLD = World(rows=12_000, rate=0.2)


def never_sms(rows):
    """The log of a team that only ever chose between none and email."""
    rows = rows[rows["action"] < 2]
    rows["probabilities"], rows["propensity"] = [0.5, 0.5, 0], 0.5
    return rows


def test_each_policy_scores_its_true_gain():
    results = score_rows(WORLD.rows_of(0))
    policies, uniform = results["policies"], WORLD.true_gain(lambda taste: np.full((len(taste), 3), 1 / 3))
    assert policies["never"] == {"estimate": 0, "low": 0, "high": 0}
    assert holds(policies["engine"], WORLD.true_gain(targeted))
    assert holds(policies["always:email"], WORLD.true_gain(always_email))
    assert holds(policies["random"], uniform) and holds(policies["logged"], uniform)
    assert results["best_single_action"] == "always:email"
    assert sum(period["rows"] for period in results["over_time"]) == results["rows"] == 12_000
    assert results["warnings"] == []


def test_paired_difference_is_tighter_than_either_interval():
    results = score_rows(WORLD.rows_of(0))
    lead, engine = results["engine_minus"]["always:email"], results["policies"]["engine"]
    assert lead["high"] - lead["low"] < 0.6 * (engine["high"] - engine["low"])


@pytest.mark.parametrize("full_probabilities", [True, False])
def test_choices_that_the_log_never_made_are_unsupported_and_get_no_headline(full_probabilities):
    rows = never_sms(WORLD.rows_of(1))
    if not full_probabilities:
        rows["probabilities"] = np.nan
    results = score_rows(rows)
    engine = results["details"]["engine"]
    assert engine["unsupported"] == pytest.approx(0.3, abs=0.02) and engine["effective_rows"] > 1000
    assert results["policies"]["engine"]["estimate"] is results["effects"]["sms"]["estimate"] is None
    assert holds(results["effects"]["email"], WORLD.true_gain(always_email))
    assert "30% of the engine's choices" in backtest_page(results).headline


def test_action_that_some_customers_could_never_get_is_found_from_propensities_alone():
    rows = WORLD.rows_of(2)
    rows = np.concatenate([never_sms(rows[:6000]), rows[6000:]])
    rows["probabilities"], rows["engine"] = np.nan, one_hot(np.full(len(rows), 2), 3)
    results = score_rows(rows)
    assert results["details"]["engine"]["unsupported"] == pytest.approx(0.4, abs=0.04)
    assert results["effects"]["sms"]["estimate"] is None


def test_rows_that_could_never_get_the_control_are_refused():
    rows = WORLD.rows_of(3)
    rows["probabilities"], rows["propensity"][:6000] = np.nan, 0.5
    with pytest.raises(LogError, match=r"no overlap.*no control rows like them"):
        score_rows(rows[(rows["action"] > 0) | (np.arange(len(rows)) >= 6000)])


def test_forced_rows_are_left_out_of_contrasts():
    rows = WORLD.rows_of(4)
    forced = rows[:3000].copy()
    forced["action"], forced["propensity"], forced["probabilities"], forced["outcome"] = 0, 1, [1, 0, 0], 99
    results = score_rows(np.concatenate([rows, forced]))
    assert results["effects"] == score_rows(rows)["effects"]
    assert results["overlap"]["rows_without_contrast"] == 3000
    with pytest.raises(LogError, match="no overlap"):
        score_rows(forced)


def test_log_with_a_handful_of_outcomes_is_refused():
    with pytest.raises(LogError, match="too thin"):
        score_rows(World(rows=2000, rate=0.002).rows_of(0))
