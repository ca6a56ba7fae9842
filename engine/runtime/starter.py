"""Drafts a commented config from sample events. Every guess is marked CHECK for a person to confirm."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, get_args

from engine.core.config import MAX_FEATURES
from engine.core.fields import EventType
from engine.core.mapping import EventMapping, find, number_in
from engine.core.presets import PRESETS
from engine.errors import LiftstreamError

USUAL_KEYS = {
    "name": ["event", "event_name", "eventName", "event_type", "eventType", "type", "name"],
    "customer_id": [
        "customer_id",
        "customerId",
        "user_id",
        "userId",
        "person",
        "customer",
        "user",
        "user.id",
    ],
    "time": ["time", "timestamp", "ts", "event_time", "created_at", "occurred_at", "datetime", "date"],
    "id": ["event_id", "eventId", "message_id", "uuid", "id"],
}
USUAL_EVENTS: dict[str, Any] = {
    "refund": {"type": "outcome", "value_scale": -1},
    "purchase|transaction|order.?(completed|placed|paid)|^order$|conversion": {"type": "outcome"},
    "unsubscri|opt.?out": {"type": "unsubscribe"},
    "identify|profile": {"type": "profile"},
    "click": {"type": "activity", "defaults": {"kind": "click"}},
    "open|offer.?viewed": {"type": "activity", "defaults": {"kind": "open"}},
}
MONEY = re.compile(r"(^|[._ ])(revenue|total|amount|value|price)$", re.IGNORECASE)
PERSONAL = re.compile(
    r"(^|[._ ])(e-?mail|phone|(first|last|full|user)?_?name|address|street|ip)$", re.IGNORECASE
)
MOST_CATEGORIES = 200
MOST_EVENT_NAMES = 200
DEEPEST_PATH = 4
# Times below this, read as epoch seconds, fall before 1973.
SMALLEST_EPOCH = 1e8

_PREAMBLE = """\
# Drafted by `liftstream init`. Confirm each line marked CHECK, then run `liftstream check`.
# Set LIFTSTREAM_SALT to a secret before the first run: customer ids are stored as hashes salted with it.
seed = 1

[outcomes]
window = "7d"  # CHECK: how long after a decision an order still counts for it

[holdout]
share = 0.05  # customers who are never contacted, to measure the lift

