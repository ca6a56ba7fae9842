"""Plays policies and cap settings against each other in the simulator. Every figure here is simulated."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from engine.core.config import Config
from engine.core.learner import Learner
from engine.core.settings import DAY
from engine.errors import LiftstreamError
from engine.models.q_scorer import resolve_device
from engine.refine.evidence import remembers, steps_tell, weigh_dynamics
from engine.refine.gate import held_out, lack_of_data
from engine.refine.plan import always
from engine.refine.planning.simulator import Outlook, Policy, Simulator, play
from engine.refine.planning.world import World
from engine.refine.sample import Sample
from engine.refine.worlds import calibration, day_caps, fit_world

CUSTOMERS, MOST_STEPS = 2000, 500


def what_if(learner: Learner, horizon: float, caps: Mapping[str, Config]) -> dict[str, Any]:
    """Profit over never contacting, per customer, for each policy under the caps of each named config."""
    schema, model = learner.schema, learner.model
    sample = Sample.latest(schema, learner.experience.rows(), learner.changed_at).seen_by(model)
    held = held_out(sample)
    if lack := lack_of_data(sample, held):
        raise LiftstreamError(f"nothing to simulate from: {lack}")
    if not steps_tell(sample):
        raise LiftstreamError(
            "nothing to simulate from: it takes customers who are triggered again, "
            "with a fair share of their orders before the next trigger"
        )
    training = sample.where(~held)
    fit = training.fit(model, learner.posterior.chains)
    world, device = fit_world(training, fit), resolve_device(schema.config.refine.device)
    if not world.allowed[:, 1:].any():
        raise LiftstreamError("nothing to simulate from: no action in use was allowed in recent decisions")
    if horizon / DAY > MOST_STEPS * world.spacing.gaps.mean() / 2:
        raise LiftstreamError(f"the horizon holds over {MOST_STEPS // 2} triggers a customer; shorten it")

    def outcome(config: Config, policy: Policy) -> list[float]:
        simulator = Simulator(replace(world, caps=day_caps(config)), device, schema.config.seed)
        return [
            float(total.mean()) for total in play(simulator, policy, CUSTOMERS, horizon / DAY, MOST_STEPS)
        ]

    policies, never = _policies(learner, world), outcome(schema.config, always(0))[0]
    results = []
    for setting, config in caps.items():
        for name, policy in policies.items():
            profit, _, contacts = outcome(config, policy)
            results.append({"caps": setting, "policy": name, "profit": profit - never, "contacts": contacts})
    [evidence] = weigh_dynamics(sample, fit, np.ones(len(sample), bool))
    return {
        "simulated": True,
        "horizon_days": horizon / DAY,
        "results": results,
        "dynamics_confirmed": evidence.clear and remembers(sample, fit),
        "calibration": calibration(world, sample.where(held)),
    }


def _policies(learner: Learner, world: World) -> dict[str, Policy]:
    def as_served(outlook: Outlook) -> Tensor:
        """The live scores, which look only as far ahead as the config and the last refinement allow."""
        return outlook.profit.new_tensor(learner.score_inputs(outlook.inputs.T.cpu().numpy()).total)

    dice = torch.Generator().manual_seed(learner.schema.config.seed)
    contacts = [place for place in np.flatnonzero(world.allowed.any(0)).tolist() if place]
    return {
        "engine": as_served,
        "one step at a time": lambda outlook: outlook.profit,
        **{f"always {learner.schema.actions[place]}": always(place) for place in contacts},
        "random": lambda outlook: torch.rand(outlook.profit.shape, generator=dice).to(outlook.profit),
    }
