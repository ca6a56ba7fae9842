"""From a fitted world to a served Q-network, kept only if it gains in the simulator."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor

from engine.models.basis import GONE, ONE, Atom, Basis
from engine.models.columns import build_basis
from engine.models.dictionary import line
from engine.models.q_scorer import QScorer, resolve_device
from engine.refine.planning.dqn import train
from engine.refine.planning.network import Options
from engine.refine.planning.simulator import Outlook, Policy, Simulator, play
from engine.refine.planning.world import World
from engine.refine.sample import Fit, Sample

STATE_COLUMNS = 56
TRIAL_CUSTOMERS, TRIAL_STEPS = 768, 24
# Overstating what a contact costs later can put it off for ever, so less weight often earns more.
TRIED_WEIGHTS = (0.35, 0.65, 1.0)
LEAST_GAIN = 0.002  # of the incremental profit; less would not pay for the serving time


def plan(sample: Sample, fit: Fit, world: World) -> tuple[QScorer | None, dict[str, Any]]:
    """The scorer of the long-run term beyond straight carryover, and its simulated gain."""
    settings, seed = sample.schema.config.refine, sample.schema.config.seed
    device, basis = resolve_device(settings.device), _state_basis(sample, fit)
    options = Options(settings.double, settings.dueling, settings.prioritised, settings.noisy)

    def scorer(weight: float) -> QScorer:
        return QScorer(basis, *planner.network.advantage_layers(planner.scale * weight))

    def worth(policy: Policy) -> float:
        simulator = Simulator(world, device, seed + 1)
        return float(play(simulator, policy, TRIAL_CUSTOMERS, np.inf, TRIAL_STEPS).prepaid.mean())

    with _one_thread():
        planner = train(Simulator(world, device, seed), basis, options, seed)
        never, without = worth(always(0)), worth(far_sighted(None, device))
        gain, weight = max((worth(far_sighted(scorer(w), device)) - without, w) for w in TRIED_WEIGHTS)
    served = gain > LEAST_GAIN * abs(without - never)
    figures = {"device": device, "simulated_gain_per_customer": gain, "weight": weight, "served": served}
    return scorer(weight * fit.model.trust) if served else None, figures


@contextmanager
def _one_thread() -> Iterator[None]:
    """The matrices are small: more threads only contend, and would tie the result to the core count."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def always(action: int) -> Policy:
    """Where the action is masked, `none` comes first among the rest."""
    return lambda outlook: (
        (torch.arange(outlook.profit.shape[1]) == action).to(outlook.profit).expand_as(outlook.profit)
    )


def far_sighted(scorer: QScorer | None, device: str) -> Policy:
    """The engine's policy without its exploring."""
    if scorer is None:
        return lambda outlook: outlook.prepaid
    advantage = scorer.on(device)

    def preferences(outlook: Outlook) -> Tensor:
        return outlook.prepaid + outlook.prepaid.new_tensor(advantage(outlook.inputs.T.cpu().numpy()).T)

    return preferences


def _state_basis(sample: Sample, fit: Fit) -> Basis:
    """Recent contacts, the estimated effects, and the inputs that matter most to the response."""
    layout, basis, contacts = sample.schema.layout, fit.model.basis, range(1, len(sample.schema.actions))
    lags = range(layout.lags.start, layout.lags.stop)
    anyone = [Atom(lag, False, 1, np.inf) for lag in lags]
    each = [Atom(lag, False, action, action + 1) for lag in lags[:3] for action in contacts]
    totals = [*layout.exposures_to_any()[-2:], *range(layout.effects.start, layout.effects.stop)]
    totals += range(layout.forest.start, layout.forest.stop)
    lines = [line(layout, place, sample.spread[place]) for place in totals]

    heads = fit.posterior.step.mean, fit.posterior.value.mean
    sizes = sum(np.abs(mean).max(0) / (np.abs(mean).max() + 1e-30) for mean in heads)
    by_input: dict[int, dict[Atom, None]] = {}
    for column in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist():
        for atom in basis.term(column):
            by_input.setdefault(atom.input, {})[atom.with_gain(abs(atom.gain))] = None
    by_input.pop(GONE, None)
    used = [atom for rank in zip_longest(*by_input.values()) for atom in rank]
    ranked = [*anyone, *each[: STATE_COLUMNS // 4], *lines[: STATE_COLUMNS // 5], *used]
    atoms = [atom for atom in dict.fromkeys(ranked) if atom]
    return build_basis({(atom, ONE): 0.0 for atom in atoms[: STATE_COLUMNS - 1]}, sample.spread)
