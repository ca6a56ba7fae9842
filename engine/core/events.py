"""Events become columns here. Clean fields are read a column at a time, and the others one by one."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, get_args

import numpy as np

from engine.core import fields
from engine.core.features import FeatureReader
from engine.core.fields import id_text, shown
from engine.core.rows import selected
from engine.core.schema import Schema, channel_key
from engine.core.settings import known_zone
from engine.models.arrays import Array
from engine.models.history import CLICK, OPEN, VISIT

TYPES = get_args(fields.EventType)
TRIGGER, OUTCOME, ACTIVITY, HEARTBEAT, PROFILE, CONSENT, UNSUBSCRIBE, SEND, ERASE = range(len(TYPES))
# The other types are safe to repeat, so they need no id; and an opt-out must never be dropped as a repeat.
COUNTED_ONCE = (TRIGGER, OUTCOME, ACTIVITY, SEND)
_PERSONAL = tuple(kind for kind in range(len(TYPES)) if kind != HEARTBEAT)
_KINDS = {name: kind for kind, name in enumerate(TYPES)}
_ACTIVITIES = {"open": OPEN, "click": CLICK, "visit": VISIT}
_TRIGGER_OPTIONS = {"eligible", "timezone", "logged_action"}

EVENT = np.dtype(
    [
        ("key", "u8"),
        ("customer", "u8"),
        ("time", "f8"),
        ("value", "f8"),  # an outcome's money, or 1 where consent is granted
        ("subject", "u8"),  # the key of the trigger that an outcome names, or of a channel
        ("ineligible", "u8"),  # a bit for each action
        ("kind", "i2"),
        ("input", "i2"),
        ("code", "i2"),  # an activity, or an action that was sent or logged; otherwise -1
        ("zone", "i2"),  # 1 + a place in `EventBatch.zones`; 0 if none was given
    ]
)


@dataclass
class EventBatch:
    """Accepted events, in order. The fields from `ids` on are not journalled: they hold raw ids."""

    events: Array
    features: Array  # (events, features)
    logged: Array  # (events, actions + 1): logged probabilities, then 1 if filled in; no rows if none came
    zones: list[str]
    labels: dict[float, str]
    now: float | None
    ids: list[str] = field(default_factory=list)
    customer_ids: list[str] = field(default_factory=list)
    rejected: list[tuple[int, str]] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return len(self.events)


class Decoder:
    def __init__(self, schema: Schema) -> None:
        self.schema, self.features = schema, FeatureReader(schema)
        self.actions = {name: place for place, name in enumerate(schema.actions)}
        # Producers may go on using an action's old name for a while.
        for name, action in schema.config.actions.items():
            self.actions.setdefault(action.renamed_from or name, self.actions[name])

    def decode(
        self, events: Sequence[Any], inputs: Sequence[int] | Array | None = None, now: float | None = None
    ) -> EventBatch:
        """`inputs` numbers each event's file or topic. `now` is the wall clock, in live running only."""
        return _Reading(self, events).batch(inputs, now)


