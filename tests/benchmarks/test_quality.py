from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks.quality import curves, records
from benchmarks.quality.harness import Harness
from benchmarks.quality.markets import TUNE, generate, select
from benchmarks.quality.peers import SETTINGS
from benchmarks.quality.regret import CAUSES, Judge, Regret
from benchmarks.quality.runs import overridden, parse_override, score
from engine.demo.oracle import Oracle, always, at_random, short_sighted
from engine.demo.world import World


def judge_of(name, **changes):
    return Judge(World(replace(TUNE[name], **{"customers": 200} | changes), seed=0))


def causes(regret):
    return dict(zip(CAUSES, regret.causes, strict=True))


def test_regret_is_the_share_of_the_oracles_gain_that_a_run_misses():
    judge = judge_of("pharmacy")
    world = judge.world
    best, never, random = (
        world.earned(taken).sum() for taken in (judge.oracle.decide(), always(world, 0), at_random(world))
    )
    regret = judge.regret(at_random(world))
    assert regret.total == pytest.approx((best - random) / (best - never), abs=1e-3)
    assert sum(regret.causes) == pytest.approx(regret.total, abs=1e-3)


def test_a_perfect_bandit_loses_by_short_sight_alone():
    judge = judge_of("pharmacy")
    regret = judge.regret(short_sighted(judge.world))
    assert causes(regret)["short sight"] == pytest.approx(regret.total, abs=1e-3)
    assert regret.total > 0.3


def test_drawing_away_from_the_right_favourite_loses_by_exploration_alone():
    judge = judge_of("grocer")
    regret = judge.regret(at_random(judge.world), favoured=judge.oracle.decide())
    assert causes(regret)["exploration"] == pytest.approx(regret.total, abs=1e-3)
    assert regret.total > 0.3


def test_missing_a_change_loses_mostly_by_slow_reaction():
    judge, unchanged = judge_of("fashion"), judge_of("fashion", change="none")
    regret = judge.regret(Oracle(unchanged.world).decide())
    assert causes(regret)["slow reaction"] > regret.total / 2 > 0.1


@pytest.mark.parametrize("peer", SETTINGS)
def test_each_peer_learns_an_easy_market(peer):
    if peer == "Vowpal Wabbit":
        pytest.importorskip("vowpalwabbit")
    market = generate(1, 6000, 30, useful=2, strength=1.5, base_rate=0.3, shape="linear", noise_features=0)
    judge = Judge(World(market, seed=0))
    regret = score(judge, Harness(judge.world, SETTINGS[peer][0](judge.world)), refinements=4)
    assert regret.total < 0.6 * judge.regret(at_random(judge.world)).total


def test_recorded_results_belong_to_todays_markets():
    for name, market in select(["all"]).items():
        assert len(records.best_in_hindsight(name, [Judge(World(market, seed=0))])) >= 4, name
    assert not records.recorded("kiosk", judge_of("kiosk", base_rate=0.2))


def test_random_markets_differ_and_leave_something_to_win():
    markets = select([f"random-{design}" for design in range(12)]).values()
    assert len({(market.shape, market.change, len(market.offers)) for market in markets}) > 6
    assert all(Judge(World(replace(market, customers=100), seed=0)).stake > 0 for market in markets)


def test_overrides_reach_nested_tables():
    overrides = dict(map(parse_override, ["refine.dqn=false", "learning.half_life=30d", "seed=4"]))
    expected = {"refine": {"dqn": False}, "learning": {"half_life": "30d"}, "seed": 4}
    assert overridden({"seed": 1}, overrides) == expected


def test_curves_draw_a_line_per_market_and_policy():
    regret = Regret([0.0] * 4, np.linspace(0.1, 0.5, 5).tolist())
    image = ElementTree.fromstring(
        curves.draw({"a<b": {"Engine": regret, "Peer": regret}, "c": {"Peer": regret}})
    )
    assert len(image.findall(".//{*}polyline")) == 3
