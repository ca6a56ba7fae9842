"""One refinement: forest, basis search, evidence for the dynamics, the gate, and planning."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from engine.core.lessons import noise_of, plain_model, rhythm_of, value_limit
from engine.core.schema import Schema
from engine.models.arrays import Array
from engine.models.bundle import Bundle
from engine.models.effects import Effects
from engine.refine.evidence import CLEAR, chance_is_logged, remembers, steps_tell, weigh_dynamics
from engine.refine.gate import compare, held_out, lack_of_data
from engine.refine.sample import Fit, Sample
from engine.refine.search import search_basis
from engine.refine.worlds import calibration, fit_world

TRUST_TO_PLAN = 0.5
FOREST_INCLUSION = 0.8  # a forest that fewer draws use is not worth its serving time

Verdict = dict[str, Any]


@dataclass(frozen=True)
class Refinement:
    """There is a bundle only if the candidate passed. `verdict["reason"]` always says why."""

    bundle: Bundle | None
    verdict: Verdict


def refine(
    schema: Schema, rows: Array, live: Bundle | None, *, changed_at: float, version: int
) -> Refinement:
    """The same rows, config and live bundle give the same result on the same device."""
    sample = Sample.latest(schema, rows, changed_at)
    verdict: Verdict = {"promoted": False, "rows": len(sample)}
    held = held_out(sample)
    if lack := lack_of_data(sample, held):
        return Refinement(None, {**verdict, "reason": lack})

    training, test = sample.where(~held), sample.where(held)
    model = live.model(schema.layout) if live else plain_model(schema, training.rows)
    incumbent = training.seen_by(model).fit(model, live.chains if live else None)
    candidate = _respond(training, incumbent, verdict)
    sample = sample.seen_by(candidate.model)
    if dynamic := schema.config.refine.dynamics and steps_tell(sample) and chance_is_logged(sample):
        candidate = _with_trust(sample, held, candidate, verdict)

    comparison = compare(test, candidate, incumbent)
    verdict["held_out"] = {"rows": len(test)} | {k: v._asdict() for k, v in comparison._asdict().items()}
    if comparison.objection:
        return Refinement(None, {**verdict, "reason": comparison.objection})
    if dynamic:
        candidate = _with_plan(sample, held, candidate, verdict)
    reason = f"it held its own against the live model on {len(test):,} held-out decisions"
    return Refinement(_bundle(sample, candidate, version), {**verdict, "promoted": True, "reason": reason})


def _respond(training: Sample, incumbent: Fit, verdict: Verdict) -> Fit:
    """The candidate's model of how customers respond to one decision."""
    schema = training.schema
    model = replace(
        incumbent.model,
        value_limit=value_limit(training.rows),
        rhythm=rhythm_of(schema, training.rows),
        trust=0.0,
        noise=noise_of(schema, incumbent.model, incumbent.posterior, training.rows),
        effects=Effects.of(schema.layout, incumbent.model.basis, incumbent.posterior.step.mean),
        forest=None,
        q_scorer=None,
    )
    wanted = schema.config.learning.policy == "forest"
    if schema.config.refine.forest or wanted:
        from engine.refine.forest import forest_for

        forest, verdict["feature_importance"] = forest_for(training)
        model = replace(model, forest=forest)
    fit = search_basis(training.seen_by(model), replace(incumbent, model=model))
    reads = fit.model.basis.reads(schema.layout.forest).any(0)
    verdict["forest_served"] = wanted or bool(
        fit.posterior.step.inclusion[:, reads].sum(1).max() >= FOREST_INCLUSION
    )
    if verdict["forest_served"] or model.forest is None:
        return fit
    basis = fit.model.basis.subset(np.flatnonzero(~reads))
    model = replace(fit.model, basis=basis, forest=None)
    return training.seen_by(model).fit(model, fit.chains_on(basis))


def _with_trust(sample: Sample, held: Array, candidate: Fit, verdict: Verdict) -> Fit:
    """The candidate with as much of a long-run term as the data bear out."""
    evidence, unseen = weigh_dynamics(sample, candidate, np.ones(len(sample), bool), held)
    # The held-out rows are too few to size the carryover, but they can contradict it.
    found = remembers(sample, candidate) and unseen.slope >= -CLEAR * unseen.error
    trust = evidence.trust if found else 0.0
    figures = {"all": evidence, "held_out": unseen}
    verdict["dynamics"] = {"trust": trust} | {k: v._asdict() for k, v in figures.items() if v.error < np.inf}
    return replace(candidate, model=replace(candidate.model, trust=trust))


def _with_plan(sample: Sample, held: Array, candidate: Fit, verdict: Verdict) -> Fit:
    """The candidate with a Q-network, if there is memory to plan for and the network gains by it."""
    world = fit_world(sample.where(~held), candidate)
    verdict["calibration"] = calibration(world, sample.where(held))
    if not (sample.schema.config.refine.dqn and candidate.model.trust >= TRUST_TO_PLAN):
        return candidate
    # torch takes seconds to import, which a market without memory need not pay.
    from engine.refine.plan import plan

    q_scorer, verdict["dqn"] = plan(sample, candidate, world)
    return replace(candidate, model=replace(candidate.model, q_scorer=q_scorer))


def _bundle(sample: Sample, candidate: Fit, version: int) -> Bundle:
    """The held-out rows have done their work, and are learned with the rest."""
    schema, rows, model = sample.schema, sample.rows, candidate.model
    cut = {
        str(index): float(rows["time"][rows["partition"] == index].max())
        for index in np.unique(rows["partition"])
    }
    statistics = sample.statistics(model).to_tree()
    chains = candidate.posterior.chains
    return Bundle(
        version, schema.actions, model.to_tree(schema.layout), statistics, chains, cut, sample.changed_at
    )
