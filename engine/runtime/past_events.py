"""Reads a file of past events for a backtest, joined to the engine's decisions on them if those are given."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import orjson

from connectors.files import LineReader
from engine.core.mapping import EventMapping
from engine.errors import LiftstreamError
from engine.runtime.records import MAX_RECORD_BYTES, parse_records

BATCH_LINES = 4096


@contextmanager
def past_events(
    path: Path, mapping: EventMapping | None, decisions: Path | None = None
) -> Iterator[Callable[[], Iterator[list[Any]]]]:
    """Gives a function that reads the events from the start, in batches. An unreadable line gives None."""
    # An empty name makes a database that spills to disk and is deleted when it closes.
    with closing(sqlite3.connect("")) as logged:
        logged.execute("CREATE TABLE logged (trigger_id TEXT PRIMARY KEY, choice BLOB)")
        if decisions:
            logged.executemany("INSERT OR IGNORE INTO logged VALUES (?, ?)", _choices(decisions))

        def joined(event: Any) -> Any:
            if not isinstance(event, dict) or event.get("type") != "trigger" or "logged_action" in event:
                return event
            query = "SELECT choice FROM logged WHERE trigger_id = ?"
            found = logged.execute(query, [str(event.get("id"))]).fetchone()
            return event | orjson.loads(found[0]) if found else event

        yield lambda: (list(map(joined, batch)) if decisions else batch for batch in _batches(path, mapping))


def _choices(path: Path) -> Iterator[tuple[str, bytes]]:
    for decision in (decision for batch in _batches(path, None) for decision in batch):
        try:
            choice = {"logged_action": decision["action"], "logged_probabilities": decision["probabilities"]}
            yield str(decision["trigger_id"]), orjson.dumps(choice)
        except (KeyError, TypeError):
            raise LiftstreamError(f"{path} holds a line that is not a decision of `liftstream run`") from None


def _batches(path: Path, mapping: EventMapping | None) -> Iterator[list[Any]]:
    with closing(LineReader(path, MAX_RECORD_BYTES, is_whole=lambda line: True)) as reader:
        if reader.is_stream:
            raise LiftstreamError(
                f"{path} is a pipe; a backtest reads its events twice, so save them to a file"
            )
        while lines := reader.peek(BATCH_LINES):
            # Events without an id get the one that `run` gave them as its first input.
            parsed = parse_records(lines, mapping, lambda at: f"1:{reader.bookmark.lines + at + 1}")
            reader.consume(len(lines))
            yield parsed.events + [None] * len(parsed.rejected)
