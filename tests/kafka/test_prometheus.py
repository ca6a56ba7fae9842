"""A real Prometheus scrapes a real worker, and answers every query of the dashboard and the alerts."""

import json
import math
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

from tests.kafka.shop import orders_for, trigger
from tests.support.broker import free_port
from tests.support.services import missing, require
from tests.support.waiting import wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = DEPLOY / "prometheus/alerts.yml"


def start_prometheus(folder, worker_port, parts):
    settings = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(RULES)],
        "scrape_configs": [
            {"job_name": "shop", "static_configs": [{"targets": [f"127.0.0.1:{worker_port}"]}]}
        ],
    }
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    server = parts.enter_context(subprocess.Popen(["prometheus", *flags, "--log.level=warn"], cwd=folder))
    parts.callback(server.kill)

    def ask(path, **query):
        url = f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(query)}"
        with urllib.request.urlopen(url, timeout=30) as response:
            return json.load(response)["data"]

    def listening():
        try:
            return ask("rules")["groups"]
        except urllib.error.URLError:
            assert server.poll() is None
            return False

    wait_until(listening)
    return ask


@pytest.mark.parametrize("library", ["kafka-python"])
def test_every_dashboard_query_and_alert_rule_finds_a_running_workers_metrics(new_site, tmp_path, parts):
    require("Prometheus", missing("prometheus"))
    tables = {"holdout": {"share": 0.3}, "caps": [{"limit": 1, "per": "1d"}], "budgets": [{"daily": 500}]}
    site = new_site(tables)
    worker = site.start_worker("--no-refine")
    ask = start_prometheus(tmp_path, worker.port, parts)
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    unanswered = {query.replace("$job", "shop").replace("$__rate_interval", "1m") for query in queries}
    numbers = iter(range(0, 10**6, 200))

    def answered(query):
        found = ask("query", query=query)["result"]
        return found and all(math.isfinite(float(series["value"][1])) for series in found)

    def all_answered():
        first = next(numbers)
        triggers = [trigger(f"t{n}", f"c{n % 500}", n) for n in range(first, first + 200)]
        site.send(triggers + orders_for(triggers[::9]))
        unanswered.difference_update([query for query in unanswered if answered(query)])
        print(f"{len(unanswered)} unanswered, such as", next(iter(unanswered), None))
        return not unanswered

    wait_until(all_answered, patience=90, pause=0.5)
    scraped = set(ask("label/__name__/values"))
    assert set(re.findall(r"liftstream_\w+", RULES.read_text())) <= scraped
    wait_until(lambda: {rule["health"] for rule in ask("rules")["groups"][0]["rules"]} == {"ok"})
