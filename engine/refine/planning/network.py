"""The Q-network. It learns what follows a decision; the decision's own reward is added outside it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from engine.models.arrays import Array

HIDDEN = 48
NOISE = 0.3  # a noisy layer's starting spread, over the root of its width


class Options(NamedTuple):
    double: bool = True
    dueling: bool = True
    prioritised: bool = True
    noisy: bool = False


class NoisyLinear(nn.Linear):
    """Factorised Gaussian noise with a learned scale (Fortunato and others, 2018), while training only."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.spread = nn.Parameter(torch.full((outputs, inputs), NOISE / inputs**0.5))

    def forward(self, state: Tensor) -> Tensor:
        if not self.training:
            return super().forward(state)
        rows, columns = (torch.randn(size, device=state.device) for size in self.spread.shape)
        noise = torch.outer(rows.sign() * rows.abs().sqrt(), columns.sign() * columns.abs().sqrt())
        return nn.functional.linear(state, self.weight + self.spread * noise, self.bias)


class QNetwork(nn.Module):
    """Its last layer starts at zero, so Q starts as the one-step estimates, the forest's among them."""

    def __init__(self, inputs: int, actions: int, options: Options) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, HIDDEN)
        self.second = (NoisyLinear if options.noisy else nn.Linear)(HIDDEN, HIDDEN)
        self.last, self._dueling = nn.Linear(HIDDEN, actions), options.dueling
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)

    def forward(self, state: Tensor) -> Tensor:
        """When dueling, output 0 is the value under `none`, and the others are advantages over it."""
        outputs: Tensor = self.last(self.second(self.first(state).relu()).relu())
        if not self._dueling:
            return outputs
        return torch.cat([outputs[..., :1], outputs[..., :1] + outputs[..., 1:]], -1)

    def advantage_layers(self, scale: float) -> tuple[list[Array], list[Array]]:
        """Weights and biases that give each action's advantage over `none`, times `scale`."""
        layers = self.first, self.second, self.last
        weights = [layer.weight.detach().cpu().numpy().copy() for layer in layers]
        biases = [layer.bias.detach().cpu().numpy().copy()[:, None] for layer in layers]
        for last in weights[-1], biases[-1]:
            last[1:] -= 0 if self._dueling else last[0]
            last[0] = 0
            last *= scale
        return weights, biases
