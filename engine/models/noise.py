"""How noisy each row is. Frequent buyers and large baskets vary more, and their luck mimics effects."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from engine.models.arrays import Array
from engine.models.basis import Basis
from engine.models.columns import combined, expand, project
from engine.models.layout import Layout

LEAST, MOST = 0.35, 4.0  # multiples of the mean variance
LEAST_ROWS = 200


@dataclass(frozen=True)
class Noise:
    """`weights` is (2, columns): the relative variances of a row's orders and of its order value."""

    basis: Basis
    weights: Array
    scale: Array  # (2, 1): makes the precisions average 1

    def precisions(self, inputs: Array) -> Array:
        """(2, rows)."""
        precisions: Array = self.scale / project(self.weights, expand(self.basis, inputs)).clip(LEAST, MOST)
        return precisions

    def to_tree(self, layout: Layout) -> dict[str, Any]:
        return {**vars(self), "basis": self.basis.to_tree(layout)}

    @classmethod
    def from_tree(cls, layout: Layout, tree: dict[str, Any]) -> Self:
        return cls(Basis.from_tree(layout, tree["basis"]), tree["weights"], tree["scale"])

    @classmethod
    def fit(cls, basis: Basis, means: Array, inputs: Array, targets: Array, counted: Array) -> Self:
        """Fits variance as a line in the mean, whose coefficients are `means`, over the `counted` rows."""
        weights, scale = np.zeros(means.shape), np.ones((2, 1), np.float32)
        weights[:, 0] = 1
        for place, predicted in enumerate(combined(basis, means, inputs).astype(float)):
            predicted, target = predicted[counted[place]], targets[place, counted[place]]
            squares = (target - predicted) ** 2
            if len(target) >= LEAST_ROWS and predicted.var() * squares.mean() > 0:
                centred = predicted - predicted.mean()
                slope = centred @ squares / (centred @ centred) / squares.mean()
                weights[place] += slope * means[place]
                weights[place, 0] -= slope * predicted.mean()
                scale[place] = 1 / np.mean(1 / (1 + slope * centred).clip(LEAST, MOST))
        used = np.flatnonzero(weights.any(0))
        return cls(basis.subset(used), np.ascontiguousarray(weights[:, used], np.float32), scale)
