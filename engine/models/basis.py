"""A basis: the columns on which every model is linear. Each column is a product of two atoms, centred.

An atom reads one input. It is a ramp, `offset + gain * clip(input, low, high)`, or a range,
`offset + gain * (low <= input < high)`. A missing input gives the atom its `fill`, the mean over the
rows that the basis was built on; that is the one missing-value rule of every model.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from engine.models.arrays import Array
from engine.models.layout import Layout

ATOM = np.dtype(
    [("input", "i4"), ("ramp", "i4"), *((name, "f4") for name in ["low", "high", "offset", "gain", "fill"])]
)
COLUMN = np.dtype([("left", "i4"), ("right", "i4"), ("centre", "f4"), ("rarity", "f4")])
GONE = -1  # the place of an input that the config no longer has: always missing


class Atom(NamedTuple):
    input: int
    ramp: bool
    low: float
    high: float
    offset: float = 0.0
    gain: float = 1.0

    @property
    def opposite(self) -> "Atom":
        return self.with_gain(-self.gain)

    def with_gain(self, gain: float) -> "Atom":
        """Rising from 0 or falling from 1, and rounded as stored, so that equal atoms compare equal."""
        low, high, gain = np.array([self.low, self.high, gain], np.float32).tolist()
        offset = float(np.float32((gain < 0) - (gain * low if self.ramp else 0)))
        return Atom(int(self.input), bool(self.ramp), low, high, offset, gain)


ONE = Atom(GONE, False, 0, 0, offset=1, gain=0)
Term = tuple[Atom, Atom]


@dataclass(frozen=True)
class Basis:
    """Atom 0 and column 0 are the constant. A column's `rarity` is the log of how many like it there are."""

    atoms: Array
    columns: Array

    def __len__(self) -> int:
        return len(self.columns)

    def term(self, column: int) -> Term:
        left, right = (self.atoms[self.columns[side][column]].item() for side in ("left", "right"))
        return Atom(*left[:-1]), Atom(*right[:-1])

    def subset(self, columns: Array) -> Self:
        """These columns only, with just the atoms that they need."""
        chosen = self.columns[columns]
        needed = np.unique(np.concatenate([[0], chosen["left"], chosen["right"]]))
        for side in ("left", "right"):
            chosen[side] = needed.searchsorted(chosen[side])
        return replace(self, atoms=self.atoms[needed], columns=chosen)

    def reads(self, inputs: slice) -> Array:
        """(2, columns): whether a column's left and right atoms read one of these inputs."""
        inside = (self.atoms["input"] >= inputs.start) & (self.atoms["input"] < inputs.stop)
        return np.stack([inside[self.columns["left"]], inside[self.columns["right"]]])

    def to_tree(self, layout: Layout) -> dict[str, Any]:
        return {"atoms": self.atoms, "columns": self.columns, "inputs": layout.inputs}

    @classmethod
    def from_tree(cls, layout: Layout, tree: dict[str, Any]) -> Self:
        atoms = tree["atoms"].copy()
        atoms["input"] = np.append(layout.input_places(tree["inputs"]), GONE)[atoms["input"]]
        return cls(atoms, tree["columns"])
