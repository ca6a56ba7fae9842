"""`init` drafts a config that `check` and `run` accept."""

import json
import re
import tomllib
from pathlib import Path

import pytest

from tests.support.commands import Command
from tests.support.site import CONFIG, Site, shop_events, trigger

OWN_SHAPE = [
    record
    for n in range(60)
    for record in (
        {
            "event": "cart left",
            "user": f"u{n}",
            "ts": n,
            "data": {"size": n % 7, "email": f"{n}@example.com"},
        },
        {"event": "purchase", "user": f"u{n}", "ts": n, "data": {"amount": 9.5}},
    )
]
TRACK = {"type": "track", "messageId": "m1", "userId": "u1", "timestamp": "2026-03-01T09:00:00Z"}
SEGMENT = {"batch": [{**TRACK, "event": "Cart Viewed", "properties": {"plan": "pro"}}]}


@pytest.mark.parametrize(
    ("sample", "options", "features", "decisions"),
    [
        (shop_events(50), [], {"orders": "number", "tier": "category"}, 50),
        (OWN_SHAPE, ["--time-unit", "h"], {"size": "number"}, 60),
        ([SEGMENT], ["--trigger", "Cart Viewed"], {"plan": "category"}, 1),
    ],
    ids=["ours", "theirs", "segment"],
)
def test_a_drafted_config_runs_its_sample(tmp_path, sample, options, features, decisions):
    site = Site(tmp_path, sample)
    site.config.write_text(Command("init", site.input, *options).succeeded().out)
    assert tomllib.loads(site.config.read_text())["features"] == features
    Command("check", "--config", site.config, site.input).succeeded()
    assert sorted(tmp_path.iterdir()) == [site.config, site.input]
    site.run()
    assert len(site.decisions()) == decisions


def test_init_neither_guesses_a_time_unit_nor_overwrites_a_file(tmp_path):
    site = Site(tmp_path, OWN_SHAPE)
    assert "--time-unit" in Command("init", site.input).refusal()
    assert "exists" in Command("init", site.input, "--time-unit", "h", "--output", site.config).refusal()


def test_version_names_the_release():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert Command("--version").succeeded().out == f"liftstream {project['version']}\n"


def test_an_indented_sample_is_read_with_a_note(tmp_path):
    site = Site(tmp_path, [json.dumps(SEGMENT, indent=2).encode()])
    site.config.write_text(Command("init", site.input).succeeded().out)
    assert "one record a line" in Command("check", "--config", site.config, site.input).succeeded().out


def test_check_names_the_first_bad_line_and_the_features_that_do_not_match(tmp_path):
    site = Site(tmp_path, [trigger("t1", "c1", 0, features={"Tier": "gold", "orders": 1}), b"\n", {"id": 1}])
    checked = Command("check", "--config", site.config, site.input)
    assert "events.jsonl line 3" in checked.refusal()
    assert "no event has: tier" in checked.out and "ignored: Tier" in checked.out


def test_check_and_run_count_the_events_that_are_dropped_without_a_dead_letter(tmp_path):
    mapping = '[mapping]\npreset = "segment"\nevents = { "Cart Viewed" = "trigger" }'
    site = Site(
        tmp_path, [SEGMENT, SEGMENT, b"\n", SEGMENT, {**TRACK, "event": "Signed In"}], CONFIG + mapping
    )
    account = Command("check", "--config", site.config, site.input).succeeded().out
    assert re.search(r"ignored +1\n", account) and "would be dropped: 2" in account
    assert '"duplicates":2' in site.start().succeeded().err


def test_check_names_an_opt_out_whose_channel_matches_no_action(tmp_path):
    leavers = [trigger(name, "c1", 0, type="unsubscribe", channel=name) for name in ("e-mail", "Email")]
    site = Site(tmp_path, leavers, '[actions.offer]\nchannel = "email"')
    assert "does not name: e-mail\n" in Command("check", "--config", site.config, site.input).succeeded().out
