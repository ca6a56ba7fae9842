"""Locks on a state folder. The system frees them when their holder dies, so none is ever stale."""

import fcntl
import time
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Literal

from engine.errors import StateError
from engine.runtime.folder.store import Store

Role = Literal["worker", "refinement"]
RETRY_SECONDS = 0.05
# `status` holds the worker's lock for an instant, to see whether it is free.
CLAIM_SECONDS = 0.5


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


def claim_folder(folder: Path) -> BinaryIO:
    """Take the worker's lock, and make the folder and an empty database if they are new."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StateError(f"cannot make the state folder {folder}: {error.strerror}") from None
    lock = take_lock(folder, "worker", CLAIM_SECONDS)
    if lock is None:
        raise StateError(
            f"state folder {folder} is in use by another process; stop it, or name another --state"
        )
    with ExitStack() as on_error:
        on_error.enter_context(lock)
        Store.create_if_new(folder)
        on_error.pop_all()
    return lock


def is_locked(folder: Path, role: Role) -> bool:
    lock = take_lock(folder, role)
    if lock is not None:
        lock.close()
    return lock is None
