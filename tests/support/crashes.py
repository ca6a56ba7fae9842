"""Ways to make a forked command die or fail at an exact point. Pass one as a `Command`'s `prepare`."""

import os
import resource
import signal
import time
from contextlib import contextmanager
from itertools import count

from connectors.sinks import Sink
from engine.runtime.folder import run
from engine.runtime.folder.store import Store


def small_batches(records: int):
    def prepare():
        run.BATCH_RECORDS = records

    return prepare


def killed_at(point: int, batch_records: int):
    """kill -9 at the nth of: just before a commit, just after one, and half-way through an append."""
    passed, writing, append = count(), Store.writing, Sink.append

    def die_if_due():
        if next(passed) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    @contextmanager
    def risky_writing(store):
        with writing(store):
            yield
            die_if_due()
        die_if_due()

    def risky_append(sink, data):
        if data:
            append(sink, data[: len(data) // 2])
            die_if_due()
            append(sink, data[len(data) // 2 :])

    def prepare():
        run.BATCH_RECORDS, Store.writing, Sink.append = batch_records, risky_writing, risky_append

    return prepare


def killed_mid_line(line: int):
    """kill -9 just before the end of this line of the first append."""
    append = Sink.append

    def cut_append(sink, data):
        if data:
            append(sink, b"".join(data.splitlines(keepends=True)[:line])[:-5])
            os.kill(os.getpid(), signal.SIGKILL)

    def prepare():
        Sink.append = cut_append

    return prepare


def later_by(seconds: float):
    now = time.time

    def prepare():
        time.time = lambda: now() + seconds

    return prepare


def files_limited_to(size: int, batch_records: int):
    """Writes past this size fail, as on a full disk."""

    def prepare():
        run.BATCH_RECORDS = batch_records
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return prepare
