"""`liftstream simulate` on the state folder of a real run."""

import random

import pytest

from tests.support.site import Site, campaign_events, trigger
from tests.support.waiting import wait_until

DAY = 86_400
CONFIG = """\
[actions.email]
cost = 1
[outcomes]
window = "12h"
[holdout]
share = 0
"""


def daily_events(customers=500, days=6):
    """Email, sent by a coin's toss, adds 0.4 orders of 20. It earns 7 a send."""
    rng, events = random.Random(1), []
    for day in range(days):
        for who in range(customers):
            action, seconds = rng.choice(["none", "email"]), day * DAY + who
            events.append(trigger(f"t{day}-{who}", who, seconds, logged_action=action, logged_propensity=0.5))
            if rng.random() < 0.1 + 0.4 * (action == "email"):
                events.append(trigger(f"o{day}-{who}", who, seconds + 0.5, value=20, type="outcome"))
    return events


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    import engine.refine.what_if  # noqa: F401  Each command is a fork, and then need not load torch again.

    site = Site(tmp_path_factory.mktemp("simulated"), daily_events(), CONFIG)
    site.run("--no-refine")
    return site


def test_it_compares_policies_under_each_cap_and_changes_nothing(site):
    before = site.ask("status")
    figures = site.ask("simulate", "--horizon", "9.5d", "--cap", "1/36h", "--cap", "0/1d")
    engine = {row["caps"]: row for row in figures["results"] if row["policy"] == "engine"}
    assert figures["simulated"] and figures["horizon_days"] == 9.5
    for caps, sends in {"as configured": 10, "1/36h": 5, "0/1d": 0}.items():
        assert engine[caps]["contacts"] == pytest.approx(sends, abs=0.2)
        assert engine[caps]["profit"] == pytest.approx(7 * sends, rel=0.2)
    assert site.ask("status") == before


def test_its_text_says_that_the_figures_are_simulated(site):
    text = site.command("simulate", "--horizon", "3d").succeeded().out
    assert "Simulated over 3 days" in text and "always email" in text and "Calibration" in text


@pytest.mark.parametrize(
    ("option", "value", "advice"),
    [
        ("--horizon", "90", "a number and a unit"),
        ("--horizon", "0d", "above zero"),
        ("--horizon", "1000d", "shorten it"),
        ("--cap", "2", "such as 2/7d"),
        ("--cap", "two/7d", "such as 2/7d"),
    ],
)
def test_a_bad_option_is_refused_with_advice(site, option, value, advice):
    assert advice in site.command("simulate", option, value).refusal()


@pytest.mark.parametrize(("triggers", "cause"), [(50, "too little data"), (1500, "triggered again")])
def test_a_log_that_cannot_be_simulated_is_refused_with_the_cause(tmp_path, triggers, cause):
    site = Site(tmp_path, campaign_events(triggers))
    site.run("--no-refine")
    assert cause in site.command("simulate").refusal()


def test_it_works_beside_a_running_engine(site):
    with site.start("--follow", "--no-refine"):
        site.append([trigger("later", "newcomer", 6 * DAY)])
        wait_until(lambda: site.decisions()[-1]["trigger_id"] == "later")
        assert site.ask("simulate", "--horizon", "3d")["results"]
