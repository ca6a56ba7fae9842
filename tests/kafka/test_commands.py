"""The operator's commands, as typed, on a deployment of several partitions."""

import json
from contextlib import closing

import pytest
from typer.testing import CliRunner

from engine.cli.app import app
from engine.runtime import logs
from engine.runtime.kafka import erasure
from tests.kafka.shop import START, orders_for, visits
from tests.support.waiting import wait_until


@pytest.fixture
def library():
    return "kafka-python"


@pytest.fixture
def command(monkeypatch):
    """In this process, which spares each command a start-up, and leaving its logging alone."""
    monkeypatch.setattr(logs, "configure_logs", lambda: None)
    return lambda site, *words: CliRunner().invoke(app, [*words, "--config", str(site.config_path)])


def test_topics_creates_what_is_missing_and_refuses_a_state_topic_that_would_expire(new_site, command):
    site = new_site(partitions=2)
    kafka = site.config.source["kafka"]
    site.configure(kafka=kafka | {"group": f"{site.name}.new"})
    checked = command(site, "topics", "--check")
    assert checked.exit_code == 1
    assert [line.split()[1] for line in checked.stdout.splitlines()] == ["ok"] * 2 + ["missing"] * 5
    assert "run `liftstream topics`" in command(site, "status").stderr
    assert command(site, "topics").exit_code == command(site, "topics", "--check").exit_code == 0
    assert site.client.partition_counts()[f"{site.name}.new.state"] == 2

    site.client.create_topic(f"{site.name}.careless.state", 2, 1, {})
    site.configure(kafka=kafka | {"group": f"{site.name}.careless"})
    wait_until(lambda: "which would lose state" in command(site, "topics", "--check").stderr)


def test_status_explain_report_pause_and_erase_cover_every_partition_with_no_worker_running(
    new_site, start, command, monkeypatch
):
    monkeypatch.setattr(erasure, "OWNER_PATIENCE_SECONDS", 0)
    holdout = {"holdout": {"share": 0.3}}
    site, triggers = new_site(holdout, partitions=3), visits(300)
    site.send(sorted(triggers + orders_for(triggers[::3]), key=lambda event: event["time"]))
    site.beat(START + 500)
    with closing(start(site)) as owner:
        owner.until(site.drained)

    def answer(*arguments):
        return json.loads(command(site, *arguments, "--json").stdout)

    status = answer("status")
    assert (status["customers"], status["learned_decisions"], status["paused"]) == (300, 300, False)
    decision = next(decision for decision in site.read("decisions") if decision["trigger_id"] == "t6")
    assert answer("explain", "t6")["action"] == decision["action"]
    groups = answer("report")["groups"].values()
    assert sum(group["customers"] for group in groups) == 300
    assert sum(group["profit"] + group["cost"] for group in groups) == pytest.approx(100 * 10.0)
    erased = command(site, "erase", "c6")
    assert command(site, "pause").exit_code == erased.exit_code == 0 and "Erased from" in erased.stdout
    assert answer("status")["paused"]
    assert command(site, "explain", "t6").exit_code == 1
    assert answer("explain", "t7")["trigger_id"] == "t7"
