"""Backtests of streams, and the live report, on a shop whose true responses are known."""

import random
import tomllib

import orjson
import pytest

from engine import Engine
from engine.evaluate.backtest import LogError, Settings, backtest_events
from engine.evaluate.live.lift import lift_report
from engine.evaluate.pages.lift import lift_page
from tests.evaluate.helpers import backtest_json, holds
from tests.support.commands import Command
from tests.support.site import Site, trigger

CONFIG = """\
seed = 1
[actions.email]
cost = 1.0
[features]
tier = "category"
[outcomes]
window = "1h"
[holdout]
share = 0.2
[exploration]
floor = 0.2
"""
SETTINGS = tomllib.loads(CONFIG)
CUSTOMERS, ROUNDS, HOUR, ORDER = 1500, 6, 3600, 10
GOLD_EFFECT = 0.5 * ORDER
QUICK = Settings(quick=True)


def tier(customer):
    return "gold" if int(customer) % 2 else "silver"


def shop(decide, rounds=ROUNDS):
    """Every customer comes up every two hours. `decide` takes events, and gives its triggers' actions."""
    luck, events = random.Random(3), []
    for number in range(rounds):
        start = 2 * HOUR * number
        triggers = [
            trigger(f"t{number}-{who}", str(who), start + who / 10, features={"tier": tier(who)})
            for who in range(CUSTOMERS)
        ]
        orders = [
            trigger(f"o{number}-{who}", str(who), start + HOUR / 2 + who / 10, type="outcome", value=ORDER)
            for who, action in enumerate(decide(triggers))
            if luck.random() < 0.1 + 0.5 * (action == "email" and tier(who) == "gold")
        ]
        decide(orders)
        events += triggers + orders
    return events


def run_by(engine, rounds=ROUNDS):
    return shop(lambda events: [decision["action"] for decision in engine.process(events)], rounds)


def logged_by_coin(silver=0.5, gold=0.5):
    luck = random.Random(4)

    def decide(events):
        for event in (event for event in events if event["type"] == "trigger"):
            chance = gold if event["features"]["tier"] == "gold" else silver
            mailed = luck.random() < chance
            event["logged_action"] = "email" if mailed else "none"
            event["logged_propensity"] = chance if mailed else 1 - chance
        return [event.get("logged_action") for event in events]

    return shop(decide)


def without(key, events):
    return [{name: value for name, value in event.items() if name != key} for event in events]


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """A state folder after a run. The same stream gives the same decisions, so the orders fit them."""
    site = Site(tmp_path_factory.mktemp("live"), run_by(Engine(SETTINGS)), CONFIG)
    site.run("--no-refine")
    return site


def test_stream_is_replayed_with_its_delays_and_its_targeting_undone():
    results = backtest_events(logged_by_coin(silver=0.7, gold=0.3), SETTINGS, settings=QUICK)
    assert holds(results["effects"]["email"], GOLD_EFFECT / 2)
    first, *_, last = results["over_time"]
    # No window closes during the first round, so the engine can only toss a coin there.
    assert first["contact_rate"] == pytest.approx(0.5) and holds(first["gain"], (GOLD_EFFECT / 2 - 1) / 2)
    assert holds(last["gain"], (0.9 * (GOLD_EFFECT - 1) - 0.1) / 2)
    assert results["rows"] == CUSTOMERS * (ROUNDS - 1)
    assert results["warnings"] == [
        "1,500 decisions were left out, as their windows were still open at the end."
    ]


def test_stream_needs_propensities_or_a_declared_design():
    events = without("logged_propensity", logged_by_coin())
    with pytest.raises(LogError, match="no declared design"):
        backtest_events(events, SETTINGS, settings=QUICK)
    results = backtest_events(events, SETTINGS, randomized=True, settings=QUICK)
    assert holds(results["effects"]["email"], GOLD_EFFECT / 2) and results["design"] == "randomized"


def test_targeted_stream_that_is_declared_randomised_is_doubted():
    events = logged_by_coin(silver=0.4, gold=0.6)
    results = backtest_events(events, SETTINGS, randomized=True, settings=QUICK)
    assert results["design"] == "doubtful" and "predicted by 'tier'" in results["warnings"][-1]


