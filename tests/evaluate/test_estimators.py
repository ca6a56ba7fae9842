import numpy as np
import pytest

from benchmarks.coverage import logs
from engine.evaluate.scoring.estimators import (
    Evidence,
    GainSums,
    Method,
    effect_among,
    one_hot,
    usual_outcome,
)
from engine.evaluate.scoring.ranking import Trial, calibration, qini_coefficient, qini_curve


def confounded(rows=40_000, seed=0):
    """Those who buy anyway are mailed more often. Mail adds 0.1 for everyone, and the model knows nothing."""
    random = np.random.default_rng(seed)
    keen = random.random(rows) < 0.5
    chance = np.where(keen, 0.9, 0.2)
    action = (random.random(rows) < chance).astype(int)
    reward = (random.random(rows) < 0.1 + 0.4 * keen + 0.1 * action).astype(float)
    customer = random.integers(2**64, size=rows, dtype=np.uint64)
    return Evidence(action, np.where(action, chance, 1 - chance), reward, np.zeros((rows, 2)), customer)


def mail_everyone(evidence):
    return one_hot(np.ones(len(evidence.action), int), 2)


def gain_of(evidence, policy, method=Method.DOUBLY_ROBUST):
    sums = GainSums(usual_outcome(evidence.reward))
    sums.add(evidence, policy)
    return sums.gain(method).interval()


@pytest.mark.parametrize("method", Method)
def test_estimate_undoes_the_logs_targeting(method):
    evidence = confounded()
    naive = evidence.reward[evidence.action == 1].mean() - evidence.reward[evidence.action == 0].mean()
    gain = gain_of(evidence, mail_everyone(evidence), method)
    assert gain.low < 0.1 < gain.high < 0.15 < naive


def test_estimators_equal_their_formulas_worked_by_hand():
    predicted = np.tile([1.0, 2.0], (4, 1))
    evidence = Evidence(
        np.array([1, 1, 0, 0]),
        np.array([0.5, 0.25, 0.5, 0.8]),
        np.array([4.0, 0, 1, 3]),
        predicted,
        np.arange(4),
    )
    sums = GainSums(usual_outcome=0.5)
    sums.add(evidence, mail_everyone(evidence))
    assert sums.gain(Method.IPS).value == pytest.approx((8 - 2 - 3.75) / 4)
    assert sums.gain(Method.SELF_NORMALISED).value == pytest.approx(8 / 6 - 5.75 / 3.25)
    assert sums.gain(Method.DOUBLY_ROBUST).value == pytest.approx(1 + (4 - 8 - 0 - 2.5) / 4)
    assert sums.effective_rows == pytest.approx(36 / 20)


def test_log_added_in_pieces_gives_the_same_interval():
    evidence, sums = confounded(), GainSums(usual_outcome(confounded().reward))
    for rows in np.array_split(np.arange(len(evidence.action)), 7):
        sums.add(evidence[rows], mail_everyone(evidence[rows]))
    assert vars(sums.gain().interval()) == pytest.approx(vars(gain_of(evidence, mail_everyone(evidence))))


def test_repeating_each_customers_row_does_not_narrow_the_interval():
    once = confounded(2000)
    repeated = Evidence.joined([once] * 9)
    assert vars(gain_of(repeated, mail_everyone(repeated))) == pytest.approx(
        vars(gain_of(once, mail_everyone(once))), rel=0.01
    )


def test_few_rows_in_which_nobody_bought_prove_nothing():
    evidence = confounded()
    effect = effect_among(evidence, np.flatnonzero(evidence.reward == 0)[:20], 1)
    assert effect.low < 0 < 0.1 < effect.high


def test_logged_policy_gains_its_share_of_the_effect():
    sums = GainSums(usual_outcome=0.5)
    sums.add_logged(confounded())
    gain = sums.gain().interval()
    assert gain.low < 0.55 * 0.1 < gain.high < 0.09


def test_intervals_cover_on_an_adaptive_heavy_tailed_log_of_returning_customers():
    world = logs.World(rows=3000, spread=1.0, visits=20, adaptive=True)
    truth, hits = world.true_gain(logs.targeted), []
    for seed in range(300):
        rows = world.rows_of(seed)
        evidence = Evidence(
            rows["action"], rows["propensity"], rows["outcome"], np.full((3000, 3), 0.1), rows["customer"]
        )
        gain = gain_of(evidence, rows["engine"])
        hits.append(gain.low <= truth <= gain.high)
    assert 0.92 <= np.mean(hits) <= 0.98


def test_whole_backtest_covers_the_truth_in_most_runs():
    runs = [logs.covered(logs.WORLDS["Adaptive logging"], seed) for seed in range(15)]
    assert np.mean([list(run.values()) for run in runs]) > 0.85


def scored_trial():
    random = np.random.default_rng(1)
    score, treated = random.random(5000).round(2), random.random(5000) < 0.4
    return Trial(treated, 1.0 * (random.random(5000) < 0.1 + 0.3 * score * treated), np.ones(5000)), score


def test_qini_coefficient_equals_scikit_uplifts():
    # From `sklift.metrics.qini_auc_score` 0.5.1 on these rows. The public-data benchmark compares live.
    assert qini_coefficient(*scored_trial()) == pytest.approx(0.19342809202, abs=1e-9)


def test_money_curve_is_weighted_unscaled_and_blank_where_no_control_ranks():
    random = np.random.default_rng(2)
    score = np.linspace(1, 0, 60_000, endpoint=False)
    chance = np.where(score > 0.5, 0.8, 0.3)
    action = ((random.random(60_000) < chance) | (np.arange(60_000) < 6000)).astype(int)
    revenue = random.choice([-10.0, 0, 30], 60_000, p=[0.1, 0.7, 0.2]) + 4 * action * (score > 0.5)
    propensity = np.where(action, np.where(np.arange(60_000) < 6000, 1, chance), 1 - chance)
    trial = Trial(action == 1, revenue, 1 / propensity)
    share, gain = qini_curve(trial, score)
    assert qini_coefficient(trial, score) is None
    assert np.isnan(gain[1:6000]).all()
    assert gain[share == 0.5] == pytest.approx(2, abs=0.25) and gain[-1] == pytest.approx(2, abs=0.25)

    deciles = calibration(
        Evidence(action, propensity, revenue, np.zeros((60_000, 2)), np.arange(60_000)), 1, score
    )
    assert deciles[0]["measured"]["estimate"] is None
    assert deciles[1]["measured"]["low"] < 4 < deciles[1]["measured"]["high"]
