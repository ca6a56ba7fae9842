"""A hash table from 64-bit keys to floats, in one array, so that compiled loops can use it."""

import numpy as np

from engine.models.arrays import Array, compiled_in_place

ENTRY = np.dtype([("key", "u8"), ("value", "f8")])  # key 0 marks a free entry
MOST_LOAD = 0.7


class KeyTable:
    """Compiled code adds entries with `find`, and reports how many through `used`."""

    def __init__(self, entries: Array | None = None) -> None:
        self.entries, self.used = np.zeros(0, ENTRY), np.zeros(1, np.int64)
        self._rebuild(np.zeros(0, ENTRY) if entries is None else entries, 0)

    def reserve(self, more: int, expire_below: float = -np.inf) -> None:
        """Make room for more keys. If that takes a rebuild, values below `expire_below` are dropped."""
        if self.used[0] + more > MOST_LOAD * len(self.entries):
            self._rebuild(self.held(expire_below), more)

    def held(self, at_least: float = -np.inf) -> Array:
        kept = (self.entries["key"] != 0) & (self.entries["value"] >= at_least)
        held: Array = self.entries.view("V16")[kept].view(ENTRY)
        return held

    def get(self, keys: Array, default: float) -> Array:
        values = np.empty(len(keys))
        _get(self.entries, np.ascontiguousarray(keys), default, values)
        return values

    def _rebuild(self, held: Array, more: int) -> None:
        self.entries = np.zeros(max(64, int((len(held) + more) * 1.75 / MOST_LOAD)), ENTRY)
        self.used[0] = len(held)
        _insert(self.entries, held)


@compiled_in_place
def find(entries: Array, key: np.uint64) -> int:
    """The place of a key's entry, or of the free entry that it would take."""
    # Not the key's high bits alone: those pick a customer's group.
    scattered = key * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    place = np.int64(scattered * np.uint64(len(entries)) >> np.uint64(32))
    while entries[place]["key"] != 0 and entries[place]["key"] != key:
        place = place + 1 if place + 1 < len(entries) else np.int64(0)
    return int(place)


@compiled_in_place
def put(entries: Array, used: Array, key: np.uint64, value: float) -> None:
    entry = entries[find(entries, key)]
    used[0] += entry["key"] == 0
    entry["key"], entry["value"] = key, value


@compiled_in_place
def _insert(entries: Array, held: Array) -> None:
    for entry in held:
        entries[find(entries, entry["key"])] = entry


@compiled_in_place
def _get(entries: Array, keys: Array, default: float, values: Array) -> None:
    for place in range(len(keys)):
        entry = entries[find(entries, keys[place])]
        values[place] = entry["value"] if entry["key"] else default
