"""A run's input files and pipes: where each resumes, and which of their records come next."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from connectors.files import STANDARD_STREAM, Bookmark, LineReader, wait_for_lines
from engine.core.mapping import EventMapping
from engine.errors import LiftstreamError
from engine.runtime import logs
from engine.runtime.folder.store import Store
from engine.runtime.merging import merge_order, record_times
from engine.runtime.records import MAX_RECORD_BYTES, is_finished


class Input:
    """One file or pipe. Its `serial` numbers it among all that this state has read, whatever its name."""

    def __init__(self, path: Path) -> None:
        self.path, self.serial = path, 0
        self.name = "standard input" if path == STANDARD_STREAM else logs.printable(path)
        self.open()

    def open(self) -> None:
        self.reader = LineReader(self.path, MAX_RECORD_BYTES, is_finished)
        self.place = None if self.reader.is_stream else os.fsencode(self.path.resolve()).hex()
        # Event times of the lines that were peeked at for merging and are not yet consumed.
        self.times: list[float] = []

    def resume(self, known: list[dict[str, Any]], live: bool) -> bool:
        """Go on from the one of `known` that this is, by its content: a file may be moved or copied."""
        if self.reader.is_stream:
            # Feeding a pipe the same lines again resumes it, unless it is live, and so never repeats.
            pipes = [entry for entry in known if entry["place"] is None and entry["bookmark"]["lines"]]
            candidates = [] if live else pipes[-1:]
        else:
            candidates = [
                entry for entry in known if entry["bookmark"]["lines"] or entry["place"] == self.place
            ]
            candidates.sort(key=lambda entry: entry["bookmark"]["lines"], reverse=True)
        for entry in candidates:
            bookmark = Bookmark(**entry["bookmark"])
            edited = self.place and self.place == entry["place"] and self.reader.begins_like(bookmark)
            if self.reader.resume(bookmark):
                self.serial = entry["serial"]
                return True
            if edited:
                raise LiftstreamError(
                    f"{self.name} was changed within the {bookmark.lines:,} lines already read; restore it, "
                    "or give the events that are still to be read in a file with another name"
                )
        return False

    def close(self) -> None:
        self.reader.close()

    def save(self, store: Store) -> None:
        entry = {"serial": self.serial, "place": self.place, "bookmark": asdict(self.reader.bookmark)}
        store.put_value(f"input {self.serial:09}", entry)


@dataclass(frozen=True)
class Lines:
    """Records to decide on, and for each the number of its input and its line there."""

    records: list[bytes]
    inputs: Sequence[int] | None
    numbers: Sequence[int]

    def input_of(self, index: int) -> int:
        return 0 if self.inputs is None else self.inputs[index]


class Inputs:
    def __init__(self, members: list[Input], store: Store, mapping: EventMapping | None, live: bool) -> None:
        self.members, self._store, self._mapping, self._live = members, store, mapping, live
        for member in members:
            self._find_place(member)

    def take(self, limit: int) -> Lines:
        """Up to `limit` records, without waiting. `save` then stores the places after them."""
        if len(self.members) > 1:
            return self._take_merged(limit)
        reader = self.members[0].reader
        records, first = reader.peek(limit), reader.bookmark.lines + 1
        reader.consume(len(records))
        return Lines(records, None, range(first, first + len(records)))

    def save(self) -> None:
        for member in self.members:
            member.save(self._store)

    def ended(self, follow: bool) -> bool:
        """Ask when `take` gave nothing. A followed file never ends."""
        return all(m.reader.at_end and (m.reader.is_stream or not follow) for m in self.members)

    def wait(self, seconds: float) -> None:
        """Sleep until there may be more, and move on to any file that has taken a followed one's name."""
        for member in self.members:
            if member.reader.was_replaced() and not member.reader.peek(1):
                member.close()
                member.open()
                self._find_place(member)
        wait_for_lines([member.reader for member in self.members if len(member.times) < 2], seconds)

    def _find_place(self, member: Input) -> None:
        taken = {other.serial for other in self.members if other is not member}
        with self._store.reading():
            known = self._store.values("input ")
        if not member.resume([entry for entry in known if entry["serial"] not in taken], self._live):
            member.serial = 1 + max((entry["serial"] for entry in known), default=0)
        with self._store.writing():
            member.save(self._store)
        logs.info("reading", input=member.name, from_line=member.reader.bookmark.lines + 1)

    def _take_merged(self, limit: int) -> Lines:
        peeked, awaited = [], []
        for member in self.members:
            reader, times = member.reader, member.times
            lines = reader.peek(max(limit + 1, len(times)))
            times += record_times(lines[len(times) :], self._mapping)
            peeked.append(iter(enumerate(lines, reader.bookmark.lines + 1)))
            # A replay waits for a slow pipe, so that it can be repeated. Live, nothing waits.
            awaited.append(len(lines) > limit or not (reader.at_end or (self._live and reader.is_stream)))
        order = merge_order([member.times for member in self.members], awaited)[:limit]
        numbered = [next(peeked[number]) for number in order]
        for number, count in Counter(order).items():
            self.members[number].reader.consume(count)
            del self.members[number].times[:count]
        return Lines([line for _, line in numbered], order, [number for number, _ in numbered])
