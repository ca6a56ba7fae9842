"""Reads sample events for `init` and `check`, and reports what a config makes of them."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from connectors.files import LineReader, wait_for_lines
from engine.core.config import Config
from engine.core.fields import id_text
from engine.runtime.records import MAX_RECORD_BYTES, Parsed, parse_records

MOST_LINES = 100_000
MOST_BYTES = 64 << 20


@dataclass(frozen=True)
class Sample:
    """The start of a file. If `is_document`, it was one indented JSON value, which `run` cannot read."""

    path: Path
    records: list[bytes]
    is_document: bool


def read_sample(path: Path) -> Sample:
    records: list[bytes] = []
    with closing(LineReader(path, MAX_RECORD_BYTES, is_whole=lambda line: True)) as reader:
        while len(records) < MOST_LINES and reader.bookmark.offset < MOST_BYTES:
            lines = reader.peek(MOST_LINES - len(records))
            if not lines and reader.at_end:
                break
            records += lines
            reader.consume(len(lines))
            wait_for_lines([reader], 1.0 if reader.is_stream and not reader.at_end else 0.0)
    if not records or records[0].strip() not in (b"{", b"["):
        return Sample(path, records, is_document=False)
    try:
        document = orjson.loads(b"".join(records))
    except orjson.JSONDecodeError:
        return Sample(path, records, is_document=False)
    members = document if isinstance(document, list) else [document]
    return Sample(path, list(map(orjson.dumps, members)), is_document=True)


@dataclass
class Findings:
    """`features` counts the events that carry each name, declared or not. `refused` is (place, reason)."""

    records: int = 0
    events: Counter[str] = field(default_factory=Counter)
    features: Counter[str] = field(default_factory=Counter)
    foreign_channels: set[str] = field(default_factory=set)
    ignored: int = 0
    repeated_ids: int = 0
    invalid_values: int = 0
    refused: list[tuple[str, str]] = field(default_factory=list)


def examine(config: Config, samples: list[Sample]) -> Findings:
    """Read the samples as `run` would, deciding nothing."""
    from engine.core.events import COUNTED_ONCE, Decoder
    from engine.core.rules import channel_table
    from engine.core.schema import Schema, channel_key

    schema, findings = Schema(config), Findings()
    channels = set(channel_table(config).known.tolist())
    seen: set[tuple[int, int]] = set()
    for number, sample in enumerate(samples):
        parsed = parse_records(sample.records, config.mapping, partial("{}:{}".format, number))
        batch = Decoder(schema).decode(parsed.events)
        unit = "record" if sample.is_document else "line"
        findings.records += sum(not record.isspace() for record in sample.records)
        findings.ignored += _ignored(sample.records, parsed)
        ids = [pair for pair in batch.events[["kind", "key"]].tolist() if pair[0] in COUNTED_ONCE]
        findings.repeated_ids += len(ids) - len(set(ids) - seen)
        seen.update(ids)
        findings.invalid_values += batch.counts["invalid"]
        findings.refused += [
            (f"{sample.path} {unit} {at + 1}", why) for at, why in parsed.refused(batch.rejected)
        ]
        bad = {at for at, _ in batch.rejected}
        for event in (event for at, event in enumerate(parsed.events) if at not in bad):
            kind, channel = str(event["type"]).strip().lower(), id_text(event.get("channel"))
            findings.events[kind] += 1
            if kind in ("consent", "unsubscribe") and channel and channel_key(channel) not in channels:
                findings.foreign_channels.add(channel)
            findings.features.update(_named_features(event))
    return findings


def _ignored(records: list[bytes], parsed: Parsed) -> int:
    """The records that gave neither an event nor a refusal."""
    heard = {*parsed.origins, *(at for at, _ in parsed.rejected)}
    return sum(at not in heard and not record.isspace() for at, record in enumerate(records))


def _named_features(event: dict[str, Any]) -> list[str]:
    features = event.get("features")
    return (
        [name for name, value in features.items() if value is not None] if isinstance(features, dict) else []
    )