def test_stream_in_which_no_window_closes_is_refused():
    with pytest.raises(LogError, match="no outcome window closes"):
        backtest_events(logged_by_coin()[:CUSTOMERS], SETTINGS, settings=QUICK)


def test_own_log_scores_the_decisions_as_they_were_made(live):
    results = backtest_json("--state", live.state)
    assert holds(results["effects"]["email"], GOLD_EFFECT / 2)
    assert results["details"]["engine"]["effective_rows"] == results["rows"]
    assert results["segments"]["gold"]["gain"]["low"] > 0 > results["segments"]["silver"]["gain"]["estimate"]


def test_events_joined_to_their_decisions_give_the_effect_of_the_own_log(live):
    files = ("--events", live.input, "--decisions", live.output, "--config", live.config)
    results = backtest_json(*files)
    own = backtest_json("--state", live.state)
    assert results["overlap"]["actions"] == own["overlap"]["actions"]
    assert results["effects"]["email"] == pytest.approx(own["effects"]["email"], abs=0.1)


def test_report_finds_the_profit_that_the_decisions_truly_added(live):
    mailed = [tier(each["customer_id"]) for each in live.decisions() if each["action"] == "email"]
    report = live.ask("report")
    total = report["lift"]["holdout"]["total"]
    assert total["low"] > 0 and holds(total, GOLD_EFFECT * mailed.count("gold") - len(mailed))
    assert report["groups"]["engine"]["contacts"] == len(mailed) and report["sample_ratio_ok"]
    assert report["segments"]["gold"]["lift"]["low"] > 0 and holds(report["segments"]["silver"]["lift"], -1)


def test_report_leads_with_the_headline_and_writes_the_page(live, tmp_path):
    printed = live.command("report", "--html", tmp_path / "lift.html").succeeded().out
    assert printed.startswith("The engine earns more than the holdout")
    assert "By segment" in (tmp_path / "lift.html").read_text()


def report_of(engine):
    return lift_report(engine.partition.tally)


def test_order_inside_several_windows_or_sent_twice_counts_once():
    engine = Engine(SETTINGS | {"outcomes": {"window": "1d"}})
    events = run_by(engine, rounds=3)
    orders = [event for event in events if event["type"] == "outcome"]
    engine.process(orders)
    groups = report_of(engine)["groups"].values()
    assert sum(group["profit"] + group["cost"] for group in groups) == pytest.approx(ORDER * len(orders))


def test_report_names_a_segment_that_is_never_contacted():
    gold_only = {"cost": 1.0, "only_if": [{"feature": "tier", "one_of": ["gold"]}]}
    engine = Engine(SETTINGS | {"actions": {"email": gold_only}})
    run_by(engine, rounds=2)
    assert "Segment 'silver' is seldom contacted" in report_of(engine)["warnings"][0]


def test_report_distrusts_a_stream_that_drops_holdout_customers():
    triggers = [trigger(f"t{who}", str(who), who) for who in range(3000)]
    decisions = Engine(SETTINGS).process(triggers)
    engine = Engine(SETTINGS)
    engine.process(
        each
        for each, made in zip(triggers, decisions, strict=True)
        if made["propensity"] < 1 or each["time"] % 2
    )
    assert lift_page(report_of(engine)).headline.startswith("Do not rely on these figures")


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"rollout": {"shadow": True}}, "shadow mode"), ({"holdout": {"share": 0}}, "no holdout")],
)
def test_report_says_why_it_cannot_measure(change, cause):
    engine = Engine(SETTINGS | change)
    run_by(engine, rounds=1)
    assert cause in lift_page(report_of(engine)).headline


def test_power_gives_customers_and_days():
    options = ("--baseline", 0.05, "--lift", 0.2, "--customers-per-day", 1000)
    planned = orjson.loads(Command("power", *options, "--json").succeeded().out)
    assert planned["days"] == -(-planned["customers"] // 1000)
    assert Command("power", *options).succeeded().out.startswith(f"Enrol {planned['customers']:,} customers")
