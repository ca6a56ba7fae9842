"""Reads events' `features` into one matrix. A category becomes a hash code, so no vocabulary can grow."""

import struct
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, repeat, starmap
from operator import itemgetter
from typing import Any

import numpy as np

from engine.core.fields import number
from engine.core.schema import Schema, category_code, category_label
from engine.models.arrays import Array

LARGEST = 1e30  # a larger number counts as missing, so that float32 sums stay finite
CLEARED = np.inf  # in a profile's row: the feature was given without a usable value
CACHED_CODES = 100_000
LABELS_A_FEATURE = 64
LONGEST_LABEL = 64
# Erasure cannot reach a stored label, so a value that may be one person's name or address is never stored.
CUSTOMERS_A_LABEL = 5
MOST_RARE_VALUES = 4096

Features = dict[str, Any]
_SCALAR = (str, int, float, np.generic)


class _Codes(dict[Any, float]):
    """Codes by spelling, for one feature. It labels the first values that several customers share."""

    def __init__(self) -> None:
        self.labelled: set[float] = set()
        self.unlabelled: dict[float, str] = {}  # met since `shared_labels` was last called
        self._holders: dict[float, set[int]] = {}

    def __missing__(self, value: object) -> float:
        label = category_label(value)
        code = np.nan if label is None else category_code(label)
        if len(self) >= CACHED_CODES:
            self.clear()
        if len(label or "") > LONGEST_LABEL:
            return code
        room = len(self.labelled) < LABELS_A_FEATURE and code not in self.labelled
        if room and label and label.isprintable():
            self.unlabelled[code] = label
        # True and False equal 1 and 0 as keys, but are other labels.
        elif value not in (0, 1) and value == value:
            self[value] = code
        return code

    def shared_labels(self, codes: Array, customers: Array) -> dict[float, str]:
        """Count who has each unlabelled value. Returns the labels of those that are now common enough."""
        shared, rows = {}, np.isin(codes, list(self.unlabelled))
        for code, customer in zip(codes[rows].tolist(), customers[rows].tolist(), strict=True):
            if code in self.unlabelled and len(self.labelled) < LABELS_A_FEATURE:
                self._holders.setdefault(code, set()).add(customer)
                if len(self._holders[code]) == CUSTOMERS_A_LABEL:
                    shared[code] = self.unlabelled.pop(code)
                    self.labelled.add(code)
        self.unlabelled.clear()
        if len(self._holders) > MOST_RARE_VALUES:
            self._holders.clear()
        return shared


class FeatureReader:
    def __init__(self, schema: Schema) -> None:
        self._names = schema.features
        self.labels: dict[float, str] = {}
        self._codes = {name: _Codes() for name in schema.config.categories}
        numbers = [name for name in self._names if name not in self._codes]
        self._number_places = [self._names.index(name) for name in numbers]
        self._pick = _picker(numbers)
        self._pack = struct.Struct(f"{len(numbers)}d").pack

    def note_labels(self, matrix: Array, customers: Array) -> None:
        """Add to `labels`, which is stored for explanations and reports. Call with all that was just read."""
        for name, codes in self._codes.items():
            if codes.unlabelled:
                self.labels = self.labels | codes.shared_labels(matrix[:, self._names.index(name)], customers)

    def read(self, given: Sequence[Features], counts: Counter[str]) -> Array:
        """(rows, features), NaN where there is no usable value. Problems are added to `counts`."""
        matrix = np.empty((len(given), len(self._names)))
        try:
            self._read_complete(given, matrix)
            named = matrix.size
        except (KeyError, TypeError, OverflowError, struct.error):
            named = self._read_any(given, matrix)
        unusable = ~(np.abs(matrix) <= LARGEST)
        if unusable.any():
            matrix[unusable] = np.nan
            counts["invalid"] += int(unusable.sum()) - (matrix.size - named)
        counts["missing"] += matrix.size - named
        counts["undeclared"] += sum(map(len, given)) - named
        return matrix.astype(np.float32)

    def mark_cleared(self, given: Features, row: Array) -> None:
        for place in np.flatnonzero(np.isnan(row)):
            if self._names[place] in given:
                row[place] = CLEARED

    def _read_complete(self, given: Sequence[Features], matrix: Array) -> None:
        """The fast way, for when every feature is there and every number is one."""
        numbers = np.frombuffer(b"".join(starmap(self._pack, map(self._pick, given))))
        matrix[:, self._number_places] = numbers.reshape(len(given), len(self._number_places))
        for name, codes in self._codes.items():
            matrix[:, self._names.index(name)] = list(map(codes.__getitem__, map(itemgetter(name), given)))

    def _read_any(self, given: Sequence[Features], matrix: Array) -> int:
        """Returns how many declared features were named. The work grows with those, not with the absent."""
        places = dict(zip(self._names, range(len(self._names)), strict=True))
        column = np.fromiter(map(places.get, chain.from_iterable(given), repeat(-1)), np.int64)
        values = np.fromiter(chain.from_iterable(map(dict.values, given)), object, len(column))
        row = np.repeat(np.arange(len(given)), list(map(len, given)))
        matrix[:] = np.nan
        order = np.argsort(column, kind="stable")
        bounds = column[order].searchsorted(np.arange(len(self._names) + 1))
        for place, name in enumerate(self._names):
            cells = order[bounds[place] : bounds[place + 1]]
            if (codes := self._codes.get(name)) is not None:
                spellings = (value if isinstance(value, _SCALAR) else None for value in values[cells])
                matrix[row[cells], place] = list(map(codes.__getitem__, spellings))
            elif len(cells):
                matrix[row[cells], place] = _numbers(values[cells])
        return int(bounds[-1] - bounds[0])


def _numbers(values: Array) -> Array:
    try:
        return values.astype(float)
    except (TypeError, ValueError, OverflowError):
        return np.array(list(map(number, values)))


def _picker(names: list[str]) -> Callable[[Features], tuple[Any, ...]]:
    """`itemgetter` returns a tuple only for two names or more."""
    return itemgetter(*names) if len(names) > 1 else lambda given: tuple(given[name] for name in names)
