"""Whole backtests of campaign tables whose true effects are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from engine.evaluate.backtest import LogError, Settings, TableSpec, backtest_page, backtest_table
from tests.evaluate.helpers import backtest, backtest_json, holds

SPEC = TableSpec(action="offer", control="No mail", outcome="bought", randomized=True)
LOGGED = replace(SPEC, randomized=False, propensity="chance")
OPTIONS = ("--action", "offer", "--control", "No mail", "--outcome", "bought")
QUICK = Settings(quick=True)
COST = 0.1


def campaign(rows=6000, effect=0.4, chances=(0.5, 0.5)):
    """Mail moves only the gold half, who also buy more anyway. `chances` of mail are silver's and gold's."""
    random = np.random.default_rng(0)
    gold = random.random(rows) < 0.5
    chance = np.where(gold, chances[1], chances[0])
    mailed = random.random(rows) < chance
    return pd.DataFrame(
        {
            "offer": np.where(mailed, "Mail", "No mail"),
            "bought": random.random(rows) < 0.1 + gold * (0.2 + effect * mailed),
            "tier": np.where(gold, "gold", "silver"),
            "age": random.integers(18, 80, rows),
            "chance": np.where(mailed, chance, 1 - chance),
        }
    )


def quick(table, spec=SPEC, **options):
    return backtest_table(table, spec, costs={"Mail": COST}, settings=QUICK, **options)


def width(entry):
    return entry["high"] - entry["low"]


@pytest.fixture(scope="module")
def results():
    table = campaign()
    table["ours"] = np.where(table["tier"] == "silver", "mail", "")
    return quick(table, replace(SPEC, rule="ours", ignore=["chance"]))


@pytest.fixture
def saved(tmp_path):
    (tmp_path / "campaign.csv").write_text("Spring mailing\n\n" + campaign(2000).to_csv(index=False))
    return tmp_path / "campaign.csv"


def test_effects_are_before_cost_and_policies_after(results):
    assert holds(results["effects"]["Mail"], 0.2)
    assert holds(results["policies"]["always:Mail"], 0.2 - COST)
    assert holds(results["details"]["always:Mail"]["roi"], 1)
    assert holds(results["policies"]["rule"], -COST / 2)
    assert results["warnings"] == []


def test_engine_learns_whom_to_mail_and_beats_mailing_everyone(results):
    gold, silver = (results["segments"][tier]["contact_rate"] for tier in ("gold", "silver"))
    assert gold > 0.9 and silver < 0.2
    assert holds(results["policies"]["engine"], (gold * (0.4 - COST) - silver * COST) / 2)
    assert results["engine_minus"]["always:Mail"]["low"] > 0
    assert results["details"]["engine_frozen"]["rows"] == pytest.approx(1200, abs=200)
    assert results["ranking"]["Mail"]["engine"]["qini"] > 0.15
    assert holds(results["ranking"]["Mail"]["engine"]["lift_at_30"], 0.4)


def test_full_backtest_refines_on_the_way_and_scores_each_part_and_the_forest():
    config = {"refine": {"every_decisions": 2000}}
    results = backtest_table(campaign(), LOGGED, costs={"Mail": COST}, config=config)
    assert results["refinements"]["run"] == 2 and results["refinements"]["model_version"]
    for policy in ("engine", "online_only", "forest_only", "dqn_only", "s_learner", "causal_forest"):
        assert holds(results["policies"][policy], (0.4 - COST) / 2), policy
        assert results["details"][policy]["contact_rate"] == pytest.approx(0.5, abs=0.1), policy


def test_engine_gains_nothing_from_outcomes_that_it_could_only_have_peeked_at():
    table = campaign(effect=0).drop(columns="chance")
    table[[f"noise{number}" for number in range(20)]] = np.random.default_rng(1).random((len(table), 20))
    results = backtest_table(table, SPEC, settings=QUICK)
    assert all(holds(entry, 0) for entry in results["policies"].values())


def test_table_sorted_by_outcome_flatters_nobody():
    table = campaign(effect=0).drop(columns="chance").sort_values(["bought", "offer"])
    assert holds(backtest_table(table, SPEC, settings=QUICK)["policies"]["engine"], 0)


def test_logged_or_estimated_propensities_undo_targeting():
    table = campaign(chances=(0.2, 0.8))
    assert table.groupby("offer")["bought"].mean().diff().abs().max() > 0.35
    assert holds(quick(table, LOGGED)["effects"]["Mail"], 0.2)
    estimated = quick(table, replace(SPEC, randomized=False, estimate_propensities=True, ignore=["chance"]))
    assert holds(estimated["effects"]["Mail"], 0.2)
    assert backtest_page(estimated).headline.startswith("Observational, not proof.")


def test_tiny_propensity_is_clipped_and_a_certain_one_offers_no_contrast():
    table = campaign(3000)
    table.loc[table.index[table["offer"] == "Mail"][:2], "chance"] = [1e-9, 1]
    results = quick(table, LOGGED)
    assert (results["overlap"]["clipped_rows"], results["overlap"]["rows_without_contrast"]) == (1, 1)
    assert holds(results["effects"]["Mail"], 0.2) and width(results["effects"]["Mail"]) < 10


def test_rule_that_picks_an_action_the_log_lacks_gets_no_gain():
    table = campaign(3000).assign(ours=np.where(np.arange(3000) % 10 < 3, "sms", "Mail"))
    results = quick(table, replace(LOGGED, rule="ours"))
    assert results["policies"]["rule"]["estimate"] is None
    assert "30% of the rule's choices are unsupported" in results["warnings"][0]


def test_repeated_customers_count_once_when_named():
    once = campaign(1000).assign(who=lambda table: [f"c{place}" for place in table.index])
    named = replace(LOGGED, customer="who")
    alone, repeated = (quick(table, named)["effects"]["Mail"] for table in (once, pd.concat([once] * 6)))
    assert width(repeated) == pytest.approx(width(alone), rel=0.15)
    assert "pass it as --customer" in quick(pd.concat([once] * 6), LOGGED)["warnings"][0]


@pytest.mark.parametrize("ignore", [(), ("Customer ID",)])
def test_repeated_customers_count_once_when_only_the_columns_name_says_so(ignore):
    repeated = pd.concat([campaign(500).rename_axis("Customer ID").reset_index()] * 4)
    found, named = (
        quick(repeated, replace(LOGGED, **role)) for role in ({"ignore": ignore}, {"customer": "Customer ID"})
    )
    assert found["policies"] == named["policies"]


def test_log_of_a_few_customers_is_refused():
    with pytest.raises(LogError, match="takes 10 customers, and the log has 2"):
        quick(campaign(500), replace(LOGGED, customer="tier"))


@pytest.mark.parametrize("roles", [{"time": "sent"}, {"ignore": ["sent"]}])
def test_engine_cannot_recognise_customers_who_keep_their_action(roles):
    """Mail does nothing. Recognising the keen among the mailed would pass for a gain of 0.25."""
    random, who = np.random.default_rng(0), np.tile(np.arange(150), 30)
    mailed, keen = random.random((2, 150)) < 0.5
    table = pd.DataFrame(
        {
            "offer": np.where(mailed, "Mail", "No mail")[who],
            "bought": keen[who],
            "town": [f"town {number}" for number in who],
            "who": who,
            "sent": pd.date_range("2026-03-01", periods=len(who), freq="2h"),
        }
    )
    results = backtest_table(table, replace(SPEC, customer="who", **roles), settings=QUICK)
    assert holds(results["policies"]["engine"], 0)


def test_second_outcome_does_not_explain_a_small_effect_away():
    table = campaign(3000, effect=0.06).assign(basket=lambda table: table["bought"] * table["age"])
    assert holds(quick(table, LOGGED)["effects"]["Mail"], 0.03)


def test_opens_recorded_after_the_action_do_not_explain_its_effect_away():
    table = campaign().eval("opened = offer == 'Mail' and tier == 'gold' and age < 70").drop(columns="tier")
    results = quick(table, LOGGED)
    assert holds(results["effects"]["Mail"], 0.2) and "'opened' was left out" in results["warnings"][1]


def test_share_that_rose_with_the_season_is_not_taken_for_randomised():
    table = campaign(effect=0, chances=(0.2, 0.8)).sort_values("tier").drop(columns=["tier", "chance"])
    table["sent"] = pd.date_range("2026-03-01", periods=len(table), freq="30min")
    results = quick(table, replace(SPEC, time="sent"))
    assert results["design"] == "doubtful" and "predicted by 'sent'" in results["warnings"][0]
    assert backtest_page(results).tone == "unclear"
    estimated = quick(table, replace(SPEC, time="sent", randomized=False, estimate_propensities=True))
    assert holds(estimated["effects"]["Mail"], 0)


@pytest.mark.parametrize("chances", [(0.6, 0.8), (0.2, 0.4)])
def test_chance_of_mail_given_for_control_rows_too_is_refused(chances):
    table = campaign(2000, chances=chances)
    table["chance"] = np.where(table["tier"] == "gold", chances[1], chances[0])
    with pytest.raises(LogError, match="chance of each row's own action"):
        quick(table, LOGGED)


def test_rule_that_copies_the_logged_action_gets_no_gain():
    results = quick(campaign(2000).eval("ours = offer"), replace(LOGGED, rule="ours"))
    assert results["policies"]["rule"]["estimate"] is None


def test_rules_that_a_table_cannot_answer_do_not_silence_the_engine():
    config = {
        "actions": {"Mail": {"requires_consent": True}},
        "quiet_hours": [{"start": "21:00", "end": "08:00"}],
        "budgets": [{"daily": 5}],
    }
    assert quick(campaign(1000), LOGGED, config=config) == quick(campaign(1000), LOGGED)


@pytest.mark.parametrize(("window", "learns"), [("1h", True), ("30d", False)])
def test_timed_rows_teach_the_engine_only_once_their_window_closes(window, learns):
    table = campaign(4000).assign(sent=pd.date_range("2026-03-01", periods=4000, freq="5min"))
    results = quick(table, replace(LOGGED, time="sent"), config={"outcomes": {"window": window}})
    assert holds(results["effects"]["Mail"], 0.2)
    assert (results["segments"]["gold"]["contact_rate"] > 0.9) == learns
    assert any("before any outcome window had closed" in each for each in results["warnings"]) != learns


def test_margin_and_discount_come_off_the_gain():
    table = campaign().assign(bought=lambda table: 50.0 * table["bought"])
    config = {"actions": {"mail": {"discount": 0.1}}}
    results = backtest_table(table, LOGGED, margin=0.4, config=config, settings=QUICK)
    assert holds(results["effects"]["Mail"], 10)
    assert holds(results["policies"]["always:Mail"], 0.4 * 10 - 0.1 * 50 * 0.4)


def test_cost_of_an_unknown_action_is_refused():
    with pytest.raises(LogError, match=r"'Mial'.*\['Mail'\]"):
        backtest_table(campaign(500), LOGGED, costs={"Mial": 1})


def test_action_that_the_config_spells_otherwise_is_not_taken_as_free():
    with pytest.raises(LogError, match="no price for the table's action 'Mail'"):
        backtest_table(campaign(500), LOGGED, config={"actions": {"email": {"cost": 1}}})


def test_command_prints_what_python_gives_and_writes_the_page(saved):
    page = saved.with_suffix(".html")
    options = (*OPTIONS, "--propensity", "chance", "--cost", f"Mail={COST}")
    printed = backtest_json(saved, *options, "--html", page)
    assert printed == quick(campaign(2000), LOGGED) | {"source": "campaign.csv"}
    assert "The engine gains" in page.read_text()


def test_page_that_cannot_be_written_does_not_cost_the_results(saved):
    ended = backtest(saved, *OPTIONS, "--randomized", "--quick", "--html", saved / "page.html")
    assert ended.exit_code == 1 and "cannot write" in ended.stderr and "Gain of each policy" in ended.stdout


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (OPTIONS, "declare how actions were assigned"),
        ((*OPTIONS[:4], "--randomized"), "add --outcome"),
        ((*OPTIONS, "--randomized", "--cost", "Mail"), "such as email=0.05"),
        ((*OPTIONS, "--randomized", "--margin", "40"), "margin"),
        ((*OPTIONS, "--randomized", "--ignore", "agee"), "did you mean 'age'"),
        ((*OPTIONS, "--randomized", "--segment", "bought"), "--outcome and --segment name the same column"),
        ((*OPTIONS, "--randomized", "--events", "events.jsonl"), "name one log"),
    ],
)
def test_command_refuses_in_one_line(saved, options, cause):
    ended = backtest(saved, *options)
    (line,) = ended.stderr.splitlines()
    assert ended.exit_code == 1 and cause in line
