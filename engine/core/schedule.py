"""When to refine. It reads no clock and does no I/O, so files and Kafka share it and a replay repeats it."""

from dataclasses import dataclass
from typing import Literal

from engine.core.config import Refine

Cause = Literal["decisions", "period", "drift"]

# Live, jobs get at most a quarter of the time: each is followed by a rest three times its length.
REST_PER_JOB_SECOND = 3.0
SHORTEST_REST_SECONDS = 5.0
FIRST_RETRY_SECONDS = 60.0
LONGEST_RETRY_SECONDS = 3600.0
# A replay has no wall clock to rest by. There, the decisions between jobs grow with those already learned.
REPLAY_GROWTH = 0.5
# Drift alone starts no job on fewer new decisions than this share of `every_decisions`.
LEAST_NEWS = 0.1


@dataclass(frozen=True)
class Progress:
    """How far learning has come: settled decisions, event time in seconds, and drifts detected."""

    learned: int
    time: float
    drifts: int


@dataclass
class Schedule:
    """Where the last job started. Plain numbers: store it with `dataclasses.asdict`."""

    learned: int = 0
    time: float | None = None
    drifts: int = 0
    failures: int = 0
    rest_until: float = 0.0

    def due(self, settings: Refine, progress: Progress, now: float | None) -> Cause | None:
        """Why a job should start, if one should. `now` is the wall clock, or None in a replay.

        Ask only while no job runs. The first period starts when a settled decision is first seen here.
        """
        news = progress.learned - self.learned
        if news <= 0 or (now is not None and now < self.rest_until):
            return None
        if self.time is None:
            self.time = progress.time
        backlog = REPLAY_GROWTH * self.learned if now is None else 0
        if news >= max(settings.every_decisions, backlog):
            return "decisions"
        if progress.drifts > self.drifts and news >= LEAST_NEWS * settings.every_decisions:
            return "drift"
        if progress.time - self.time >= settings.every:
            return "period"
        return None

    def finished(self, started_at: Progress, seconds: float, failed: bool, now: float | None) -> None:
        """Note a job's end. Live, a failed job is tried again, after a rest that doubles each time."""
        self.failures = self.failures + 1 if failed else 0
        if now is not None and failed:
            doubled = FIRST_RETRY_SECONDS * 2 ** min(self.failures - 1, 16)
            self.rest_until = now + max(min(doubled, LONGEST_RETRY_SECONDS), REST_PER_JOB_SECOND * seconds)
            return
        self.learned, self.time, self.drifts = started_at.learned, started_at.time, started_at.drifts
        if now is not None:
            self.rest_until = now + max(SHORTEST_REST_SECONDS, REST_PER_JOB_SECOND * seconds)
