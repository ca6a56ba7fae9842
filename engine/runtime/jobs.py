"""Runs one refinement in a process of its own, so that its time, memory and failures never reach the loop.

Request and result pass through unnamed temporary files: a kill leaves nobody's data behind.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any, Literal

import orjson

from engine.core.config import Config
from engine.runtime.config_file import SALT_VARIABLE, storable_source

if TYPE_CHECKING:
    from engine.core.learner import Learner
    from engine.runtime.control import Rows

Result = Literal["promoted", "refused", "failed"]
LONGEST_JOB_SECONDS = 3600.0
JOB_COMMAND = [sys.executable, "-P", "-m", "engine.runtime.job_process"]


@dataclass(frozen=True)
class JobRequest:
    """`rows` come from `pack_rows`; `bundle` is the live bundle's bytes, empty if there is none."""

    config: Config
    rows: bytes
    bundle: bytes
    changed_at: float
    version: int


def job_request(config: Config, learner: "Learner", version: int, rows: "Rows | None" = None) -> JobRequest:
    """A request to refine on `rows`, by default the learner's experience."""
    from engine.core.rows import pack_rows
    from engine.core.schema import Schema

    packed = pack_rows(Schema(config), learner.experience.rows() if rows is None else rows)
    live = learner.bundle.to_bytes() if learner.bundle else b""
    return JobRequest(config, packed, live, learner.changed_at, version)


@dataclass(frozen=True)
class ModelRecord:
    """How one refinement ended. Only a promoted one has a bundle; `verdict["reason"]` always says why."""

    version: int
    result: Result
    verdict: dict[str, Any]
    cause: str
    finished_at: float
    seconds: float
    bundle: bytes = field(default=b"", repr=False)

    def summary(self) -> dict[str, Any]:
        """Everything but the bundle, fit for JSON. `ModelRecord(**summary)` reads it back."""
        return {name: value for name, value in vars(self).items() if name != "bundle"}


class Job:
    """A running refinement. It starts at once, and ends by itself if this process dies."""

    def __init__(self, request: JobRequest, cause: str) -> None:
        self._version, self._cause, self._started = request.version, cause, time.monotonic()
        header = {
            "config": storable_source(request.config),
            "changed_at": repr(float(request.changed_at)),
            "version": request.version,
        }
        with ExitStack() as files, tempfile.TemporaryFile() as sent:
            self._answer = files.enter_context(tempfile.TemporaryFile())
            self._chatter = files.enter_context(tempfile.TemporaryFile())
            write_parts(sent, header, request.rows, request.bundle)
            descriptors = (sent.fileno(), self._answer.fileno())
            self._process = subprocess.Popen(
                [*JOB_COMMAND, *map(str, descriptors)],
                stdin=subprocess.PIPE,
                stdout=self._chatter,
                stderr=self._chatter,
                pass_fds=descriptors,
                env={**os.environ, SALT_VARIABLE: request.config.customers.salt},
                # Ctrl-C is for the worker, which then cancels the job without recording a failure.
                start_new_session=True,
            )
            self._files = files.pop_all()

    @property
    def pid(self) -> int:
        return self._process.pid

    def poll(self, wait_seconds: float = 0.0) -> ModelRecord | None:
        """The job's record once it has ended, however it ended. Ask no more after that."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(wait_seconds)
        seconds = time.monotonic() - self._started
        if self._process.returncode is None and seconds < LONGEST_JOB_SECONDS:
            return None
        result: Result = "failed"
        verdict, bundle = {"reason": self._failure()}, b""
        if self._process.returncode == 0:
            verdict, (bundle,) = read_parts(self._answer)
            result = "promoted" if bundle else "refused"
        self.cancel()
        return ModelRecord(self._version, result, verdict, self._cause, time.time(), seconds, bundle)

    def wait(self) -> ModelRecord:
        try:
            while (record := self.poll(wait_seconds=1.0)) is None:
                pass
        except KeyboardInterrupt:
            self.cancel()
            raise
        return record

    def cancel(self) -> None:
        """Stop the job if it still runs, and free its files."""
        self._process.kill()
        self._process.communicate()
        self._files.close()

    def _failure(self) -> str:
        status = self._process.returncode
        if status is None:
            return f"the job was stopped after {LONGEST_JOB_SECONDS:.0f} s"
        if status < 0:
            hint = ", perhaps for memory: lower refine.sample_rows" if status == -signal.SIGKILL else ""
            return f"the job was killed by signal {-status}{hint}"
        self._chatter.seek(0)
        last_words = self._chatter.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"the job failed: {last_words[:300]}"


def write_parts(file: IO[bytes], header: dict[str, Any], *parts: bytes) -> None:
    sizes = [len(part) for part in parts]
    file.write(orjson.dumps([header, sizes], option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY))
    file.writelines(parts)
    file.flush()


def read_parts(file: IO[bytes]) -> tuple[dict[str, Any], list[bytes]]:
    file.seek(0)
    header, sizes = orjson.loads(file.readline())
    return header, [file.read(size) for size in sizes]
