"""Serves the Q-network: in Numba on a CPU, where torch is never loaded, or in torch on CUDA."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from engine.errors import ConfigError
from engine.models.arrays import Array
from engine.models.basis import Basis
from engine.models.columns import expand, project
from engine.models.layout import Layout
from engine.models.storage import picked


def resolve_device(setting: str) -> str:
    """Gives "cpu" or "cuda". With no NVIDIA driver, "auto" skips the seconds that torch takes to load."""
    if setting == "cpu" or (setting == "auto" and not Path("/dev/nvidiactl").exists()):
        return "cpu"
    import torch

    if setting == "cuda" and not torch.cuda.is_available():
        raise ConfigError('refine.device = "cuda": torch finds no CUDA device; use "auto" or "cpu"')
    return "cuda" if torch.cuda.is_available() else "cpu"


@dataclass(frozen=True)
class QScorer:
    """Linear layers with ReLU between them. The last gives each action's advantage over `none`, in money."""

    basis: Basis
    weights: list[Array]
    biases: list[Array]

    def on(self, device: str) -> Callable[[Array], Array]:
        """A function from inputs to (actions, rows) advantages."""
        return self._numba_advantage if device == "cpu" else self.torch_advantage(device)

    def torch_advantage(self, device: str) -> Callable[[Array], Array]:
        import torch

        # Matrix rounding varies with the batch's shape. In float64 it stays below what float32 keeps.
        weights = [torch.tensor(layer, dtype=torch.float64, device=device) for layer in self.weights]
        biases = [torch.tensor(layer, dtype=torch.float64, device=device) for layer in self.biases]

        def advantage(inputs: Array) -> Array:
            state = torch.from_numpy(expand(self.basis, inputs)).to(device).double()
            for depth, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
                state = torch.addmm(bias, weight, state.relu() if depth else state)
            return state.float().cpu().numpy()

        return advantage

    def _numba_advantage(self, inputs: Array) -> Array:
        state = expand(self.basis, inputs)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            state = project(weight, np.maximum(state, 0, out=state) if depth else state)
            state += bias
        return state

    def to_tree(self, layout: Layout) -> dict[str, Any]:
        return {**vars(self), "basis": self.basis.to_tree(layout), "actions": layout.actions}

    @classmethod
    def from_tree(cls, layout: Layout, tree: dict[str, Any]) -> Self:
        sources = layout.action_sources(tree["actions"])
        weights, biases = (
            [*tree[name][:-1], picked(tree[name][-1], sources, 0)] for name in ("weights", "biases")
        )
        return cls(Basis.from_tree(layout, tree["basis"]), weights, biases)
