"""The last fit's effects for a rested customer, as inputs to the next.

With them, one coefficient says that an effect wears out by a share of itself, or echoes in the next step.
Without them, every term of the effect would need a twin of its own.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from engine.models.arrays import Array
from engine.models.basis import GONE, Basis
from engine.models.columns import expand, project
from engine.models.layout import Layout
from engine.models.storage import picked

NEGLIGIBLE = 0.02  # of the largest coefficient beside it


@dataclass(frozen=True)
class Effects:
    """`weights` is (contacts, columns)."""

    basis: Basis
    weights: Array

    @classmethod
    def of(cls, layout: Layout, basis: Basis, mean: Array) -> Self:
        """From (actions, columns) coefficients. Estimates are held at their means, and exposures at zero."""
        atoms = basis.atoms.copy()
        exposed = (atoms["input"] >= layout.exposures.start) & (atoms["input"] < layout.exposures.stop)
        at_zero = atoms["offset"] + atoms["gain"] * (atoms["ramp"] == 0) * (atoms["low"] <= 0)
        atoms["fill"][exposed] = at_zero[exposed]
        atoms["input"][atoms["input"] >= layout.exposures.start] = GONE
        weights = mean[1:] - mean[0]
        weights *= np.abs(weights) >= NEGLIGIBLE * np.abs(weights).max(1, keepdims=True)
        used = np.flatnonzero(weights.any(0))
        return cls(
            replace(basis, atoms=atoms).subset(used), np.ascontiguousarray(weights[:, used], np.float32)
        )

    def fill(self, layout: Layout, inputs: Array) -> None:
        inputs[layout.effects] = project(self.weights, expand(self.basis, inputs))

    def to_tree(self, layout: Layout) -> dict[str, Any]:
        return {"basis": self.basis.to_tree(layout), "weights": self.weights, "actions": layout.actions}

    @classmethod
    def from_tree(cls, layout: Layout, tree: dict[str, Any]) -> Self:
        weights = picked(tree["weights"], (layout.action_sources(tree["actions"])[1:] - 1).clip(-1), axis=0)
        return cls(Basis.from_tree(layout, tree["basis"]), weights)
