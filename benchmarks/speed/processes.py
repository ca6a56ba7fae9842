"""Runs a command and reads what it cost from the kernel."""

import math
import os
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.speed.workload import write_config, write_events
from engine.demo.shop import Event

LIFTSTREAM = Path(sys.executable).with_name("liftstream")
LEAST_WORK = 0.1  # as a share of start-up, which varies by about this much


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float  # user and system, of the process and those that it waited for
    peak_bytes: int
    output: str
    finished: bool = True

    def cpu_beyond(self, start_up: "Cost") -> float:
        """The CPU-seconds of the work itself. NaN, which meets no target, if start-up drowns them."""
        work = self.cpu_seconds - start_up.cpu_seconds
        return work if work > LEAST_WORK * start_up.cpu_seconds else math.nan


@dataclass(frozen=True)
class Pace:
    """CPU-seconds a decision: in steady running, and with the process's start and last snapshot."""

    steady: float
    all_in: float


def measure(*command: object, cpu_limit: int | None = None) -> Cost:
    """A command that reaches `cpu_limit` seconds is stopped there, and is not `finished`."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        if cpu_limit:
            resource.prlimit(process.pid, resource.RLIMIT_CORE, (0, 0))
            resource.prlimit(process.pid, resource.RLIMIT_CPU, (cpu_limit, 2 * cpu_limit))
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output, cpu = log.read(), usage.ru_utime + usage.ru_stime
    stopped = process.returncode == -signal.SIGXCPU
    if process.returncode and not stopped:
        raise RuntimeError(
            f"{' '.join(map(str, command))} ended with {process.returncode}:\n{output[-2000:]}"
        )
    return Cost(cpu, 1024 * usage.ru_maxrss, output, finished=not stopped)


def python(module: str, *arguments: object, cpu_limit: int | None = None) -> Cost:
    return measure(sys.executable, "-m", module, *arguments, cpu_limit=cpu_limit)


class Site:
    """A folder with a config, an input file, an output file and a state, as a user would have."""

    def __init__(self, folder: Path, config: dict[str, Any], events: Iterable[Event] = ()) -> None:
        folder.mkdir()
        self.config = write_config(folder / "config.toml", config)
        self.events = write_events(folder / "events.jsonl", events)
        self.decisions, self.state = folder / "decisions.jsonl", folder / "state"

    def command(self, name: str, *arguments: object) -> Cost:
        return measure(LIFTSTREAM, name, "--config", self.config, "--state", self.state, *arguments)

    def run(self) -> Cost:
        """Decide on whatever was added to the input since the last run."""
        return self.command("run", "--input", self.events, "--output", self.decisions, "--no-refine")

    def pace(self, later: Path) -> Pace:
        """Read these events too: a tenth, then the rest. The difference omits starting and stopping."""
        costs, decisions = [], []
        with later.open("rb") as source:
            for size in (later.stat().st_size // 10, -1):
                lines = source.read(size) + source.readline()
                with self.events.open("ab") as events:
                    events.write(lines)
                costs.append(self.run())
                decisions.append(lines.count(b'"type":"trigger"'))
        short, long = costs
        return Pace(long.cpu_beyond(short) / (decisions[1] - decisions[0]), long.cpu_seconds / decisions[1])
