"""Each ordinary mishap ends in one clear line, and a later run completes the output."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from engine.runtime.config_file import read_config
from tests.support.commands import Command
from tests.support.crashes import files_limited_to, small_batches
from tests.support.site import CONFIG, Site, as_lines, trigger
from tests.support.waiting import wait_until


def test_bad_records_become_dead_letters_with_their_lines_and_the_rest_go_on(tmp_path):
    bad = [b'{"a": "\xff"}\n', b"null\n", b"[]\n", b"x" * (3 << 20) + b"\n", {"type": "trigger"}]
    site = Site(tmp_path, [trigger("t1", "c1", 0), b"\r\n", *bad, trigger("t2", "c2", 1)])
    assert '"dead_letters":5' in site.start().succeeded().err
    site.run()
    assert [decision["trigger_id"] for decision in site.decisions()] == ["t1", "t2"]
    assert [letter["line"] for letter in site.dead_letters()] == [3, 4, 5, 6, 7]
    assert all(letter["reason"] for letter in site.dead_letters())


TWO = [trigger("t1", "c1", 0), trigger("t2", "c2", 1)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"id,time\nt1,5\n", "not valid JSON"),
        (as_lines(TWO).replace(b"\n", b"\r"), "carriage return"),
        (as_lines(TWO).decode().encode("utf-16"), "UTF-8"),
        (json.dumps(TWO).encode(), "must be a JSON object"),
        (json.dumps(TWO, indent=2).encode(), "one record a line"),
    ],
    ids=["table", "old Mac", "PowerShell", "array", "indented"],
)
def test_a_first_run_that_can_use_no_record_fails_and_names_the_cause(tmp_path, content, cause):
    assert cause in Site(tmp_path, [content]).start().refusal()


def test_a_second_run_on_the_same_state_is_refused(site):
    with site.start("--follow"):
        wait_until(site.decisions)
        assert "in use by another process" in site.start().refusal()


def cut_in_half(database):
    os.truncate(database, database.stat().st_size // 2)


def flip_a_bit_in_the_snapshot(database):
    content = bytearray(database.read_bytes())
    with closing(sqlite3.connect(database)) as connection:
        (data,) = connection.execute("SELECT data FROM blobs WHERE name = 'partition'").fetchone()
    at = -1
    while (at := content.find(data[:64], at + 1)) >= 0:
        content[at + 20] ^= 1
    database.write_bytes(content)


def mark_as_newer(database):
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (cut_in_half, "damaged"),
        (flip_a_bit_in_the_snapshot, "damaged"),
        (lambda database: database.write_bytes(b""), "damaged"),
        (lambda database: database.unlink(), "damaged"),
        (mark_as_newer, "upgrade"),
    ],
)
def test_a_damaged_or_newer_state_is_never_a_cold_start(site, harm, cause):
    before = site.run()
    harm(site.state / "state.sqlite")
    assert cause in site.start().refusal()
    assert site.output.read_bytes() == before


def test_a_state_folder_is_not_silently_dropped_for_kafka(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as no_broker:
        kafka = f'[kafka]\nbootstrap_servers = "127.0.0.1:{no_broker.getsockname()[1]}"\ntimeout = "2s"'
        assert "--state" in Site(tmp_path, config=CONFIG + kafka).command("run").refusal()


def test_a_followed_file_is_never_a_replay_by_oversight(site):
    assert "give --live" in site.command("run", "--input", site.input, "--follow").refusal()


def test_another_salt_is_refused(site, monkeypatch):
    monkeypatch.setenv("LIFTSTREAM_SALT", "pepper")
    site.run()
    assert b"pepper" not in site.state_bytes()
    monkeypatch.delenv("LIFTSTREAM_SALT")
    assert "salt" in site.start().refusal()
    assert "request is stored" in site.command("erase", "customer-0001").refusal()


def test_a_lost_state_does_not_double_the_output(site):
    before = site.run()
    shutil.rmtree(site.state)
    assert "could repeat" in site.start().refusal()
    assert site.output.read_bytes() == before


def test_a_full_state_disk_loses_nothing(site, unbroken):
    assert "disk is full" in site.start(prepare=files_limited_to(3 << 20, batch_records=20)).refusal()
    assert 0 < len(site.decisions()) < 600 and site.run() == unbroken


def test_a_full_output_disk_loses_nothing(site, unbroken):
    full = site.command("run", "--input", site.input, "--output", "/dev/full")
    assert "/dev/full: No space left" in full.refusal()
    assert site.run() == unbroken


def test_a_read_only_state_folder_is_named(site, unbroken):
    def as_an_ordinary_user():
        os.chdir(site.folder)
        # That user may not be allowed to read Python's own modules, so this loads those still needed.
        read_config(site.config)
        if os.getuid() == 0:
            os.setuid(65534)

    site.state.mkdir(mode=0o555)
    site.folder.chmod(0o755)
    arguments = ("--config", site.config.name, "--input", site.input.name, "--state", "state")
    assert "cannot write to the state" in Command("run", *arguments, prepare=as_an_ordinary_user).refusal()
    site.state.chmod(0o700)
    assert site.run() == unbroken


def test_after_a_closed_pipe_the_next_run_sends_what_never_entered_it(site, unbroken):
    reading, writing = os.pipe()
    os.close(reading)
    assert "closed its pipe" in site.command("run", "--input", site.input, stdout=writing).refusal()
    os.close(writing)
    assert site.run() == unbroken


def test_a_closed_output_is_refused_before_anything_is_decided(site):
    command = [Path(sys.executable).with_name("liftstream"), "run", "--config", site.config]
    command += ["--input", site.input, "--state", site.state]
    ended = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *command], capture_output=True, text=True)
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 1 and "standard output is closed" in line and not site.state.exists()


def test_ctrl_c_loses_nothing(site, unbroken):
    with site.start("--follow", prepare=small_batches(2)) as worker:
        wait_until(site.decisions)
        assert "interrupted" in worker.signal(signal.SIGINT).refusal() and worker.code == 130
    assert site.run() == unbroken


def test_mistakes_in_paths_are_named_and_harm_nothing(site, events):
    assert "No such file" in site.command("run", "--input", site.folder / "absent").refusal()
    assert "twice" in site.start("--input", site.input).refusal()
    assert "both" in site.command("run", "--input", site.input, "--output", site.input).refusal()
    assert "to retry a record" in site.start("--input", site.state / "dead-letters.jsonl").refusal()
    assert "holds no state" in site.command("status").refusal()
    assert site.input.read_bytes() == as_lines(events) and not site.state.exists()
