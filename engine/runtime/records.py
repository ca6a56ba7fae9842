"""Raw records become events here, for files and Kafka alike. A bad record is set aside with its reason."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import orjson

from engine.core.mapping import EventMapping

MAX_RECORD_BYTES = 1 << 20
DEAD_LETTER_BYTES = 1 << 16
_RETURN_BETWEEN_RECORDS = b"}\r{"

# What one record gave: its events, and the reasons for which it, or members of it, were refused.
Reading = tuple[list[Any], list[str]]


@dataclass
class Parsed:
    """`origins[i]` is the index of the record that gave `events[i]`; `rejected` is by record index too."""

    events: list[Any]
    origins: Sequence[int]
    rejected: list[tuple[int, str]]

    @classmethod
    def of(cls, readings: Iterable[Reading]) -> Self:
        events: list[Any] = []
        origins: list[int] = []
        rejected: list[tuple[int, str]] = []
        for index, (found, reasons) in enumerate(readings):
            events += found
            origins += [index] * len(found)
            if reasons:
                rejected += [(index, reason) for reason in reasons]
        return cls(events, origins, rejected)

    def refused(self, bad_events: list[tuple[int, str]]) -> list[tuple[int, str]]:
        """Every refusal by record index, in order, given the decoder's by event index."""
        return sorted([*self.rejected, *((self.origins[at], reason) for at, reason in bad_events)])


def parse_records(
    records: Sequence[bytes], mapping: EventMapping | None, position: Callable[[int], str]
) -> Parsed:
    """Decode and map records, skipping blank ones.

    `position(index)` names a record for good, as its id is made from that name where it has none.
    """
    if mapping is None and max(map(len, records), default=0) <= MAX_RECORD_BYTES:
        try:
            return Parsed(list(map(orjson.loads, records)), range(len(records)), [])
        except orjson.JSONDecodeError:
            pass
    return Parsed.of(read_record(record, mapping, position(at)) for at, record in enumerate(records))


def read_record(record: bytes, mapping: EventMapping | None, position: str) -> Reading:
    if not record or record.isspace():
        return [], []
    try:
        value = parse_json(record)
    except ValueError as problem:
        return [], [str(problem)]
    return mapping.events_in(value, position) if mapping else ([value], [])


def parse_json(record: bytes) -> Any:
    """One JSON value, within the limits on size and nesting. Raises ValueError with the reason."""
    if len(record) > MAX_RECORD_BYTES:
        raise ValueError(f"the record is longer than the limit of {MAX_RECORD_BYTES:,} bytes")
    if record.strip() in (b"{", b"["):
        raise ValueError("JSON spread over several lines; write one record a line, as `jq -c` does")
    try:
        return orjson.loads(record)
    except orjson.JSONDecodeError as problem:
        reason = f"not valid JSON: {problem.msg}"
    if _RETURN_BETWEEN_RECORDS in record:
        reason = "lines end in a carriage return alone; save the file with LF or CRLF line endings"
    try:
        # Python and pandas write NaN and Infinity, which JSON lacks. Such a feature is a missing value.
        value = json.loads(record.decode())
        orjson.dumps(value)
    except UnicodeDecodeError:
        raise ValueError("not UTF-8 text") from None
    except (ValueError, TypeError, RecursionError):
        raise ValueError(reason) from None
    return value


def is_finished(line: bytes) -> bool:
    """Whether a file's last line, which has no newline, can be judged now: more bytes could not mend it."""
    try:
        return isinstance(parse_json(line), dict | list)
    except ValueError:
        return _RETURN_BETWEEN_RECORDS in line


def dead_letter(record: bytes, reason: str, **position: object) -> bytes:
    """One JSON line that says where a record was, why it was set aside, and how it began."""
    text = record[:DEAD_LETTER_BYTES].decode(errors="backslashreplace").rstrip("\r\n")
    return orjson.dumps({**position, "reason": reason, "record": text}, option=orjson.OPT_APPEND_NEWLINE)
