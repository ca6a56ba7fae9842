"""However a run is cut, killed or fed, its output is that of an unbroken run."""

import gzip
import os
import shutil
import signal
import subprocess
import time
from itertools import count

import pytest

from engine import Engine
from engine.runtime.config_file import read_config
from tests.support.crashes import killed_at, killed_mid_line, later_by, small_batches
from tests.support.site import CONFIG, START, Site, as_lines, read_lines, trigger
from tests.support.waiting import wait_until


def test_a_file_gets_the_decisions_that_the_library_makes(site, events):
    site.run()
    assert site.decisions() == Engine(read_config(site.config)).process(events)


def test_batch_cuts_change_nothing(site, unbroken):
    assert site.run(prepare=small_batches(7)) == unbroken


def test_a_kill_at_any_commit_or_write_loses_and_repeats_nothing(tmp_path, events):
    stream = [*events[:60], b"broken\n", *events[60:100]]
    expected = Site(tmp_path / "unbroken", stream).run()
    for point in count():
        site = Site(tmp_path / str(point), stream)
        if site.start(prepare=killed_at(point, batch_records=50)).wait().code == 0:
            break
        # Recovery is killed as well.
        site.start(prepare=killed_at(point % 7, batch_records=70)).wait()
        assert site.run() == expected
        assert [letter["line"] for letter in site.dead_letters()] == [61]
    assert point > 15


def test_appended_lines_are_decided_even_when_cut_mid_line(tmp_path, events, unbroken):
    content = as_lines(events)
    line_end = content.index(b"\n", 50_000)
    site, done = Site(tmp_path), 0
    for cut in (0, 20_000, line_end, len(content), len(content)):
        site.append([content[done:cut]])
        output, done = site.run(), cut
    assert output == unbroken and not site.dead_letters()


def test_a_moved_deployment_resumes(tmp_path, events, unbroken):
    Site(tmp_path / "old", events[:300]).run()
    shutil.move(tmp_path / "old", tmp_path / "new")
    moved = Site(tmp_path / "new", events[300:]).start().succeeded()
    assert '"from_line":301' in moved.err
    assert (tmp_path / "new" / "decisions.jsonl").read_bytes() == unbroken


def test_each_day_may_have_its_own_file_or_reuse_the_name(tmp_path, events, unbroken):
    site = Site(tmp_path, events[:200])
    site.run()
    site.input.write_bytes(as_lines(events[200:400]))
    site.run()
    site.input = tmp_path / "third.jsonl.gz"
    site.input.write_bytes(gzip.compress(as_lines(events[400:])))
    assert site.run() == unbroken


def test_a_file_edited_where_it_was_already_read_is_refused(site, events):
    before = site.run()
    site.input.write_bytes(as_lines([*events[:5], *events[6:]]))
    assert "was changed within" in site.start().refusal()
    assert site.output.read_bytes() == before


def through_a_pipe(site, events, **options):
    site.input.write_bytes(as_lines(events))
    with subprocess.Popen(["cat", site.input], stdout=subprocess.PIPE) as feeder:
        return site.command("run", "--output", site.output, stdin=feeder.stdout.fileno(), **options).wait()


def test_a_pipe_that_repeats_itself_after_a_kill_resumes(site, events, unbroken):
    assert through_a_pipe(site, events, prepare=killed_at(12, batch_records=100)).code == -signal.SIGKILL
    assert '"from_line":1}' not in through_a_pipe(site, events).succeeded().err
    assert site.output.read_bytes() == unbroken


def test_a_pipe_that_only_begins_the_same_loses_nothing(site, events, unbroken):
    through_a_pipe(site, events[:300]).succeeded()
    through_a_pipe(site, [events[0], *events[300:400]]).succeeded()
    through_a_pipe(site, events[400:]).succeeded()
    assert site.output.read_bytes() == unbroken


def test_decisions_in_doubt_on_standard_output_are_set_aside_and_never_repeated(tmp_path, events, unbroken):
    expected, doubts = set(unbroken.decode().splitlines()[:20]), 0
    for point in range(6, 16):
        site = Site(tmp_path / str(point), events[:40])
        killed = site.command("run", "--input", site.input, prepare=killed_at(point, batch_records=10)).wait()
        rest = site.command("run", "--input", site.input).succeeded()
        sent = killed.out.split("\n")[:-1] + rest.out.splitlines()
        doubtful = []
        if "decisions_unconfirmed" in rest.err:
            doubtful, doubts = (site.state / "unconfirmed.jsonl").read_text().splitlines(), doubts + 1
        assert len(sent) == len(set(sent)) and expected <= {*sent, *doubtful}
    assert doubts


