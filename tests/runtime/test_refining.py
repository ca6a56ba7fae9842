"""Refinement jobs under a run and by hand. Most use the quickest real job, as each is a new process."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from engine.runtime.folder.refiner import FARTHEST_CHECKS, next_check
from tests.support.crashes import small_batches
from tests.support.site import CONFIG, Site, campaign_events, trigger
from tests.support.waiting import wait_until

EVENTS = campaign_events(3000)
QUICK = CONFIG + "[refine]\nevery_decisions = 2000\nforest = false\ndynamics = false\ndqn = false\n"


def job_pid(command) -> int:
    return int(
        wait_until(lambda: re.search(r'"refinement_started".*"pid":(\d+)', command.err), pause=0.01)[1]
    )


def has_ended(pid: int) -> bool:
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return not state.strip() or state.startswith("Z")


@pytest.fixture(scope="module")
def refined(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("refined"), EVENTS, QUICK)
    site.run()
    assert site.decisions()[0]["model_version"] == 0 and site.decisions()[-1]["model_version"] == 1
    return site


def test_checks_fall_on_the_same_positions_from_wherever_they_are_sought():
    checks = [0]
    while checks[-1] < 300_000:
        checks.append(next_check(checks[-1]))
        assert {next_check(checks[-2] + 1), next_check(checks[-1] - 1)} == {checks[-1]}
    assert checks[-1] - checks[-2] == FARTHEST_CHECKS


def test_a_run_killed_in_its_job_and_cut_otherwise_adopts_the_bundle_at_the_same_record(tmp_path, refined):
    site = Site(tmp_path, EVENTS[:1000], QUICK)
    site.run()
    site.append(EVENTS[1000:])
    with site.start(prepare=small_batches(97)) as worker:
        job = job_pid(worker)
    wait_until(lambda: has_ended(job))
    with site.start("--follow", prepare=small_batches(61)):
        wait_until(lambda: len(site.decisions()) == 3000)
    assert site.run() == refined.output.read_bytes()
    assert [model["result"] for model in site.ask("models")["models"]] == ["promoted"]


def test_a_rollback_and_an_unpin_reach_a_running_engine(tmp_path, refined):
    shutil.copytree(refined.folder, tmp_path, dirs_exist_ok=True)
    site = Site(tmp_path, config=QUICK)

    def version_served(name):
        site.append([trigger(name, name, 30_000)])
        wait_until(lambda: site.decisions()[-1]["trigger_id"] == name)
        return site.decisions()[-1]["model_version"]

    with site.start("--follow"):
        assert version_served("first") == 1
        assert "* 0" in site.command("models", "--rollback").succeeded().out
        assert version_served("second") == 0
        assert "nothing to roll back" in site.command("models", "--rollback").refusal()
        assert "choose one of 0, 1" in site.command("models", "--pin", 5).refusal()
    with site.start("--follow"):
        assert version_served("third") == 0
        site.command("models", "--unpin").succeeded()
        assert version_served("fourth") == 1


def test_live_a_new_bundle_is_taken_up_and_outlasts_a_kill(tmp_path, refined):
    shutil.copytree(refined.folder, tmp_path, dirs_exist_ok=True)
    site = Site(tmp_path, config=QUICK)
    site.command("models", "--rollback").succeeded()
    with site.start("--live", "--follow", "--no-refine") as worker:
        wait_until(lambda: '"model_adopted","version":0' in worker.err)
        site.command("models", "--unpin").succeeded()
        wait_until(lambda: '"model_adopted","version":1' in worker.err)
    site.append([trigger("after", "c1", 30_000)])
    assert "model_adopted" not in site.start("--no-refine").succeeded().err
    assert site.decisions()[-1]["model_version"] == 1


def test_live_decisions_go_on_beside_a_job_and_a_killed_job_changes_nothing(tmp_path):
    config = QUICK + '[rollout]\nmax_trigger_age = "3650d"'
    during, after = (trigger(name, name, 30_000, features={"tier": "gold"}) for name in ("during", "after"))
    site = Site(tmp_path / "killed", EVENTS, config)
    with site.start("--live", "--follow") as worker:
        job = job_pid(worker)
        os.kill(job, signal.SIGSTOP)
        try:
            site.append([during])
            wait_until(lambda: len(site.decisions()) == 3001)
            assert "already running" in site.command("refine").refusal()
        finally:
            os.kill(job, signal.SIGKILL)
        (record,) = wait_until(lambda: site.ask("models")["models"])
        assert record["result"] == "failed" and "killed by signal 9" in record["verdict"]["reason"]
        site.append([after])
        wait_until(lambda: len(site.decisions()) == 3002)
        worker.signal().succeeded()
    undisturbed = Site(tmp_path / "undisturbed", [*EVENTS, during, after], config)
    assert site.output.read_bytes() == undisturbed.run("--live", "--no-refine")


def test_a_job_that_lacks_data_changes_nothing_and_says_why(tmp_path):
    site = Site(tmp_path, EVENTS[:20], QUICK)
    site.run()
    assert re.search(r"result +refused\nreason +\w", site.command("refine").succeeded().out)
    assert site.ask("models")["serving"] == 0


def test_a_campaign_table_makes_the_first_decision_an_informed_one(tmp_path):
    rows = [
        f"{offer},{tier},{20 * ((offer == 'Email' and tier == 'gold' and n % 2) or n % 19 == 0)}"
        for n in range(500)
        for offer in ("no mail", "Email", "SMS")
        for tier in ("gold", "silver")
    ]
    (tmp_path / "past.csv").write_text("\n".join(["offer,Tier,revenue", *rows]))
    site = Site(
        tmp_path, [trigger(tier, tier, 0, features={"tier": tier}) for tier in ("gold", "silver")], QUICK
    )
    table = "--table past.csv --action offer --outcome revenue --randomized"
    # A process of its own: Polars' threads do not survive a fork.
    command = [Path(sys.executable).with_name("liftstream"), "refine", *table.split(), "--control", "no mail"]
    command += ["--config", site.config, "--state", site.state]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert "learned already" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert site.ask("status")["learned_decisions"] == 3000
    site.run()
    gold, silver = (decision["uplift"]["email"] for decision in site.decisions())
    assert (gold, silver) == pytest.approx((9.5, 0), abs=2)
