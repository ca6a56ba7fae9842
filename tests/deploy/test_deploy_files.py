"""The files in deploy/ that can be checked without a worker."""

import re
import subprocess
from pathlib import Path

from engine.runtime.config_file import read_config
from tests.support.services import missing, require

ROOT = Path(__file__).parents[2]
ALERTS = re.findall(r"- alert: (\w+)", (ROOT / "deploy/prometheus/alerts.yml").read_text())
CASES = Path(__file__).with_name("alerts_test.yml")


def test_promtool_accepts_the_config_and_each_alert_fires_only_when_it_should():
    require("Prometheus", missing("promtool"))
    for arguments in (
        ["check", "config", ROOT / "deploy/prometheus/prometheus.yml"],
        ["test", "rules", CASES],
    ):
        checked = subprocess.run(["promtool", *arguments], capture_output=True, text=True, check=False)
        assert checked.returncode == 0, checked.stdout + checked.stderr


def test_each_alert_has_a_promtool_case_and_a_runbook_entry():
    assert set(re.findall(r"alertname: (\w+)", CASES.read_text())) == set(ALERTS)
    assert re.findall(r"^## (Liftstream\w+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE) == ALERTS


def test_the_shipped_config_loads_with_the_variables_that_the_manifests_set(monkeypatch):
    monkeypatch.setenv("KAFKA_SERVERS", "kafka:9092")
    monkeypatch.setenv("LIFTSTREAM_SALT", "pepper")
    config = read_config(ROOT / "deploy/liftstream.toml")
    assert (config.kafka.bootstrap_servers, config.customers.salt) == ("kafka:9092", "pepper")
