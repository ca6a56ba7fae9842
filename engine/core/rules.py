"""Contact rules. Each masks actions before sampling, so that the logged probabilities stay exact."""

from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from engine.core.config import Condition, Config
from engine.core.schema import Reason, Schema, category_code, category_label, channel_key
from engine.core.settings import DAY
from engine.models.arrays import Array, compiled_in_place

_OFFSET_SECONDS = 900  # clocks change only on a quarter of an hour


class Caps(NamedTuple):
    """A minimum spacing is a cap of one send per that time."""

    covers: Any  # (caps, actions)
    limit: Any
    per: Any
    places: Any  # see `cap_places`


class Channels(NamedTuple):
    key: Array
    requires_consent: Array
    retired: Array
    known: Array  # each key that the config names, and 0


def cap_table(config: Config) -> Caps:
    caps = [(cap.actions, cap.limit, cap.per) for cap in config.caps if cap.per]
    caps += [(cap.actions, 1, cap.min_spacing) for cap in config.caps if cap.min_spacing]
    covers = np.array([config.covered(cap[0]) for cap in caps], bool).reshape(-1, len(config.action_names))
    limit, per = np.array([cap[1] for cap in caps], np.int64), np.array([cap[2] for cap in caps], float)
    sizes = (covers * limit[:, None]).max(0, initial=0)
    return Caps(covers, limit, per, np.concatenate([[0], sizes.cumsum()]))


def cap_places(config: Config) -> Array:
    """A customer's latest sends of action `a` lie, newest first, from `places[a]` to `places[a + 1]`."""
    places: Array = cap_table(config).places
    return places


def channel_table(config: Config) -> Channels:
    contacts = [config.actions[name] for name in config.action_names[1:]]
    keys = [0, *(channel_key(action.channel) for action in contacts)]
    return Channels(
        np.array(keys, np.uint64),
        np.array([False, *(action.requires_consent for action in contacts)]),
        np.array([False, *(action.retired for action in contacts)]),
        np.array([*{*keys, *map(channel_key, config.customers.other_channels)}], np.uint64),
    )


@compiled_in_place
def mask_capped(caps: Caps, sends: Array, time: float, blocked: Array) -> None:
    """Sends later than the trigger count too, so a trigger that comes out of order breaks no cap."""
    for cap in range(len(caps.limit)):
        sent = 0
        for action in range(len(blocked)):
            if caps.covers[cap, action]:
                for place in range(caps.places[action], caps.places[action + 1]):
                    sent += sends[place] >= time - caps.per[cap]
        for action in range(len(blocked)):
            if sent >= caps.limit[cap] and caps.covers[cap, action] and not blocked[action]:
                blocked[action] = Reason.CAP.value


@compiled_in_place
def note_send(places: Array, sends: Array, action: int, time: float) -> None:
    for place in range(places[action], places[action + 1]):
        if time > sends[place]:
            time, sends[place] = sends[place], time


def mask(blocked: Array, where: Array, reason: Reason) -> None:
    blocked[where & (blocked == 0)] = reason


def mask_by_conditions(schema: Schema, x: Array, blocked: Array) -> None:
    for action, name in enumerate(schema.actions[1:], 1):
        for condition in schema.config.actions[name].only_if:
            values = x[:, schema.features.index(condition.feature)]
            mask(blocked[:, action], ~_holds(schema, condition, values), Reason.CONDITION)


def mask_quiet_hours(config: Config, local: Array, blocked: Array) -> None:
    second = local % DAY
    for hours in config.quiet_hours:
        quiet = (second - hours.start) % DAY < (hours.end - hours.start) % DAY
        mask(blocked, quiet[:, None] & np.array(config.covered(hours.actions)), Reason.QUIET_HOURS)


def local_time(zones: list[str], zone: Array, time: Array) -> Array:
    """Epoch seconds, shifted by each row's offset from UTC at that time."""
    if zones == ["UTC"]:
        return time
    spells, spell = np.unique(
        (time // _OFFSET_SECONDS).astype(np.int64) * len(zones) + zone, return_inverse=True
    )
    offsets = [_offset(zones[key % len(zones)], key // len(zones)) for key in spells.tolist()]
    local: Array = time + np.array(offsets)[spell]
    return local


@lru_cache(maxsize=4096)
def _offset(zone: str, quarter: int) -> float:
    offset = datetime.fromtimestamp(quarter * _OFFSET_SECONDS, ZoneInfo(zone)).utcoffset()
    return offset.total_seconds() if offset else 0.0


def _holds(schema: Schema, condition: Condition, values: Array) -> Array:
    def listed(choices: list[Any]) -> Array:
        if condition.feature in schema.config.categories:
            choices = [category_code(category_label(choice) or "") for choice in choices]
        return np.isin(values, np.array(choices, np.float32))

    holds: Array = ~np.isnan(values)
    if condition.min is not None:
        holds &= values >= np.float32(condition.min)
    if condition.max is not None:
        holds &= values <= np.float32(condition.max)
    if condition.one_of is not None:
        holds &= listed(condition.one_of)
    if condition.none_of is not None:
        holds &= ~listed(condition.none_of)
    return holds
