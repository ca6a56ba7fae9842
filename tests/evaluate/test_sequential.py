from dataclasses import replace

import numpy as np
import pytest

from benchmarks.coverage.live import LAUNCHES, Launch, read_daily
from engine.errors import LiftstreamError
from engine.evaluate.live import sequential
from engine.evaluate.live.power import Experiment, plan
from engine.evaluate.live.sequential import Moments, lift, sample_ratio_p_value


def moments(profit, prior=None):
    prior = np.zeros(len(profit)) if prior is None else prior
    return Moments(
        len(profit), profit.sum(), profit @ profit, prior.sum(), prior @ prior, profit @ prior, 0, 0
    )


def test_daily_looks_rarely_claim_a_gain_where_a_fixed_interval_often_would(monkeypatch):
    launch = Launch(customers=1500, days=90, daily_rate=0.1, spread=0.2)
    claims = np.mean([read_daily(launch, seed)[0] for seed in range(150)])
    monkeypatch.setattr(sequential, "boundary", lambda customers: 1.96)
    assert claims <= 0.02 and np.mean([read_daily(launch, seed)[0] for seed in range(150)]) > 0.05


def test_lift_is_right_when_the_ramp_changes_as_trade_doubles():
    launch = replace(
        LAUNCHES["Ramp from 20% to 100% as trade doubles"], customers=100_000, days=20, effect=0.5
    )
    *_, (measured, truth) = launch.looks(seed=0)
    assert measured.per_customer.low < truth < measured.per_customer.high < 1.5 * truth


def test_earlier_spend_narrows_the_interval_and_keeps_the_truth():
    random = np.random.default_rng(0)
    prior = random.gamma(2, 10, (2, 5000))
    profit = prior + random.normal(0, 3, (2, 5000)) + [[1], [0]]
    plain = lift([(moments(profit[0]), moments(profit[1]))]).per_customer
    adjusted = lift([(moments(profit[0], prior[0]), moments(profit[1], prior[1]))]).per_customer
    assert adjusted.low < 1 < adjusted.high
    assert adjusted.high - adjusted.low < 0.3 * (plain.high - plain.low)


def test_small_holdout_with_no_order_yet_proves_nothing():
    orders = np.where(np.arange(4000) % 100 == 0, 50.0, 0)
    assert lift([(moments(orders), moments(np.zeros(200)))]).per_customer.low < 0


def test_no_lift_is_given_without_customers_or_variation():
    assert lift([]) is None
    assert lift([(moments(np.arange(500.0)), moments(np.arange(5.0)))]) is None
    assert lift([(moments(np.zeros(500)), moments(np.zeros(500)))]) is None


def test_sample_ratio_check_passes_chance_and_catches_lost_holdout_customers():
    shares = [0.95, 0.05, 0.0]
    arrivals = np.random.default_rng(0).multinomial(500, shares, size=200).cumsum(axis=0)
    assert min(sample_ratio_p_value(counts, shares) for counts in arrivals) > 0.05
    assert sample_ratio_p_value(arrivals[-1] * [1, 0.9, 1], shares) < 0.001
    assert sample_ratio_p_value([950, 50, 1], shares) == 0


def test_planned_customers_prove_the_lift_as_often_as_promised():
    customers = plan(Experiment(baseline=0.1, lift=0.2, holdout=0.2))["customers"]
    random, sizes = np.random.default_rng(0), np.array([0.8, 0.2]) * customers
    proofs = []
    for buyers in random.binomial(sizes.astype(int), [0.12, 0.1], (1000, 2)):
        treated, control = (Moments(n, k, k, 0, 0, 0, 0, 0) for n, k in zip(sizes, buyers, strict=True))
        proofs.append(lift([(treated, control)]).per_customer.low > 0)
    assert 0.77 < np.mean(proofs) < 0.88


def test_plan_for_one_look_is_the_textbook_size():
    planned = plan(Experiment(baseline=10, lift=0.05, deviation=5, holdout=0.5, customers_per_day=100))
    assert planned["read_once"] == {"customers": 3140, "days": 32}
    assert planned["customers"] > 3140


@pytest.mark.parametrize(
    "wrong",
    [
        {"baseline": 12.0},
        {"lift": 0},
        {"lift": 1e-9},
        {"deviation": 1e200},
        {"holdout": 5},
        {"baseline": float("nan")},
    ],
)
def test_impossible_experiment_is_refused(wrong):
    with pytest.raises(LiftstreamError, match="--"):
        plan(Experiment(**{"baseline": 0.1, "lift": 0.1} | wrong))
