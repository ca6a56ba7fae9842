"""Turns a team's own JSON into Liftstream events, as the `[mapping]` table describes."""

import math
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, time
from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from engine.core.fields import EventType
from engine.core.presets import PRESETS
from engine.core.settings import UNIT_SECONDS, Section

EventField = Literal[
    "id",
    "customer_id",
    "time",
    "features",
    "eligible",
    "value",
    "trigger_id",
    "kind",
    "channel",
    "granted",
    "action",
    "timezone",
    "logged_action",
    "logged_propensity",
    "logged_probabilities",
]
_TIME_UNIT_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, **UNIT_SECONDS}
_EVENT_FIELDS = frozenset(get_args(EventField))
# `dict` is named first because the abstract check is several times slower.
_OBJECT = (dict, Mapping)
_HAS_FEATURES = ("trigger", "profile")


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _rules(value: object) -> object:
    """Spell out the short forms: "ignore" is no rule, "trigger" is one with nothing more to say."""
    given = value if isinstance(value, list) else [value]
    return [{"type": rule} if isinstance(rule, str) else rule for rule in given if rule != "ignore"]


def _moment(value: object) -> datetime:
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    if not isinstance(moment, date):
        raise ValueError('write a date or time, such as "2026-03-01T00:00:00Z"')
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


# Dotted paths into a record. The first that holds a value is used.
Paths = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_listed), Field(min_length=1)]


class Rule(Section):
    """Makes one event from a record. Its `fields` and `features` override the mapping's own."""

    type: EventType
    fields: dict[EventField, Paths] = Field({})
    features: dict[str, Paths] = Field({})
    defaults: dict[EventField, Any] = Field({})
    value_scale: float = 1.0


Rules = Annotated[list[Rule], BeforeValidator(_rules)]