[[caps]]  # CHECK: at most this many contacts a customer, in any sliding window
limit = 2
per = "7d"
"""

Record = dict[str, Any]


def draft_config(records: list[Record], triggers: list[str], time_unit: str | None) -> str:
    """TOML for these records. `triggers` names the events to decide on; with none, the commonest is taken."""
    table: Record | None = None
    if _is_segment(records):
        segment = EventMapping.model_validate({"preset": "segment"})
        members = [member for record in records for member, _ in segment.split(record, 0)]
        records = [member for member in members if isinstance(member, dict)]
        table = {"preset": "segment", "events": _guess_events(records, segment.name, triggers, "segment")}
    elif triggers or time_unit or not _is_ours(records):
        table = _guess_mapping(records, triggers, time_unit)
    events = list(_mapped(records, table)) if table else records
    features = list(_feature_lines(events))
    sections = [_PREAMBLE, *_action_tables(events), "\n".join(["[features]", *features, ""])]
    return "\n".join([*sections, *(_mapping_tables("mapping", table) if table else ())])


def _is_segment(records: list[Record]) -> bool:
    return any("messageId" in record or isinstance(record.get("batch"), list) for record in records)


def _is_ours(records: list[Record]) -> bool:
    ours = sum(record.get("type") in get_args(EventType) and "time" in record for record in records)
    return 2 * ours > len(records) and any("customer_id" in record for record in records)


def _guess_mapping(records: list[Record], triggers: list[str], time_unit: str | None) -> Record:
    keys = {field: _commonest_key(records, usual) for field, usual in USUAL_KEYS.items()}
    for field in ("name", "customer_id", "time"):
        if keys[field] is None:
            raise LiftstreamError(
                f"found no field for each event's {field} (looked for {', '.join(USUAL_KEYS[field])}); "
                "write the [mapping] table by hand, as docs/mapping.md shows"
            )
    name, time = str(keys.pop("name")), str(keys["time"])
    times = [number for record in records if (number := number_in(find(record, [time]))) is not None]
    if times and max(times) < SMALLEST_EPOCH and time_unit is None:
        raise LiftstreamError(f"`{time}` runs up to {max(times):g}, too small for a date; give --time-unit")
    table: Record = {"name": name}
    if time_unit:
        table["time_unit"] = time_unit
        if times and max(times) < SMALLEST_EPOCH:
            table["time_origin"] = "2020-01-01T00:00:00Z"
    table["fields"] = {field: key for field, key in keys.items() if key}
    table["events"] = _guess_events(records, [name], triggers, preset=None)
    taken = {name, *keys.values()}
    for event, rule in table["events"].items():
        paths = Counter(
            path for record in records if str(find(record, [name])) == event for path in _paths(record)
        )
        _complete(rule, [path for path, _ in paths.most_common() if path not in taken])
    return table


def _complete(rule: Record | str, paths: list[str]) -> None:
    """Point an outcome at its money, and a trigger or profile at everything else that it carries."""
    if isinstance(rule, str):
        return
    if rule["type"] == "outcome" and (money := next(filter(MONEY.search, paths), None)):
        rule["fields"] = {"value": money}
    elif rule["type"] in ("trigger", "profile"):
        leaves = {path: path.rpartition(".")[2] for path in paths}
        uses = Counter(leaves.values())
        rule["features"] = {leaf if uses[leaf] == 1 else path: path for path, leaf in leaves.items()}


def _guess_events(records: list[Record], name: list[str], triggers: list[str], preset: str | None) -> Record:
    counts = Counter(str(found) for record in records if (found := find(record, name)) is not None)
    if absent := [trigger for trigger in triggers if trigger not in counts]:
        raise LiftstreamError(f"the sample has no event {absent[0]!r}; it has {', '.join(list(counts)[:20])}")
    covered = PRESETS[preset]["events"] if preset else ()
    events: Record = {}
    for event, _ in counts.most_common(MOST_EVENT_NAMES):
        usual = (dict(rule) for words, rule in USUAL_EVENTS.items() if re.search(words, event, re.IGNORECASE))
        if event not in covered:
            events[event] = {"type": event} if event in get_args(EventType) else next(usual, "ignore")
    unplaced = [event for event, rule in events.items() if rule == "ignore"]
    if not triggers and "trigger" not in events:
        triggers = unplaced[:1]
    return events | {event: {"type": "trigger"} for event in triggers}


def _commonest_key(records: list[Record], usual: list[str]) -> str | None:
    held = {
        key: sum(isinstance(find(record, [key]), str | int | float) for record in records) for key in usual
    }
    best = max(held, key=held.__getitem__)
    return best if 2 * held[best] > len(records) else None


def _paths(record: Record, depth: int = DEEPEST_PATH) -> Iterator[str]:
    for key, value in record.items():
        if isinstance(value, dict) and depth > 1:
            yield from (f"{key}.{path}" for path in _paths(value, depth - 1))
        elif key and not isinstance(value, dict | list):
            yield key


def _mapped(records: list[Record], table: Record) -> Iterator[Record]:
    mapping = EventMapping.model_validate(table)
    for position, record in enumerate(records):
        yield from mapping.events_in(record, position)[0]


def _action_tables(events: list[Record]) -> Iterator[str]:
    lists = (event["eligible"] for event in events if isinstance(event.get("eligible"), list))
    named = dict.fromkeys(
        name for names in lists for name in names if name != "none" and isinstance(name, str)
    )
    for action in named or ["email"]:
        yield (
            f"[actions.{_key(action)}]  # CHECK: one table for each thing that you can do\n"
            "cost = 0.10  # CHECK: per contact, in the currency of the outcomes\n"
            '# channel = "email"\n'
            "# requires_consent = true  # then only customers with a consent event are contacted\n"
        )


def _feature_lines(events: list[Record]) -> Iterator[str]:
    values: dict[str, list[Any]] = defaultdict(list)
    for event in events:
        features = event.get("features")
        for name, value in features.items() if isinstance(features, dict) else ():
            if isinstance(value, str | int | float) and value != "":
                values[name].append(value)
    for name, seen in list(values.items())[:MAX_FEATURES]:
        distinct = len(set(seen))
        numbers = sum(number_in(value) is not None for value in seen)
        kind = "number" if numbers >= 0.9 * len(seen) else "category"
        line = f'{_key(name)} = "{kind}"'
        if kind == "category" and PERSONAL.search(name):
            yield f"# {line}  # left out: it looks like personal data"
        elif kind == "category" and (distinct > MOST_CATEGORIES or distinct > max(20, len(seen) / 2)):
            yield f"# {line}  # left out: {distinct:,} different values look like ids"
        else:
            yield f"{line}  # {len(seen):,} seen, {distinct:,} different"


def _mapping_tables(name: str, table: Record) -> Iterator[str]:
    nested = [key for key in ("fields", "events") if name == "mapping" and key in table]
    lines = [f"{_key(key)} = {_toml(value)}" for key, value in table.items() if key not in nested]
    yield "\n".join([f"[{name}]  # CHECK: guessed from the sample; see docs/mapping.md", *lines, ""])
    for key in nested:
        yield from _mapping_tables(f"{name}.{key}", table[key])


def _toml(value: object) -> str:
    if isinstance(value, dict) and list(value) == ["type"]:
        return _toml(value["type"])
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    # JSON's strings are TOML's, but for these control characters.
    return re.sub(
        r"[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False)
    )


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _toml(name)
