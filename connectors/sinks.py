"""Appends lines durably, and after a crash finishes an append without repeating a byte of it."""

import io
import os
import stat
from collections.abc import Callable
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from connectors.files import STANDARD_STREAM

TAIL_BYTES = 4096

# A file's size, and a digest of the bytes just before that point.
Ending = tuple[int, str]


class Sink:
    """A file to append to, or a pipe. Only in a file, which can be read back, can an append be finished."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.existed = path == STANDARD_STREAM or path.exists()
        self.is_stream = path == STANDARD_STREAM or (self.existed and not stat.S_ISREG(path.stat().st_mode))
        if path == STANDARD_STREAM:
            self._file = io.FileIO(1, "w", closefd=False)
        else:
            self._file = io.FileIO(path, "a" if self.is_stream else "a+")
        if not self.existed:
            sync_folder(path.parent)
        self.written = 0

    def ending(self, at: int | None = None) -> Ending:
        """How the file ends, or how it ended when it was `at` bytes long."""
        size = self._size() if at is None else at
        start = max(0, size - TAIL_BYTES)
        return size, xxh3_64_hexdigest(os.pread(self._file.fileno(), size - start, start))

    def progress_of(self, data: bytes, after: Ending) -> int | None:
        """How much of `data` follows that ending; None unless this is the file that it was meant for."""
        start = after[0]
        if self.is_stream or not self.existed or not start <= self._size() <= start + len(data):
            return None
        present = os.pread(self._file.fileno(), len(data), start)
        return len(present) if self.ending(start) == tuple(after) and data.startswith(present) else None

    def append(self, data: bytes) -> None:
        """Write all of `data`, to the disk itself for a file. On an error, `written` says how much went."""
        self.written = 0
        try:
            while self.written < len(data):
                self.written += os.write(self._file.fileno(), memoryview(data)[self.written :])
            if data and not self.is_stream:
                os.fsync(self._file.fileno())
        except OSError as error:
            error.filename = "standard output" if self.path == STANDARD_STREAM else str(self.path)
            raise

    def close(self) -> None:
        self._file.close()

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size


def rewrite_lines(path: Path, change: Callable[[bytes], bytes]) -> None:
    """Replace each line of a file by `change(line)`, all at once or not at all."""
    if not path.exists():
        return
    draft = path.with_name(f"{path.name}.new")
    with path.open("rb") as old, draft.open("wb") as new:
        new.writelines(map(change, old))
        new.flush()
        os.fsync(new.fileno())
    draft.replace(path)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Make a file's creation or renaming survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