@pytest.mark.parametrize("output", ["file", "pipe"])
@pytest.mark.parametrize(
    ("delay", "paused", "held_back"), [(0, False, False), (600, False, True), (0, True, True)]
)
def test_live_decisions_are_not_sent_long_after_a_crash_or_in_a_pause(
    tmp_path, output, delay, paused, held_back
):
    names = [f"t{n}" for n in range(9)]
    site = Site(tmp_path, [trigger(name, name, time.time() - START) for name in names])
    if output == "file":
        site.start("--live", prepare=killed_mid_line(3)).wait()
    else:
        reading, writing = os.pipe()
        os.close(reading)
        site.command("run", "--live", "--input", site.input, stdout=writing).refusal()
        os.close(writing)
    if paused:
        site.command("pause").succeeded()
    for _ in range(2):
        site.run("--live", prepare=later_by(delay))
    sent = (3 if output == "file" else 0) if held_back else 9
    assert [decision["trigger_id"] for decision in site.decisions()] == names[:sent]
    assert [decision["trigger_id"] for decision in read_lines(site.state / "unconfirmed.jsonl")] == names[
        sent:
    ]


def test_a_followed_file_is_read_as_it_grows_and_after_it_is_rotated(tmp_path, events, unbroken):
    site = Site(tmp_path, events[:200])
    with site.start("--follow") as worker:
        wait_until(site.decisions)
        site.append(events[200:400])
        site.input.rename(tmp_path / "yesterday.jsonl")
        site.append(events[400:])
        wait_until(lambda: len(site.decisions()) == 600)
        assert worker.signal().code == 0
    assert site.output.read_bytes() == unbroken


def test_a_trigger_on_an_open_pipe_is_answered_at_once_and_live_a_stale_one_gets_none(site):
    reading, writing = os.pipe()
    with site.command("run", "--live", stdin=reading) as worker:
        os.write(writing, as_lines([trigger("old", "c1", -1e8)]))
        assert '"probabilities":{"none":1.0' in wait_until(lambda: worker.out)
        os.close(writing)
        worker.succeeded()
    os.close(reading)


@pytest.mark.parametrize("batch_records", [13, 8192])
def test_two_inputs_are_merged_by_time_whatever_the_batches(tmp_path, events, batch_records):
    def run(folder, **options):
        site = Site(tmp_path / folder, [event for event in events if event["type"] == "trigger"])
        orders = site.folder / "orders.jsonl"
        orders.write_bytes(as_lines(event for event in events if event["type"] == "outcome"))
        site.start("--input", orders, **options).wait()
        return site.run("--input", orders), site.ask("status")["learned_decisions"]

    output, learned = run("unbroken")
    assert run("killed", prepare=killed_at(14, batch_records)) == (output, learned) and learned > 500


def test_a_silent_outcome_input_holds_windows_open(tmp_path, events):
    site = Site(tmp_path, [event for event in events if event["type"] == "trigger"])
    (tmp_path / "orders.jsonl").touch()
    assert "windows_held_open" in site.start("--input", tmp_path / "orders.jsonl").succeeded().err
    assert site.ask("status")["learned_decisions"] == 0


def test_records_without_ids_are_decided_once_across_runs(tmp_path):
    config = (
        CONFIG + '[mapping]\nname = "what"\nfields = { customer_id = "who" }\nevents = { cart = "trigger" }'
    )
    record = {"what": "cart", "who": "c1", "time": 1_772_000_000}
    site = Site(tmp_path, [record] * 2, config)
    site.run()
    site.append([record])
    site.run()
    assert [decision["trigger_id"] for decision in read_lines(site.output)] == ["@1:1", "@1:2", "@1:3"]


@pytest.mark.parametrize("killed", [False, True])
def test_a_changed_config_keeps_what_was_learned_and_the_running_caps(tmp_path, events, killed):
    config = CONFIG.replace('limit = 3\nper = "1d"', 'limit = 1\nper = "30d"')
    site = Site(tmp_path, events[:400], config)
    with site.start("--follow") as worker:
        wanted = sum(event["type"] == "trigger" for event in events[:400])
        wait_until(lambda: len(site.decisions()) == wanted)
        worker.signal(signal.SIGKILL if killed else signal.SIGTERM)
    learned = site.ask("status")["learned_decisions"]
    site.config.write_text(
        config.replace("[actions.email]", '[actions.push]\n[actions.mail]\nrenamed_from = "email"').replace(
            'orders = "number"', 'age = "number"'
        )
    )
    site.run()
    assert site.ask("status")["learned_decisions"] == learned > 0
    site.append(events[400:])
    site.run()
    contacted = [decision["customer_id"] for decision in site.decisions() if decision["action"] != "none"]
    assert len(contacted) == len(set(contacted)) > 100
    assert list(site.decisions()[-1]["probabilities"]) == ["none", "push", "mail", "sms"]
