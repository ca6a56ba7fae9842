"""Starts a state folder's refinement jobs, one at a time, and publishes what they find."""

import time
from dataclasses import asdict
from typing import TYPE_CHECKING, BinaryIO

from engine.core.schedule import Progress, Schedule
from engine.runtime import logs
from engine.runtime.folder.locks import take_lock
from engine.runtime.folder.state import State
from engine.runtime.folder.store import Store
from engine.runtime.jobs import Job, ModelRecord, job_request

if TYPE_CHECKING:
    from engine.runtime.control import Rows

CLOSEST_CHECKS = 256
FARTHEST_CHECKS = 8192


def next_check(position: int) -> int:
    """The first count of records past `position` at which a replay asks whether a job is due.

    These points are fixed, and dense early on. No batch crosses one, and a job that starts at one is waited
    for, so neither batch cuts nor kills can move the point at which a bundle is adopted.
    """
    gap = min(max((1 << position.bit_length()) // 32, CLOSEST_CHECKS), FARTHEST_CHECKS)
    return (position // gap + 1) * gap


class Refiner:
    def __init__(self, store: Store, live: bool) -> None:
        self._store, self._live = store, live
        self._lock: BinaryIO | None = None
        self.job: Job | None = None

    def claim(self) -> bool:
        """Become the only one that may start a job, until `close`. False while another process is."""
        self._lock = self._lock or take_lock(self._store.folder, "refinement")
        return self._lock is not None

    def due(self, state: State) -> str | None:
        schedule = self._schedule()
        first_period = schedule.time
        cause = schedule.due(state.schema.config.refine, _progress(state), self._now())
        if schedule.time != first_period:
            with self._store.writing():
                self._store.put_value("schedule", asdict(schedule))
        return cause

    def start(self, state: State, cause: str, rows: "Rows | None" = None) -> Job:
        with self._store.reading():
            version = self._store.models().next_version
        self._started_at = _progress(state)
        self.job = Job(job_request(state.schema.config, state.learner, version, rows), cause)
        logs.info("refinement_started", version=version, cause=cause, pid=self.job.pid)
        return self.job

    def publish(self, record: ModelRecord, past: bytes = b"") -> int | None:
        """Store an ended job's record. With `past` rows to start warm from, gives that request's number."""
        schedule = self._schedule()
        schedule.finished(self._started_at, record.seconds, record.result == "failed", self._now())
        with self._store.writing():
            self._store.add_model(record)
            self._store.put_value("schedule", asdict(schedule))
            request = self._store.add_request("warm", past) if past else None
        log = logs.warning if record.result == "failed" else logs.info
        log("refinement_ended", version=record.version, result=record.result, reason=record.verdict["reason"])
        self.job = None
        self.close()
        return request

    def close(self) -> None:
        """Give up the claim. A job that still runs is stopped, and leaves no record."""
        if self.job:
            self.job.cancel()
        if self._lock:
            self._lock.close()
        self.job = self._lock = None

    def _schedule(self) -> Schedule:
        with self._store.reading():
            return Schedule(**self._store.value("schedule") or {})

    def _now(self) -> float | None:
        return time.time() if self._live else None


def _progress(state: State) -> Progress:
    return Progress(state.learner.learned, state.partition.watermark, state.learner.drifts)
