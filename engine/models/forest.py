"""A fitted causal forest, served from arrays.

The trees form two halves, each fitted on half of the customers. A customer is scored by the half that never
saw them, so the estimates can be stacked with other inputs without flattering the rows that they came from.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from engine.models.arrays import Array, compiled
from engine.models.basis import Basis
from engine.models.columns import expand
from engine.models.layout import Layout

NODE = np.dtype([("column", "i4"), ("threshold", "f4"), ("left", "i4"), ("right", "i4")])
RIDGE = 1e-6  # keeps an action that a leaf never saw at an effect of zero


def half_of(customer: Array) -> Array:
    """0 or 1, by a bit of the customer's key that nothing else uses."""
    half: Array = (customer >> np.uint64(1) & np.uint64(1)).astype(np.int64)
    return half


@dataclass(frozen=True)
class Trees:
    """A leaf has `left` -1, and `right` is its row of `leaves`: EconML's `precond` and `jac`, 1 / size."""

    roots: Array  # (halves, trees)
    nodes: Array
    leaves: Array
    contacts: int
    noise: float  # the standard deviation of one row

    def estimate(self, columns: Array, half: Array) -> tuple[Array, Array]:
        """(contacts, rows) effects, and the standard errors that one tree's leaf would give them."""
        effect, variance = np.empty((2, self.contacts, columns.shape[1]), np.float32)
        _estimate(self.roots, self.nodes, self.leaves, columns, half, effect, variance)
        return effect, np.float32(self.noise) * np.sqrt(variance)


@dataclass(frozen=True)
class Forest:
    """Effects on orders in the window. `actions` holds the place of each contact that the trees know."""

    basis: Basis
    trees: Trees
    actions: Array

    def fill(self, layout: Layout, inputs: Array, customer: Array) -> None:
        """Write the effects and their spreads into their rows of `inputs`."""
        effect, spread = self.trees.estimate(expand(self.basis, inputs), half_of(customer))
        known = self.actions > 0
        places = layout.forest.start + self.actions[known] - 1
        inputs[places], inputs[places + len(layout.actions) - 1] = effect[known], spread[known]

    def to_tree(self, layout: Layout) -> dict[str, Any]:
        names = [layout.actions[place] if place > 0 else "" for place in self.actions]
        return {"basis": self.basis.to_tree(layout), "trees": vars(self.trees), "actions": names}

    @classmethod
    def from_tree(cls, layout: Layout, tree: dict[str, Any]) -> Self:
        basis = Basis.from_tree(layout, tree["basis"])
        return cls(basis, Trees(**tree["trees"]), layout.action_places(tree["actions"]))


@compiled
def _estimate(
    roots: Array, nodes: Array, leaves: Array, columns: Array, half: Array, effect: Array, variance: Array
) -> None:
    contacts, trees = len(effect), roots.shape[1]
    total, system = np.empty(leaves.shape[1]), np.empty((contacts, 2 * contacts + 1))
    for row in range(columns.shape[1]):
        for place in range(len(total)):
            total[place] = 0
        for root in roots[half[row]]:
            node = nodes[root]
            while node["left"] >= 0:
                node = nodes[
                    node["left"] if columns[node["column"], row] <= node["threshold"] else node["right"]
                ]
            for place in range(len(total)):
                total[place] += leaves[node["right"], place] / trees
        # The moments are averaged first and solved once; averaging each tree's own answer is biased.
        for i in range(contacts):
            for j in range(contacts):
                system[i, j] = total[contacts * (i + 1) + j] + RIDGE * (i == j)
                system[i, contacts + j] = i == j
            system[i, -1] = total[i]
        _eliminate(system)
        for i in range(contacts):
            effect[i, row], variance[i, row] = system[i, -1], max(system[i, contacts + i], 0) * total[-1]


@compiled
def _eliminate(system: Array) -> None:
    """Gauss-Jordan in place. The matrix is positive definite, so it needs no pivoting."""
    for pivot in range(len(system)):
        scale = 1 / system[pivot, pivot]
        for j in range(system.shape[1]):
            system[pivot, j] *= scale
        for i in range(len(system)):
            if i != pivot:
                factor = system[i, pivot]
                for j in range(system.shape[1]):
                    system[i, j] -= factor * system[pivot, j]