class EventMapping(Section):
    """The `[mapping]` table. A field with no path of its own is read from the key of the same name."""

    preset: Literal["segment", "rudderstack"] | None = None
    batch: Paths | None = None
    name: Paths = Field(["type"])
    time_unit: Literal["ns", "us", "ms", "s", "m", "h", "d"] | None = None
    time_origin: Annotated[datetime, BeforeValidator(_moment)] | None = None
    fields: dict[EventField, Paths] = Field({})
    features: dict[str, Paths] = Field({})
    missing: dict[str, Annotated[list[str | float], BeforeValidator(_listed)]] = Field({})
    events: dict[str, Rules] = Field({})
    unnamed: Rules | None = None
    unlisted: Literal["reject", "ignore"] = "reject"

    @model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, given: Any) -> Any:
        name = given.get("preset") if isinstance(given, Mapping) else None
        if not isinstance(name, str) or name not in PRESETS:
            return given
        merged = {**PRESETS[name], **given}
        for table in ("fields", "events"):
            if isinstance(given.get(table), Mapping):
                merged[table] = {**PRESETS[name][table], **given[table]}
        return merged

    @model_validator(mode="after")
    def _origin_has_unit(self) -> Self:
        if self.time_origin is not None and self.time_unit is None:
            raise ValueError('`time_origin` needs `time_unit`, such as "h"')
        return self

    def events_in(self, record: object, position: str | int) -> tuple[list[dict[str, Any]], list[str]]:
        """A record's events, and the reasons for any refusal. A batch's bad member costs no other.

        An event with no id gets one from `position`, which must name this record and no other.
        """
        events: list[dict[str, Any]] = []
        reasons: list[str] = []
        try:
            members = self.split(record, position)
        except ValueError as problem:
            return [], [str(problem)]
        for member in members:
            try:
                events += list(self._convert(*member))
            except ValueError as problem:
                reasons.append(str(problem))
        return events, reasons

    def split(self, record: object, position: str | int) -> list[tuple[object, str]]:
        """The members of a batch, or else the record itself, each with its own position."""
        members = find(record, self.batch) if self.batch else None
        if members is None:
            return [(record, f"@{position}")]
        if not isinstance(members, list):
            raise ValueError(f"mapping.batch: the field is {members!r:.40}, not a list")
        return [(member, f"@{position}/{place}") for place, member in enumerate(members)]

    def _convert(self, record: object, position: str) -> Iterator[dict[str, Any]]:
        """The events in one member that `split` gave."""
        if not isinstance(record, _OBJECT):
            raise ValueError(f"a record must be a JSON object, not {record!r:.40}")
        for place, rule in enumerate(self._rules_for(record)):
            event: dict[str, Any] = dict(rule.defaults.items(), type=rule.type)
            for name in _EVENT_FIELDS.intersection(record).difference(rule.fields):
                if record[name] is not None:
                    event[name] = record[name]
            for name, paths in rule.fields.items():
                if (value := find(record, paths)) is not None:
                    event[name] = value
            self._tidy(event, record, rule)
            event.setdefault("id", position)
            if place:
                event["id"] = f"{event['id']}/{place}"
            yield event

    def _rules_for(self, record: Mapping[str, Any]) -> list[Rule]:
        name = find(record, self.name)
        rules = self._resolved.get(None if name is None else _folded(name))
        if rules is not None or self.unlisted == "ignore":
            return rules or []
        if name is None:
            raise ValueError(
                f"no event name at {' or '.join(self.name)}; set mapping.name or mapping.unnamed"
            )
        raise ValueError(
            f'event {name!r:.60} is not under [mapping.events]; list it there, if only as "ignore"'
        )

    def _tidy(self, event: dict[str, Any], record: Mapping[str, Any], rule: Rule) -> None:
        """Bring features, time and money to our shape and units."""
        features = event.pop("features", None)
        if rule.type in _HAS_FEATURES:
            event["features"] = self._features(features, record, rule)
        if self.time_unit and (count := number_in(event.get("time"))) is not None:
            origin = self.time_origin.timestamp() if self.time_origin else 0.0
            event["time"] = origin + count * _TIME_UNIT_SECONDS[self.time_unit]
        if rule.type != "outcome":
            event.pop("value", None)
        elif (amount := number_in(event.get("value"))) is not None:
            event["value"] = amount * rule.value_scale
        elif event.get("value") is None and "value" in rule.fields:
            # Counting an order of unknown size as 1 would pass unnoticed.
            raise ValueError(
                f"no value at {' or '.join(rule.fields['value'])}; fix the path or set a default"
            )

    def _features(self, given: object, record: Mapping[str, Any], rule: Rule) -> object:
        if given is not None and not isinstance(given, _OBJECT):
            return given
        features = dict(given or {})
        for name, paths in rule.features.items():
            if (value := find(record, paths)) is not None:
                features[name] = value
        for name, markers in self.missing.items():
            if name in features and (features[name] in markers or number_in(features[name]) in markers):
                features[name] = None
        return features

    @cached_property
    def _resolved(self) -> dict[str | None, list[Rule]]:
        """Rules by folded event name, each completed with the mapping's own paths."""
        # Our own types may come in our own shape too, such as an erase among the team's events.
        either = {name: [*paths, name] for name, paths in self.fields.items()}
        named: dict[str | None, list[Rule]] = {
            kind: [Rule(type=kind, fields=either)] for kind in get_args(EventType)
        }
        named |= {_folded(name): rules for name, rules in self.events.items()}
        if self.unnamed is not None:
            named[None] = self.unnamed
        return {name: [self._completed(rule) for rule in rules] for name, rules in named.items()}

    def _completed(self, rule: Rule) -> Rule:
        paths = {"fields": self.fields | rule.fields, "features": self.features | rule.features}
        return rule.model_copy(update=paths)


def find(record: object, paths: list[str]) -> Any:
    """The value at the first path that has one, or None. Keys may hold dots; numbers index lists."""
    for path in paths:
        value, rest = record, path
        while rest and value is not None:
            if isinstance(value, _OBJECT) and rest in value:
                value = value[rest]
                break
            key, _, rest = rest.partition(".")
            if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
                value = value[int(key)]
            else:
                value = value.get(key) if isinstance(value, _OBJECT) else None
        if value is not None and value != "":
            return value
    return None


def _folded(name: object) -> str:
    return str(name).strip().casefold()


def number_in(value: object) -> float | None:
    """The finite number that a value is or spells, if any."""
    if isinstance(value, bool) or not isinstance(value, (int, float, str)):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None
