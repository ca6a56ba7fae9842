import math
import sys
import tomllib
from dataclasses import replace

import orjson
import pytest

from benchmarks.speed import bare_loops
from benchmarks.speed.bench import Result
from benchmarks.speed.processes import Cost, Site, measure
from benchmarks.speed.workload import STANDARD, capped_config, stream
from engine import Engine
from engine.demo.world import World

WORLD = World(replace(STANDARD, customers=100), seed=0)


def test_the_engine_accepts_all_of_the_standard_work(tmp_path):
    site = Site(tmp_path / "site", capped_config(WORLD))
    engine = Engine(tomllib.loads(site.config.read_text()))
    assert len(engine.process(stream(WORLD, logged_rounds=4))) == len(WORLD)
    assert engine.rejected == []
    assert (len(engine.schema.features), len(engine.schema.actions)) == (20, 4)


@pytest.mark.parametrize("model", bare_loops.MODELS)
def test_each_bare_loop_decides_every_trigger(model, tmp_path):
    if model != "River":
        pytest.importorskip("vowpalwabbit")
    site = Site(tmp_path / "site", capped_config(WORLD), stream(WORLD))
    bare_loops.run(model, site.config, site.events, site.decisions)
    decisions = list(map(orjson.loads, site.decisions.read_bytes().splitlines()))
    assert [each["trigger_id"] for each in decisions] == [f"t{n}" for n in range(len(WORLD))]
    assert len({max(each["probabilities"], key=each["probabilities"].get) for each in decisions}) > 1


def test_a_command_stopped_at_its_limit_is_told_from_one_that_failed():
    assert not measure(sys.executable, "-c", "while True: pass", cpu_limit=1).finished
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        measure(sys.executable, "-c", "1 / 0", cpu_limit=60)


def test_work_that_start_up_drowns_meets_no_target():
    work = Cost(1.0, 0, "").cpu_beyond(Cost(1.2, 0, ""))
    assert math.isnan(work)
    assert Result("Path", "", ratio=work, at_most=1.3).cells()[-1] == ""
    assert Result("Path", "", ratio=1.4, at_most=1.3).cells()[-1] == "at most 1.3: missed"
