"""Locks on a state folder. The system frees them when their holder dies, so none is ever stale."""

import fcntl
import time
from pathlib import Path
from typing import BinaryIO, Literal

from engine.errors import StateError

Role = Literal["worker", "refinement"]
RETRY_SECONDS = 0.05


def take_lock(folder: Path, role: Role, wait_seconds: float = 0.0) -> BinaryIO | None:
    """An open file that holds the lock until it is closed, or None if another process has it."""
    try:
        lock = (folder / f"{role}.lock").open("ab")
    except OSError as error:
        raise StateError(f"cannot write to the state folder {folder}: {error.strerror}") from None
    deadline = time.monotonic() + wait_seconds
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                lock.close()
                return None
            time.sleep(RETRY_SECONDS)
        else:
            return lock


def is_locked(folder: Path, role: Role) -> bool:
    lock = take_lock(folder, role)
    if lock is not None:
        lock.close()
    return lock is None
