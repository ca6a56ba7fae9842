"""A run's input files and pipes: where each resumes, and which of their records come next."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

from connectors.files import STANDARD_STREAM, Bookmark, LineReader, wait_for_lines
from engine.core.mapping import EventMapping
from engine.errors import LiftstreamError
from engine.runtime import logs
from engine.runtime.folder.store import Store
from engine.runtime.merging import merge_order, time_of
from engine.runtime.records import MAX_RECORD_BYTES, Parsed, Reading, is_finished, parse_records, read_record


class Input:
    """One file or pipe. Its `serial` numbers it among all that this state has read, whatever its name."""

    def __init__(self, path: Path) -> None:
        self.path, self.serial = path, 0
        self.name = "standard input" if path == STANDARD_STREAM else logs.printable(path)
        self.open()

    def open(self) -> None:
        self.reader = LineReader(self.path, MAX_RECORD_BYTES, is_finished)
        self.place = None if self.reader.is_stream else os.fsencode(self.path.resolve()).hex()
        # The lines that were read ahead for merging and are not yet consumed, and their event times.
        self.readings: list[Reading] = []
        self.times: list[float] = []

    def position(self, line: int) -> str:
        """Names a line for good."""
        return f"{self.serial}:{line}"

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
    parsed: Parsed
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
        (member,) = self.members
        records, first = member.reader.peek(limit), member.reader.bookmark.lines + 1
        member.reader.consume(len(records))
        parsed = parse_records(records, self._mapping, lambda at: member.position(first + at))
        return Lines(records, parsed, None, range(first, first + len(records)))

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
            reader, known = member.reader, len(member.times)
            lines, first = reader.peek(max(limit + 1, known)), reader.bookmark.lines + 1
            member.readings += [
                read_record(line, self._mapping, member.position(number))
                for number, line in enumerate(lines[known:], first + known)
            ]
            member.times += map(time_of, member.readings[known:])
            peeked.append(zip(lines, member.readings, count(first)))
            # A replay waits for a slow pipe, so that it can be repeated. Live, nothing waits.
            awaited.append(len(lines) > limit or not (reader.at_end or (self._live and reader.is_stream)))
        order = merge_order([member.times for member in self.members], awaited)[:limit]
        taken = [next(peeked[number]) for number in order]
        for number, used in Counter(order).items():
            member = self.members[number]
            member.reader.consume(used)
            del member.readings[:used], member.times[:used]
        parsed = Parsed.of(reading for _, reading, _ in taken)
        return Lines([line for line, _, _ in taken], parsed, order, [number for _, _, number in taken])
