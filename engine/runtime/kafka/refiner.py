"""Starts the deployment's refinements. Only the owner of partition 0 does, so there is one job for all."""

import subprocess
import sys
import time
from dataclasses import dataclass

import orjson

from engine.core.config import Config
from engine.core.schedule import Progress
from engine.runtime import logs
from engine.runtime.kafka.control import Control
from engine.runtime.metrics import Monitor

COMMAND = [sys.executable, "-P", "-m", "engine.runtime.kafka.refiner_process"]


@dataclass(frozen=True)
class _Running:
    process: subprocess.Popen[bytes]
    progress: Progress
    started: float


class Refiner:
    """The loop sets `progress` while it holds partition 0, or else None. Another thread calls `turn`."""

    def __init__(self, config: Config, control: Control, monitor: Monitor, start_jobs: bool) -> None:
        self.progress: Progress | None = None
        self._config, self._control, self._monitor, self._start_jobs = config, control, monitor, start_jobs
        self._running: _Running | None = None
        self._counted = control.board.values
        self._next_version = control.history().next_version

    def turn(self) -> None:
        progress = self.progress
        self._count_results(leads=progress is not None)
        if progress is None:
            self.close()
        elif self._running:
            self._poll(self._running)
        elif self._start_jobs:
            self._start_if_due(progress)
        self._monitor.refining.set(self._running is not None)

    def close(self) -> None:
        """Stop the job, if one runs. The next owner of partition 0 finds it still due."""
        if self._running:
            self._running.process.kill()
            self._running.process.communicate()
            self._running = None

    def _count_results(self, leads: bool) -> None:
        """Results are counted off the board, so that those of `liftstream refine` count too."""
        if self._control.board.values is self._counted:
            return
        self._counted = self._control.board.values
        for record in self._control.history().records:
            if record.version >= self._next_version:
                self._next_version = record.version + 1
                if leads:
                    self._monitor.record_refinement(record)
                    reason = record.verdict["reason"]
                    logs.info("refinement_ended", version=record.version, result=record.result, reason=reason)

    def _start_if_due(self, progress: Progress) -> None:
        schedule = self._control.schedule
        cause = schedule.due(self._config.refine, progress, time.time())
        if schedule != self._control.schedule:
            self._control.set_schedule(schedule)
        if cause is None:
            return
        # The config holds secrets, so it goes through a pipe. Its end tells the child that the worker died.
        process = subprocess.Popen(
            [*COMMAND, cause], stdin=subprocess.PIPE, bufsize=0, start_new_session=True
        )
        self._running = _Running(process, progress, time.monotonic())
        assert process.stdin
        process.stdin.write(orjson.dumps(self._config.source, option=orjson.OPT_APPEND_NEWLINE))
        logs.info("refinement_started", cause=cause, learned=progress.learned)

    def _poll(self, running: _Running) -> None:
        if (status := running.process.poll()) is None:
            return
        schedule = self._control.schedule
        schedule.finished(running.progress, time.monotonic() - running.started, status != 0, time.time())
        self._control.set_schedule(schedule)
        self.close()
