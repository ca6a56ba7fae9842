"""From a fitted world to a served Q-network, kept only if it gains in the simulator."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from engine.models.basis import ONE, Atom, Basis
from engine.models.columns import build_basis
from engine.models.dictionary import line
from engine.models.history import LAGS
from engine.models.q_scorer import QScorer, resolve_device
from engine.refine.planning.dqn import train
from engine.refine.planning.network import Options
from engine.refine.planning.simulator import Outlook, Policy, Simulator, play
from engine.refine.planning.world import World
from engine.refine.sample import Fit, Sample

STATE_COLUMNS = 56
TRIAL_CUSTOMERS, TRIAL_STEPS = 1024, 20
LEAST_GAIN = 0.002  # of the incremental profit; less would not pay for the serving time


def plan(sample: Sample, fit: Fit, world: World) -> tuple[QScorer | None, dict[str, Any]]:
    """The scorer of the long-run term beyond straight carryover, and its simulated gain."""
    settings, seed = sample.schema.config.refine, sample.schema.config.seed
    device = resolve_device(settings.device)
    # The matrices are small: more threads only contend, and would make the result depend on the core count.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        options = Options(settings.double, settings.dueling, settings.prioritised, settings.noisy)
        planner = train(Simulator(world, device, seed), _state_basis(sample, fit), options, seed)
        scorer = QScorer(planner.basis, *planner.network.advantage_layers(planner.scale))
        never, without, with_network = (
            float(
                play(Simulator(world, device, seed + 1), policy, TRIAL_CUSTOMERS, np.inf, TRIAL_STEPS)[
                    0
                ].mean()
            )
            for policy in (always(0), far_sighted(None, device), far_sighted(scorer, device))
        )
    finally:
        torch.set_num_threads(threads)
    gain = with_network - without
    served = bool(gain > LEAST_GAIN * abs(without - never))
    trusted = QScorer(planner.basis, *planner.network.advantage_layers(planner.scale * fit.model.trust))
    figures = {"device": device, "simulated_gain_per_customer": gain, "served": served}
    return trusted if served else None, figures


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
    """The latest actions, the estimated effects, and the atoms that matter most to the response."""
    layout, basis, posterior = sample.schema.layout, fit.model.basis, fit.posterior
    contacts = range(1, len(layout.actions))
    lagged = [
        Atom(layout.lags.start + lag, False, action, action + 1)
        for lag in range(LAGS - 1)
        for action in contacts
    ]
    effects = [
        *range(layout.effects.start, layout.effects.stop),
        *range(layout.forest.start, layout.forest.stop),
    ]
    estimates = [line(layout, place, sample.spread[place]) for place in effects]
    sizes = sum(
        np.abs(head.mean).max(0) / (np.abs(head.mean).max() + 1e-30)
        for head in (posterior.step, posterior.value)
    )
    columns = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist()
    used = [atom.opposite if atom.gain < 0 else atom for column in columns for atom in basis.term(column)]
    ranked = [*lagged[: STATE_COLUMNS // 3], *estimates[: STATE_COLUMNS // 5], *used]
    atoms = [atom for atom in dict.fromkeys(ranked) if atom and atom != ONE]
    return build_basis({(atom, ONE): 0.0 for atom in atoms[: STATE_COLUMNS - 1]}, sample.spread)
