"""A model, and the bundle in which a refinement publishes one."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from engine.models.arrays import Array
from engine.models.basis import Basis
from engine.models.columns import derive_inputs
from engine.models.effects import Effects
from engine.models.forest import Forest
from engine.models.layout import Layout
from engine.models.noise import Noise
from engine.models.q_scorer import QScorer
from engine.models.statistics import Statistics
from engine.models.storage import pack, unpack


@dataclass(frozen=True)
class Rhythm:
    """How customers return; see `Layout.reach`."""

    survival: float = 0.0
    decay: tuple[float, ...] = (0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Model:
    """What stays fixed while the online learner learns."""

    basis: Basis
    value_limit: float = np.inf  # larger order values are learned as this
    rhythm: Rhythm = Rhythm()
    trust: float = 0.0  # the share of the fitted carryover that is served; see `refine.evidence`
    noise: Noise | None = None
    effects: Effects | None = None
    forest: Forest | None = None
    q_scorer: QScorer | None = None

    def inputs(self, layout: Layout, x: Array, customer: Array) -> Array:
        inputs = derive_inputs(layout, x)
        if self.forest is not None:
            self.forest.fill(layout, inputs, customer)
        if self.effects is not None:
            self.effects.fill(layout, inputs)
        return inputs

    def precisions(self, inputs: Array) -> Array:
        """(2, rows): how much each row says about orders, and about their value."""
        return self.noise.precisions(inputs) if self.noise else np.ones((2, inputs.shape[1]), np.float32)

    def to_tree(self, layout: Layout) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("basis", "noise", "effects", "forest", "q_scorer")}
        trees = {name: None if part is None else part.to_tree(layout) for name, part in parts.items()}
        return {**vars(self), **trees, "rhythm": vars(self.rhythm)}

    @classmethod
    def from_tree(cls, layout: Layout, tree: dict[str, Any]) -> Self:
        return cls(
            Basis.from_tree(layout, tree["basis"]),
            tree["value_limit"],
            Rhythm(tree["rhythm"]["survival"], tuple(tree["rhythm"]["decay"])),
            tree["trust"],
            tree["noise"] and Noise.from_tree(layout, tree["noise"]),
            tree["effects"] and Effects.from_tree(layout, tree["effects"]),
            tree["forest"] and Forest.from_tree(layout, tree["forest"]),
            tree["q_scorer"] and QScorer.from_tree(layout, tree["q_scorer"]),
        )


@dataclass(frozen=True)
class Bundle:
    """A model with the statistics of the rows that it was fitted on, stored by name.

    Those rows end at `cut`, an event time for each partition; a worker adds the rows that follow.
    """

    version: int
    actions: list[str]
    model_tree: dict[str, Any] = field(repr=False)
    statistics_tree: dict[str, Any] = field(repr=False)
    chains: list[Array] = field(repr=False)  # where the job's sampler ended
    cut: dict[str, float]
    changed_at: float

    def model(self, layout: Layout) -> Model:
        return Model.from_tree(layout, self.model_tree)

    def statistics(self, layout: Layout) -> Statistics:
        return Statistics.from_tree(self.statistics_tree, layout.action_sources(self.actions))

    def to_bytes(self) -> bytes:
        return pack("bundle", vars(self))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(**unpack("bundle", data))
