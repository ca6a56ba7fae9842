"""Many small effects against a few large ones, with known truth."""

import numpy as np
import pytest

from engine import Engine
from engine.models import posterior
from engine.models.dense import groups_of

REGIONS, ROWS = 30, 12_000


def learner_after(effect):
    """It has settled a randomised log in which an email adds `effect[region]` orders."""
    rng = np.random.default_rng(0)
    region, mailed = rng.integers(REGIONS, size=ROWS), rng.random(ROWS) < 0.5
    bought, events = rng.random(ROWS) < 0.3 + mailed * effect[region], []
    for row in range(ROWS):
        head = {"id": row, "customer_id": row, "time": 1_772_000_000 + 60 * row}
        logged = {"logged_action": "email" if mailed[row] else "none", "logged_propensity": 0.5}
        events.append(head | logged | {"type": "trigger", "features": {"region": f"r{region[row]}"}})
        events += [head | {"type": "outcome"}] * int(bought[row])
    features = {"region": "category"} | {f"rival_{n}": "number" for n in range(15)}
    engine = Engine({"actions": {"email": {}}, "features": features, "outcomes": {"window": "1h"}})
    engine.process(events)
    engine.close_windows()
    uplift = engine.learner.score(engine.learner.experience.rows()).uplift[1]
    return engine.learner, np.mean((uplift - effect[region]) ** 2)


def test_small_effects_in_every_region_are_learned_better_than_a_sparse_prior_can(monkeypatch):
    effect = 0.05 * np.random.default_rng(1).normal(size=REGIONS)
    _, error = learner_after(effect)
    monkeypatch.setattr(posterior, "groups_of", lambda *_: [])
    assert error < 0.8 * learner_after(effect)[1]


def test_a_large_effect_in_one_region_leaves_the_others_out():
    learner, error = learner_after(0.3 * (np.arange(REGIONS) == 7))
    (levels,) = groups_of(learner.schema.layout, learner.model.basis)
    assert learner.posterior.step.inclusion[1, levels].sum() < 5
    assert error == pytest.approx(0, abs=0.02**2)
