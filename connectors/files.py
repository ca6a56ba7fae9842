"""Reads lines from a file, a gzip file or a pipe, in bounded memory, and resumes where it stopped."""

import codecs
import gzip
import io
import os
import select
import stat
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

from xxhash import xxh3_64_hexdigest

STANDARD_STREAM = Path("-")
CHUNK_BYTES = 1 << 20
BUFFER_BYTES = 16 << 20
# A pipe that held this much has a writer waiting for room, so it is given a moment to fill again.
FULL_PIPE_BYTES = 1 << 15
REFILL_SECONDS = 0.005

# Where a line starts, its length and its digest: enough to know it again, too little to read it.
Landmark = tuple[int, int, str]


@dataclass(frozen=True)
class Bookmark:
    """How much of an input was consumed. If `unterminated`, the last line's newline is still to come."""

    offset: int = 0
    lines: int = 0
    unterminated: bool = False
    first: Landmark | None = None
    last: Landmark | None = None


class LineReader:
    """`peek` shows the next lines, each with its line ending; `consume` moves the bookmark past them.

    A line longer than `max_line_bytes` is cut short, though still longer than that limit. A file's last
    line, if it has no newline, may be half written: it is shown only once `is_whole` accepts it.
    """

    bookmark: Bookmark

    def __init__(self, path: Path, max_line_bytes: int, is_whole: Callable[[bytes], bool]) -> None:
        self.path, self._max_line_bytes, self._is_whole = path, max_line_bytes, is_whole
        standard = path == STANDARD_STREAM
        self._raw = io.FileIO(0, closefd=False) if standard else io.FileIO(path)
        self.is_stream = standard or not stat.S_ISREG(os.fstat(self._raw.fileno()).st_mode)
        self._file = gzip.GzipFile(fileobj=self._raw) if path.suffix.lower() == ".gz" else self._raw
        self._spool: io.BufferedRandom | None = None
        self._patience = 0.0
        self._start_at(Bookmark())

    def resume(self, bookmark: Bookmark) -> bool:
        """Go on from a bookmark if the input holds the lines that it was made on, or else from the start.

        On a pipe, call it once at most. It waits for the first line and, if that is the same, for the rest.
        """
        same = self.begins_like(bookmark) and self._holds(bookmark.last, bookmark.offset)
        self._start_at(bookmark if same else Bookmark())
        self._read(0, at=self.bookmark.offset)
        return same

    def begins_like(self, bookmark: Bookmark) -> bool:
        """Whether the first line is the bookmark's. Call `resume` afterwards."""
        return self._holds(bookmark.first, None)

    def peek(self, limit: int) -> list[bytes]:
        """Up to `limit` lines, without waiting for more to be written."""
        while len(self._lines) < limit and self._buffered_bytes() < BUFFER_BYTES and self._readable():
            chunk = self._read(CHUNK_BYTES)
            self.at_end = not chunk
            self._patience = REFILL_SECONDS if len(chunk) >= FULL_PIPE_BYTES else 0.0
            if self.at_end:
                self._take_last_line()
                break
            self._split(chunk)
        return self._lines[:limit]

    def consume(self, count: int) -> None:
        if not count:
            return
        self.bookmark = replace(
            self.bookmark,
            offset=self._offsets[count],
            lines=self.bookmark.lines + count,
            unterminated=self._offsets[count] == self._unterminated_at,
            first=self.bookmark.first or self._landmark(0),
            last=self._landmark(count - 1),
        )
        del self._lines[:count], self._offsets[:count]

    @property
    def holds_half_a_line(self) -> bool:
        return bool(self._partial.strip())

    def unread_bytes(self) -> int:
        """A file's size less what was read of it, both as stored. Zero for a pipe."""
        if self.is_stream:
            return 0
        done = self.bookmark.offset if self._file is self._raw else self._raw.tell()
        return max(0, os.fstat(self.fileno()).st_size - done)

    def was_replaced(self) -> bool:
        """Whether the file was cut short, or another now has its name."""
        if self.is_stream or not self.path.exists():
            return False
        named = self.path.stat()
        return not os.path.samestat(named, os.fstat(self.fileno())) or named.st_size < self._raw.tell()

    def fileno(self) -> int:
        return self._raw.fileno()

    def close(self) -> None:
        self._file.close()
        self._raw.close()
        if self._spool:
            self._spool.close()

    def _start_at(self, bookmark: Bookmark) -> None:
        self.bookmark = bookmark
        self.at_end = False
        self._lines: list[bytes] = []
        # Where each buffered line starts, and then where the partial one does.
        self._offsets: list[int] = [bookmark.offset]
        self._partial, self._dropped_bytes = b"", 0
        self._unterminated_at: int = bookmark.offset if bookmark.unterminated else -1

    def _holds(self, landmark: Landmark | None, needed_bytes: int | None) -> bool:
        if landmark is None:
            return True
        if self.is_stream:
            self._read_ahead(needed_bytes)
        at, size, digest = landmark
        return xxh3_64_hexdigest(self._read(size, at)) == digest

    def _read_ahead(self, size: int | None) -> None:
        """Copy a pipe's first `size` bytes, or its first line, to a file where they can be read again."""
        self._spool = spool = self._spool or tempfile.TemporaryFile()  # noqa: SIM115
        while spool.seek(0, os.SEEK_END) < (size or self._max_line_bytes):
            chunk = self._file.read(CHUNK_BYTES)
            spool.write(chunk)
            if not chunk or (size is None and b"\n" in chunk):
                return

    def _readable(self) -> bool:
        if self._spool and not self._spool.peek(1):
            self._spool.close()
            self._spool = None
        if not self.is_stream or self._spool:
            return True
        return not self.at_end and bool(select.select([self], [], [], self._patience)[0])

    def _read(self, size: int, at: int | None = None) -> bytes:
        source = self._spool or self._file
        try:
            if at is not None and (self._spool or not self.is_stream):
                source.seek(at)
            return source.read(size)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise OSError(f"{self.path} is not a whole gzip file: {error}") from None

    def _split(self, chunk: bytes) -> None:
        lines = io.BytesIO(chunk).readlines()
        lines[0] = self._partial + lines[0]
        self._partial = b"" if lines[-1].endswith(b"\n") else lines.pop()
        if lines:
            self._add(lines)
        if (excess := len(self._partial) - self._max_line_bytes - len(codecs.BOM_UTF8) - 1) > 0:
            self._partial, self._dropped_bytes = self._partial[:-excess], self._dropped_bytes + excess

    def _add(self, lines: list[bytes]) -> None:
        if self._offsets[-1] == self._unterminated_at and lines[0].isspace():
            # This only ends the line before it. Counting it would shift every later position.
            self._offsets[-1] += len(lines.pop(0))
        if self._offsets == [0] and lines[0].startswith(codecs.BOM_UTF8):
            lines[0], self._offsets = lines[0].removeprefix(codecs.BOM_UTF8), [len(codecs.BOM_UTF8)]
        ends = accumulate(map(len, lines), initial=self._offsets[-1] + self._dropped_bytes)
        self._offsets += list(ends)[1:]
        self._lines += lines
        self._dropped_bytes = 0

    def _take_last_line(self) -> None:
        line = self._partial.removeprefix(codecs.BOM_UTF8)
        if line.strip() and (self.is_stream or self._is_whole(line)):
            self._add([self._partial])
            self._partial, self._unterminated_at = b"", self._offsets[-1]

    def _buffered_bytes(self) -> int:
        return self._offsets[-1] - self._offsets[0] if self._lines else 0

    def _landmark(self, index: int) -> Landmark:
        line = self._lines[index][: self._max_line_bytes]
        return self._offsets[index], len(line), xxh3_64_hexdigest(line)


def wait_for_lines(readers: list[LineReader], seconds: float) -> None:
    """Sleep, but no longer than until one of the pipes has more to read."""
    select.select([reader for reader in readers if reader.is_stream and not reader.at_end], [], [], seconds)
