"""Operator commands, on a folder at rest and while its engine runs."""

import re
import struct
import subprocess
import sys
import urllib.request
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.commands import Command
from tests.support.site import CONFIG, START, Site, trigger
from tests.support.waiting import wait_until

PERSON = "customer-0007"


def test_status_shows_decisions_waiting_in_their_windows(tmp_path):
    triggers = [trigger(f"t{n}", f"c{n}", n) for n in range(100)]
    orders = [
        {**event, "type": "outcome", "id": f"o{n}", "time": START + 100} for n, event in enumerate(triggers)
    ]
    site = Site(tmp_path, triggers + orders)
    site.run()
    status = site.ask("status")
    assert (status["open_decisions"], status["learned_decisions"], status["model_version"]) == (100, 0, 0)
    assert START + 3600 <= status["next_window_close"] < START + 3700
    assert re.search(r"open decisions +100\n", Command("status", "--state", site.state).succeeded().out)


def test_explain_gives_the_decision_that_was_sent_while_the_engine_runs(site):
    with site.start("--follow"):
        wait_until(lambda: len(site.decisions()) == 600)
        assert site.ask("status")["running"]
        for decision in (site.decisions()[300], site.decisions()[-1]):
            account = site.ask("explain", decision["trigger_id"])
            assert account["action"] == decision["action"]
            assert account["probabilities"] == pytest.approx(decision["probabilities"], abs=1e-6)
        assert "probabilities" in site.command("explain", "t5").succeeded().out
        assert "no decision is kept" in site.command("explain", "never").refusal()


def test_a_pause_needs_no_restart_and_outlasts_one(tmp_path):
    site = Site(tmp_path)

    def contacts(wave):
        site.append(trigger(f"t{wave}-{n}", f"c{wave}-{n}", wave) for n in range(40))
        wait_until(lambda: len(site.decisions()) == 40 * wave)
        return sum(decision["action"] != "none" for decision in site.decisions()[-40:])

    with site.start("--follow"):
        assert contacts(1)
        site.command("pause").succeeded()
        assert not contacts(2)
    with site.start("--follow"):
        assert not contacts(3) and site.ask("status")["paused"]
        site.command("resume").succeeded()
        assert contacts(4)


@pytest.mark.parametrize("way", ["event", "command", "command while running"])
def test_erasure_leaves_no_byte_of_the_id_and_the_person_is_not_contacted_again(tmp_path, events, way):
    mark = 4.321987
    theirs = [trigger(f"p{n}", PERSON, 9 + 4000 * n, features={"orders": mark}) for n in range(10)]
    broken = [b'{"customer_id": "%s", \n' % name for name in (PERSON.encode(), b"customer-00071")]
    site = Site(tmp_path, [*broken, *sorted(events + theirs, key=lambda event: event["time"])])
    traces = [PERSON.encode() + b"\\", PERSON.encode() + b'"', struct.pack("<f", mark)]
    with site.start("--follow") as worker:
        wait_until(lambda: len(site.decisions()) == 610)
        assert all(trace in site.state_bytes() for trace in traces)
        if way == "event":
            site.append([{"type": "erase", "id": "e1", "customer_id": PERSON, "time": START + 36_000}])
            wait_until(lambda: site.dead_letters()[0]["reason"] == "erased")
        if way != "command while running":
            worker.signal().succeeded()
        if way != "event":
            site.command("erase", PERSON).succeeded()
        assert not any(trace in site.state_bytes() for trace in traces)
    assert "customer-00071" in site.dead_letters()[1]["record"]
    assert "no decision is kept" in site.command("explain", "p1").refusal()
    site.append([trigger("again", PERSON, 200_000)])
    site.run()
    assert site.decisions()[-1]["probabilities"]["none"] == 1


def test_erasing_an_unknown_id_says_so_and_still_opts_it_out(site):
    site.run()
    assert "Erased from" in site.command("erase", PERSON).succeeded().out
    for unknown in (PERSON, "newcomer"):
        assert "check its spelling" in site.command("erase", unknown).succeeded().out
    site.append([trigger("first", "newcomer", 200_000)])
    site.run()
    assert site.decisions()[-1]["probabilities"]["none"] == 1


def test_metrics_agree_with_the_output_and_health_is_served(tmp_path, events):
    config = CONFIG + "[[budgets]]\ndaily = 500\n[holdout]\nshare = 0.3\n[metrics]\nport = 0"
    drifted = trigger("new", "c1", 36_000, features={"coupon": "x", "orders": "n/a", "tier": "one-off"})
    site = Site(tmp_path, [*events, b"broken\n", events[-1], drifted], config)

    def fetch(path):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address + path) as answer:
            return answer.read().decode()

    def total(name, **labels):
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == f"liftstream_{name}" and labels.items() <= s.labels.items()
        )

    with site.start("--follow") as worker:
        address = "http://127.0.0.1:" + wait_until(lambda: re.search(r'"port":(\d+)', worker.err))[1]
        wait_until(lambda: len(site.decisions()) == 601)
        status = site.ask("status")
        wanted = f"liftstream_open_decisions {status['open_decisions']}.0"
        text = wait_until(lambda: wanted in (text := fetch("/metrics")) and text)
        assert fetch("/healthz") == fetch("/readyz") == "ok\n"
    assert not re.search("one-off|customer-0", text)
    sent = Counter(decision["action"] for decision in site.decisions())
    assert {action: total("decisions_total", action=action) for action in sent} == sent
    assert total("spend_total") == pytest.approx(0.1 * sent["email"] + 0.2 * sent["sms"])
    assert total("outcomes_total") == sum(event["type"] == "outcome" for event in events)
    assert total("settled_decisions_total") == 601 - status["open_decisions"]
    assert (total("bad_events_total"), total("duplicate_events_total"), total("budget_limit")) == (1, 1, 500)
    assert total("feature_problems_total", problem="undeclared") == 1
    assert total("holdout_lift", bound="low") < total("holdout_lift", bound="high")
    assert total("group_customers") == len({decision["customer_id"] for decision in site.decisions()})
    assert "customer-" not in text + worker.err


def test_help_check_and_status_import_no_torch_or_econml(site):
    site.run()
    commands = [["--help"], ["status", "--state", site.state], ["check", "--config", site.config, site.input]]
    script = f"""
import sys
from engine.cli.app import app
for arguments in {[list(map(str, command)) for command in commands]}:
    assert not app(arguments, standalone_mode=False)
assert not {{"torch", "econml"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