class _Reading:
    """One batch on its way into columns. An event keeps the first reason for which it was rejected."""

    def __init__(self, decoder: Decoder, events: Sequence[Any]) -> None:
        self._decoder, self._schema = decoder, decoder.schema
        self._rejected: dict[int, str] = {}
        self._given: Sequence[dict[str, Any]] = self._column(events, dict, _as_object, {})
        self._events = np.zeros(len(events), EVENT)
        self._logged = np.zeros((0, len(self._schema.actions) + 1))
        self._zones: dict[str, int] = {}

    def batch(self, inputs: Sequence[int] | Array | None, now: float | None) -> EventBatch:
        events, counts = self._events, Counter[str]()
        events["kind"], events["code"] = self._kinds(), -1
        events["input"] = 0 if inputs is None else inputs
        ids = self._ids("id", "key", COUNTED_ONCE)
        customer_ids = self._ids("customer_id", "customer", _PERSONAL)
        events["time"] = self._times()
        self._details()
        features = self._features(counts)
        self._decoder.features.note_labels(features, events["customer"])
        logged = self._logged
        if self._rejected:
            kept = np.delete(np.arange(len(events)), list(self._rejected))
            events, features, logged = (
                selected(events, kept),
                features[kept],
                logged[kept] if len(logged) else logged,
            )
            ids, customer_ids = [ids[place] for place in kept], [customer_ids[place] for place in kept]
        labels, rejected = self._decoder.features.labels, sorted(self._rejected.items())
        return EventBatch(
            events, features, logged, [*self._zones], labels, now, ids, customer_ids, rejected, counts
        )

    def _field(self, name: str) -> list[Any]:
        return list(map(dict.get, self._given, repeat(name)))

    def _each(self, values: Sequence[Any], read: Callable[[Any], Any], instead: Any) -> list[Any]:
        results = []
        for place, value in enumerate(values):
            try:
                results.append(read(value))
            except ValueError as problem:
                self._rejected.setdefault(place, str(problem))
                results.append(instead)
        return results

    def _column(self, values: Sequence[Any], plain: type, read: Callable[[Any], Any], instead: Any) -> Any:
        return values if set(map(type, values)) <= {plain} else self._each(values, read, instead)

    def _kinds(self) -> list[int]:
        names = self._field("type")
        with suppress(KeyError, TypeError):
            return list(map(_KINDS.__getitem__, names))
        return self._each(names, lambda name: fields.read_choice("type", name, _KINDS), HEARTBEAT)

    def _ids(self, name: str, column: str, needed_by: Sequence[int]) -> list[str]:
        values = self._field(name)
        if all(type(value) is int and abs(value) < fields.LARGEST_NUMERIC_ID for value in values):
            values = list(map(str, values))
        with suppress(TypeError, UnicodeEncodeError):
            texts = list(map(str.strip, values))
            if all(texts) and max(map(len, texts), default=0) <= fields.MAX_ID_LENGTH:
                self._events[column] = self._schema.keys(texts)
                return texts
        for place in np.flatnonzero(~np.isin(self._events["kind"], needed_by)):
            values[place] = "-"
        texts = self._each(values, lambda value: fields.read_id(name, value), "-")
        self._events[column] = self._schema.keys(texts)
        return texts

    def _times(self) -> Any:
        values = self._field("time")
        if set(map(type, values)) <= {float, int}:
            with suppress(OverflowError):
                seconds = np.array(values, float)
                if ((seconds >= 0) & (seconds < fields.MILLISECONDS_FROM)).all():
                    return seconds
        return self._each(values, fields.read_time, 0.0)

    def _features(self, counts: Counter[str]) -> Array:
        kind, reader = self._events["kind"], self._decoder.features
        matrix = np.full((len(kind), len(self._schema.features)), np.nan, np.float32)
        given = self._field("features")
        for wanted in (TRIGGER, PROFILE):
            if len(places := np.flatnonzero(kind == wanted)):
                chosen = [given[place] for place in places.tolist()]
                if set(map(type, chosen)) != {dict}:
                    chosen = [self._feature_object(place, given[place]) for place in places.tolist()]
                # A profile names only what changed, so nothing is missing from it.
                found = counts if wanted == TRIGGER else Counter[str]()
                matrix[places] = reader.read(chosen, found)
                if wanted == PROFILE:
                    counts["undeclared"] += found["undeclared"]
                    for place, features in zip(places, chosen, strict=True):
                        reader.mark_cleared(features, matrix[place])
        return matrix

    def _feature_object(self, place: int, value: object) -> dict[str, Any]:
        if value is not None and not isinstance(value, Mapping):
            self._rejected.setdefault(place, f"`features` is {shown(value)}; give an object")
        return dict(value) if isinstance(value, Mapping) else {}

    def _details(self) -> None:
        """The fields that only some events have."""
        kind = self._events["kind"]
        keys = set[str]().union(*self._given)
        plain = not _TRIGGER_OPTIONS & keys
        pending = kind != TRIGGER if plain else np.ones(len(kind), bool)
        places = np.flatnonzero(pending & ~self._plain_outcomes())
        found = []
        for place, code in zip(places.tolist(), kind[places].tolist(), strict=True):
            try:
                found.append(self._detail(place, code, self._given[place]))
            except ValueError as problem:
                self._rejected.setdefault(place, str(problem))
                found.append(_NO_DETAIL)
        for name, column in zip(_DETAILS, zip(*found, strict=True), strict=False):
            self._events[name][places] = np.array(column, EVENT[name])
        if "trigger_id" in keys:
            self._named_triggers()

    def _named_triggers(self) -> None:
        outcomes = np.flatnonzero(self._events["kind"] == OUTCOME).tolist()
        named = {at: name for at in outcomes if (name := id_text(self._given[at].get("trigger_id")))}
        self._events["subject"][list(named)] = self._schema.keys(list(named.values()))

    def _plain_outcomes(self) -> Array:
        """Read the outcomes as a column if each is just a usable number. Returns which events were read."""
        outcomes: Array = self._events["kind"] == OUTCOME
        values = [self._given[place].get("value", 1) for place in np.flatnonzero(outcomes).tolist()]
        if set(map(type, values)) <= {float, int} and all(map(fields.MAX_MONEY.__ge__, map(abs, values))):
            self._events["value"][outcomes] = values
            return outcomes
        return np.zeros_like(outcomes)

    def _detail(self, place: int, kind: int, event: dict[str, Any]) -> tuple[float, int, int, int, int]:
        """The values of `_DETAILS`."""
        if kind == OUTCOME:
            return fields.read_money(event.get("value")), 0, 0, -1, 0
        if kind == TRIGGER:
            ineligible = self._ineligible(event.get("eligible"))
            return 0, 0, ineligible, self._logged_action(place, event, ineligible), self._zone(event)
        if kind == PROFILE:
            return 0, 0, 0, -1, self._zone(event)
        if kind == ACTIVITY:
            return 0, 0, 0, fields.read_choice("kind", event.get("kind"), _ACTIVITIES), 0
        if kind == SEND:
            return 0, 0, 0, fields.read_choice("action", event.get("action"), self._decoder.actions), 0
        if kind in (CONSENT, UNSUBSCRIBE):
            granted = kind == CONSENT and fields.read_truth("granted", event.get("granted"))
            channel = event.get("channel")
            # An opt-out is never refused for its channel: one that cannot be read stands for all.
            channel = (
                fields.read_id("channel", channel) if granted and channel is not None else id_text(channel)
            )
            return granted, channel_key(channel), 0, -1, 0
        return _NO_DETAIL

    def _ineligible(self, names: object) -> int:
        if names is None:
            return 0
        if not isinstance(names, list | tuple):
            raise ValueError(f"`eligible` is {shown(names)}; give a list of actions")
        mask = (1 << len(self._schema.actions)) - 2
        for name in names:
            # An action that the config lacks cannot be chosen anyway, and is no reason to refuse.
            with suppress(ValueError):
                mask &= ~(1 << fields.read_choice("eligible", name, self._decoder.actions))
        return mask

    def _zone(self, event: dict[str, Any]) -> int:
        if (name := event.get("timezone")) in (None, ""):
            return 0
        if isinstance(name, str) and name in self._zones:
            return self._zones[name]
        try:
            return self._zones.setdefault(known_zone(id_text(name) or ""), len(self._zones) + 1)
        except ValueError as problem:
            raise ValueError(f"`timezone` is {shown(name)}; {problem}") from None

    def _logged_action(self, place: int, event: dict[str, Any], ineligible: int) -> int:
        if event.get("logged_action") is None:
            return -1
        actions, count = self._decoder.actions, len(self._schema.actions)
        action = fields.read_choice("logged_action", event["logged_action"], actions)
        chances = [0.0] * (count + 1)
        if isinstance(vector := event.get("logged_probabilities"), Mapping):
            for name, chance in vector.items():
                column = fields.read_choice("logged_probabilities", name, actions)
                chances[column] = fields.read_probability("logged_probabilities", chance)
            if abs(sum(chances) - 1) > 1e-3:
                raise ValueError(f"`logged_probabilities` add up to {sum(chances):.4g}; log every action's")
        elif vector is not None:
            raise ValueError(f"`logged_probabilities` is {shown(vector)}; give an object, by action")
        else:
            given = event.get("logged_propensity")
            own = 1.0 if given is None else fields.read_probability("logged_propensity", given)
            others = [other for other in range(count) if other != action and not ineligible >> other & 1]
            for other in others:
                chances[other] = (1 - own) / len(others)
            chances[action], chances[-1] = own, own < 1 and len(others) != 1
        if chances[action] == 0:
            raise ValueError("the logged action has probability 0; log the chance with which it was drawn")
        if not len(self._logged):
            self._logged = np.zeros((len(self._events), count + 1))
        self._logged[place] = chances
        return action


_DETAILS = ("value", "subject", "ineligible", "code", "zone")
_NO_DETAIL = (0.0, 0, 0, -1, 0)


def _as_object(event: object) -> dict[str, Any]:
    if not isinstance(event, Mapping):
        raise ValueError(f"an event must be a JSON object, not {shown(event)}")
    return dict(event)
